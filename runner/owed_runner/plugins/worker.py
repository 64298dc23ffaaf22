"""The subprocess that runs one grader, extractor or metric for isolation.py.

It receives batches of arguments, and sends each result as soon as it has it.
"""

import math
import numbers
import os
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec

from owed_runner.plugins.api import Grade
from owed_runner.plugins.loading import (
    ContractError,
    UnlistedFileDetector,
    await_if_needed,
    class_names,
    describe_error,
    load_function,
)

Role: TypeAlias = Literal["extractor", "grader", "metric", "trial"]
"""What the function is for. A `trial` function is loaded here only as a check, and runs in fork_server.py."""


class PluginFailure(msgspec.Struct, frozen=True):
    """Why a plug-in gave no result."""

    why: str
    raised: tuple[str, ...] = ()
    """The names of the exception's class and of its bases, bare and with their modules."""


def serve(socket_fd: str, role: Role, reference: str, copy: str, *python_path: str) -> None:
    """The process's entry point. It reports whether the function loads, and then answers until the socket closes.

    `copy` is the folder that holds the plug-in's files.
    """
    parent, root = Connection(int(socket_fd)), Path(copy)
    sys.path[:0] = map(os.path.abspath, python_path)
    unlisted = UnlistedFileDetector()
    try:
        function = load_function(reference, root)
    except BaseException as error:
        parent.send(PluginFailure(describe_error(error, root)))
        return
    parent.send(PluginFailure(advice) if (advice := unlisted.advice()) else None)
    while True:
        for argument in parent.recv():
            try:
                result = _CONVERTERS[role](await_if_needed(function(argument)))
                parent.send(PluginFailure(advice) if (advice := unlisted.advice()) else result)
            except BaseException as error:
                parent.send(PluginFailure(unlisted.advice() or describe_error(error, root), class_names(error)))


def _as_extracted(result: object) -> str | None:
    if result is None:
        return None
    if isinstance(result, str | numbers.Number):
        return str(result).encode(errors="replace").decode()
    raise ContractError(f"an extractor must return text or None, not {type(result).__name__}")


def _as_number(result: object, expected: str) -> float:
    if hasattr(result, "item") and getattr(result, "shape", None) == ():  # A NumPy or torch scalar.
        result = result.item()
    if not isinstance(result, numbers.Real) or not math.isfinite(result):
        raise ContractError(f"{expected}, not {repr(result)[:80]}")
    return float(result)


def _as_scored(result: object) -> Grade:
    """Turn what a grader returned into a Grade. The check that knows its range fills in or refuses the score."""
    expected = "a grader must return True, False, a finite score, or an owed.Grade with one"
    if not isinstance(result, Grade):
        return Grade(_as_number(result, expected))
    passed = None if result.passed is None else bool(_as_number(result.passed, expected))
    score = None if result.score is None and passed is not None else _as_number(result.score, expected)
    return Grade(score, passed, None if result.reason is None else _as_extracted(str(result.reason)))


def as_grade(result: object) -> Grade:
    """Check what a `validate` function returned, and turn it into a Grade with a score from 0 to 1."""
    grade = _as_scored(result)
    score = float(bool(grade.passed)) if grade.score is None else grade.score
    if not 0 <= score <= 1:
        raise ContractError(
            f"it must return True, False, a score from 0 to 1, or an owed.Grade with one, not {score:g}"
        )
    return Grade(score, grade.passed, grade.reason)


_CONVERTERS: dict[Role, Callable[[object], object]] = {
    "extractor": _as_extracted,
    "grader": _as_scored,
    "metric": lambda result: _as_number(result, "a metric must return a finite number"),
}
