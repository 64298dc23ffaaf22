"""Importing a plug-in from the copy of its files, and saying what went wrong in it."""

import importlib.util
import inspect
import os
import pkgutil
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from owed_loaders.errors import suggest

PACKAGE = "_owed_plugin"
"""The name of the folder that holds the copy."""


def load(reference: str, root: Path) -> Callable[[object], object]:
    name, _, attribute = reference.rpartition(":")
    module = _import_file(Path(os.path.abspath(name)), root) if name.endswith(".py") else pkgutil.resolve_name(name)
    function: Callable[[object], object] | None = getattr(module, attribute, None)
    if not callable(function):
        defined = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise Unusable(f'it has no function "{attribute}". {suggest(attribute, defined)}')
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise Unusable(f"{attribute} must take exactly one argument") from None
    except ValueError:
        pass  # Some compiled functions have no signature.
    return function


def _import_file(path: Path, root: Path) -> types.ModuleType:
    """As a member of a package, so that plain and relative imports work, also in a process that it spawns."""
    sys.path[:0] = [str(path.parent), _copy(), str(root.parent)]
    package = sys.modules[PACKAGE] = types.ModuleType(PACKAGE)
    package.__path__ = [str(root)]
    name = ".".join([PACKAGE, *path.parent.relative_to(root).parts, path.stem.replace(".", "_")])
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def settled(result: object) -> object:
    if inspect.iscoroutine(result):
        import asyncio

        return asyncio.run(result)
    return result


class Unusable(Exception):
    """The plug-in breaks its contract, though it raised nothing."""


def describe(error: BaseException, root: Path) -> str:
    if isinstance(error, Unusable):
        return str(error)
    text = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":").replace(f"{_copy()}/", "")[:2000]
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(str(root))]
    if frames:
        text += f" ({os.path.relpath(frames[-1].filename, _copy())}:{frames[-1].lineno})"
    if advice := what_is_missing(error, root):
        text += f". {advice}"
    return text.encode(errors="replace").decode()


def what_is_missing(error: BaseException, root: Path) -> str | None:
    """Advice, if the cause is a module or a file that the plug-in's copy lacks."""
    for cause in _chain(error):
        if isinstance(cause, ModuleNotFoundError):
            return "Install it, or if it is a file of yours, list it in depends_on"
        if isinstance(cause, FileNotFoundError) and _is_inside(cause.filename, root):
            return "A plug-in sees only the files that its identity covers: list this one in depends_on"
    return None


def class_names(error: BaseException) -> tuple[str, ...]:
    """Of the error and its bases. A library's error also counts as the one that it wraps."""
    module = type(error).__module__
    wraps = isinstance(error, BaseExceptionGroup) or not (module == "builtins" or module.startswith(PACKAGE))
    errors = [*_chain(error), getattr(error, "reason", None)] if wraps else [error]
    classes = [each for cause in errors if isinstance(cause, BaseException) for each in type(cause).__mro__]
    return tuple(name for each in classes for name in (each.__name__, f"{each.__module__}.{each.__name__}"))


@cache
def _copy() -> str:
    """The folder that the plug-in was loaded in, which stands for the sweep's."""
    return os.getcwd()


def _chain(error: BaseException) -> Iterator[BaseException]:
    yield error
    for cause in error.exceptions if isinstance(error, BaseExceptionGroup) else filter(None, [error.__cause__]):
        if cause is not error:
            yield from _chain(cause)


def _is_inside(name: object, root: Path) -> bool:
    """The copy's parent counts, since `..` from the sweep's folder leads there."""
    return isinstance(name, str | os.PathLike) and Path(os.path.abspath(name)).is_relative_to(root.parent)
