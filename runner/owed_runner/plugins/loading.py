"""Inside a plug-in's process: importing the function from the copy of its files, and explaining its failures."""

import importlib.util
import inspect
import json
import os
import pkgutil
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from owed_loaders.errors import suggest

PACKAGE = "_owed_plugin"
"""The name of the folder that holds the copy."""
LEFT_OUT = "OWED_LEFT_OUT"
"""The environment variable that holds `Code.left_out`, as JSON."""
_FILE_EVENTS = {"open", "os.listdir", "os.scandir"}


def load_function(reference: str, root: Path) -> Callable[[object], object]:
    """Import `file.py:function` from the copy at `root`, or `module:function` from an installed module."""
    name, _, attribute = reference.rpartition(":")
    module = _import_file(Path(os.path.abspath(name)), root) if name.endswith(".py") else pkgutil.resolve_name(name)
    function: Callable[[object], object] | None = getattr(module, attribute, None)
    if not callable(function):
        defined = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise ContractError(f'it has no function "{attribute}". {suggest(attribute, defined)}')
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise ContractError(f"{attribute} must take exactly one argument") from None
    except ValueError:
        pass  # Some compiled functions have no signature.
    return function


def _import_file(path: Path, root: Path) -> types.ModuleType:
    """Import it as a member of a package, so that plain and relative imports work, even in a process that it spawns."""
    sys.path[:0] = [str(path.parent), _sweep_copy(), str(root.parent)]
    package = sys.modules[PACKAGE] = types.ModuleType(PACKAGE)
    package.__path__ = [str(root)]
    name = ".".join([PACKAGE, *path.parent.relative_to(root).parts, path.stem.replace(".", "_")])
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def await_if_needed(result: object) -> object:
    """The result of a plug-in, which may be a plain or an async function."""
    if inspect.iscoroutine(result):
        import asyncio

        return asyncio.run(result)
    return result


class ContractError(Exception):
    """The plug-in raised nothing, but its signature or its result is not what is required."""


def describe_error(error: BaseException, root: Path) -> str:
    """One line for the user: the exception, where in their code it was raised, and any advice."""
    if isinstance(error, ContractError):
        return str(error)
    text = (
        " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":").replace(f"{_sweep_copy()}/", "")[:2000]
    )
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(str(root))]
    if frames:
        text += f" ({os.path.relpath(frames[-1].filename, _sweep_copy())}:{frames[-1].lineno})"
    if advice := missing_file_advice(error, root):
        text += f". {advice}"
    return text.encode(errors="replace").decode()


def missing_file_advice(error: BaseException, root: Path) -> str | None:
    """What to do, if the cause is a module or a file that the plug-in's copy lacks."""
    for cause in _chain(error):
        if isinstance(cause, ModuleNotFoundError):
            return "Install it, or if it is a file of yours, list it in depends_on"
        if isinstance(cause, FileNotFoundError) and _is_inside(cause.filename, root):
            return "A plug-in sees only the files that its identity covers: list this one in depends_on"
    return None


def class_names(error: BaseException) -> tuple[str, ...]:
    """The names of the error's class and its bases. A library's error also counts as the one that it wraps."""
    module = type(error).__module__
    wraps = isinstance(error, BaseExceptionGroup) or not (
        module in ("builtins", "__main__") or module.startswith(PACKAGE)
    )
    errors = [*_chain(error), getattr(error, "reason", None)] if wraps else [error]
    classes = [each for cause in errors if isinstance(cause, BaseException) for each in type(cause).__mro__]
    return tuple(name for each in classes for name in (each.__name__, f"{each.__module__}.{each.__name__}"))


@cache
def _sweep_copy() -> str:
    """The folder that the plug-in was loaded in, which stands for the sweep's. A later chdir doesn't change it."""
    return os.getcwd()


def _chain(error: BaseException) -> Iterator[BaseException]:
    yield error
    for cause in error.exceptions if isinstance(error, BaseExceptionGroup) else filter(None, [error.__cause__]):
        if cause is not error:
            yield from _chain(cause)


def _is_inside(name: object, root: Path) -> bool:
    """Whether the path is in the copy. The copy's parent counts, since `..` from the sweep's folder leads there."""
    return isinstance(name, str | os.PathLike) and Path(os.path.abspath(name)).is_relative_to(root.parent)


class UnlistedFileDetector:
    """Notices when a plug-in looks for a file that the sweep's folder has, but that is missing from `depends_on`.

    Code that globs, tests whether a file exists, or swallows the error would otherwise carry on without the file, and
    its result would be believed.
    """

    def __init__(self) -> None:
        """Hook into file access, but only if the plug-in's source names such a file."""
        self._names: list[str] = json.loads(os.environ.pop(LEFT_OUT, "[]"))
        self._sweep_copy, self._missed, self._stat = os.getcwd(), list[str](), os.stat
        if self._names:
            sys.addaudithook(self._audit)
            os.stat = self._watched_stat  # os.stat raises no audit event, so it is wrapped.
            for supported in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
                supported.add(os.stat)

    def advice(self) -> str | None:
        """What to tell the user, if such a file has been looked for."""
        if not self._missed:
            return None
        return f"it looked for {self._missed[0]}, which its identity doesn't cover: list this one in depends_on"

    def _watched_stat(self, path: Any, **options: Any) -> os.stat_result:
        try:
            return self._stat(path, **options)
        except FileNotFoundError:
            self._check(path)
            raise

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen" and arguments[2] is None:
            for word in arguments[1]:
                self._check(word)
        elif event in _FILE_EVENTS and not (event == "open" and arguments[2] & os.O_CREAT):
            self._check(arguments[0])

    def _check(self, path: object) -> None:
        if not isinstance(path, str | os.PathLike) or "\0" in str(path) or not str(path):
            return
        # A trial's current folder stands for the copy too.
        for relative in {os.path.relpath(path, base) for base in (self._sweep_copy, self._trial_folder)}:
            if any(f"{relative}/".startswith(f"{name}/") for name in self._names) and not os.access(path, os.F_OK):
                self._missed.append(relative)

    @property
    def _trial_folder(self) -> str:
        """The current folder if it is a trial's own, which lies beside the copy. Otherwise, the copy."""
        here = os.getcwd()
        return here if os.path.dirname(here) == os.path.dirname(self._sweep_copy) else self._sweep_copy
