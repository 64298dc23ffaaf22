"""The process in which one plug-in runs. It answers each argument as soon as it has the result."""

import importlib.util
import inspect
import math
import numbers
import os
import pkgutil
import sys
import traceback
import types
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal, TypeAlias

from owed_loaders.errors import suggest
from owed_runner.plugins.api import Grade

Role: TypeAlias = Literal["extractor", "grader", "metric"]
PACKAGE = "_owed_plugin"
"""The name of the folder that holds the copy."""


@dataclass(frozen=True)
class Broke:
    """A plug-in gave no result."""

    why: str
    raised: tuple[str, ...] = ()
    """The names of the exception's class and of its bases, bare and with their modules."""


def serve(link: str, role: Role, reference: str, copy: str, *python_path: str) -> None:
    """`link` is the number of an inherited socket, and `copy` the folder that holds the plug-in's files."""
    parent, root = Connection(int(link)), Path(copy)
    sys.path[:0] = map(os.path.abspath, python_path)
    try:
        function = _load(reference, root)
    except BaseException as error:
        parent.send(Broke(_describe(error, root)))
        return
    parent.send(None)
    while True:
        for argument in parent.recv():
            try:
                parent.send(_RESULTS[role](_settled(function(argument))))
            except BaseException as error:
                names = [(each.__name__, f"{each.__module__}.{each.__name__}") for each in type(error).__mro__]
                parent.send(Broke(_describe(error, root), tuple(name for both in names for name in both)))


def _load(reference: str, root: Path) -> Callable[[object], object]:
    name, _, attribute = reference.rpartition(":")
    module = _import_file(Path(os.path.abspath(name)), root) if name.endswith(".py") else pkgutil.resolve_name(name)
    function: Callable[[object], object] | None = getattr(module, attribute, None)
    if not callable(function):
        defined = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise _Unusable(f'it has no function "{attribute}". {suggest(attribute, defined)}')
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise _Unusable(f"{attribute} must take exactly one argument") from None
    except ValueError:
        pass  # Some compiled functions have no signature.
    return function


def _import_file(path: Path, root: Path) -> types.ModuleType:
    """As a member of a package, so that plain and relative imports work, also in a process that it spawns."""
    sys.path[:0] = [str(path.parent), os.getcwd(), str(root.parent)]
    package = sys.modules[PACKAGE] = types.ModuleType(PACKAGE)
    package.__path__ = [str(root)]
    name = ".".join([PACKAGE, *path.parent.relative_to(root).parts, path.stem.replace(".", "_")])
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _settled(result: object) -> object:
    if inspect.iscoroutine(result):
        import asyncio

        return asyncio.run(result)
    return result


class _Unusable(Exception):
    """The plug-in breaks its contract, though it raised nothing."""


def _describe(error: BaseException, root: Path) -> str:
    if isinstance(error, _Unusable):
        return str(error)
    text = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":").replace(f"{os.getcwd()}/", "")[:2000]
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(str(root))]
    if frames:
        text += f" ({os.path.relpath(frames[-1].filename)}:{frames[-1].lineno})"
    if isinstance(error, ModuleNotFoundError):
        text += ". Install it, or if it is a file of yours, list it in depends_on"
    elif isinstance(error, FileNotFoundError):
        text += ". A plug-in sees only the files that its identity covers: list this one in depends_on"
    return text.encode(errors="replace").decode()


def _as_extracted(result: object) -> str | None:
    if result is None:
        return None
    if isinstance(result, str | numbers.Number):
        return str(result).encode(errors="replace").decode()
    raise _Unusable(f"an extractor must return text or None, not {type(result).__name__}")


def _as_number(result: object, expected: str) -> float:
    if hasattr(result, "item") and getattr(result, "shape", None) == ():  # A NumPy or torch scalar.
        result = result.item()
    if not isinstance(result, numbers.Real) or not math.isfinite(result):
        raise _Unusable(f"{expected}, not {repr(result)[:80]}")
    return float(result)


def _as_grade(result: object) -> Grade:
    expected = "a grader must return True, False, a score from 0 to 1, or an owed.Grade with one"
    given = result if isinstance(result, Grade) else None
    value = result if given is None else given.passed if given.score is None else given.score
    score = _as_number(value, expected)
    if not 0 <= score <= 1:
        raise _Unusable(f"{expected}, not {score:g}")
    if given is None:
        return Grade(score)
    passed = None if given.passed is None else bool(_as_number(given.passed, expected))
    return Grade(score, passed, None if given.reason is None else _as_extracted(str(given.reason)))


_RESULTS: dict[Role, Callable[[object], object]] = {
    "extractor": _as_extracted,
    "grader": _as_grade,
    "metric": lambda result: _as_number(result, "a metric must return a finite number"),
}
