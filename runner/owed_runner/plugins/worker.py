"""The subprocess that runs one grader, extractor or metric for isolation.py.

It receives batches of arguments, or a request to bootstrap a metric, and sends each result as soon as it has it.
"""

import math
import numbers
import os
import sys
from collections.abc import Callable, Mapping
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
from owed_runner.plugins.resampling import Resampling, resampled

Role: TypeAlias = Literal["extractor", "grader", "metric", "trial", "built_in"]
"""What the function is for. A `trial` function is loaded here only as a check, and runs in fork_server.py.

The results of a `built_in` function, which is one of owed's, are passed on as they are.
"""
Figures: TypeAlias = dict[str, float | None]
"""A metric's dict. A figure is None if it was no finite number."""


TIMED_OUT = "it gave no result in"
"""How the message of a timeout starts. Stored grades record a timeout only by these words, so they can't change."""


class PluginFailure(msgspec.Struct, frozen=True):
    """Why a plug-in gave no result."""

    why: str
    raised: tuple[str, ...] = ()
    """The names of the exception's class and of its bases, bare and with their modules."""
    timed_out: bool = False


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

    def call(argument: object) -> object:
        try:
            result = _CONVERTERS[role](await_if_needed(function(argument)))
            return PluginFailure(advice) if (advice := unlisted.advice()) else result
        except BaseException as error:
            return PluginFailure(unlisted.advice() or describe_error(error, root), class_names(error))

    while True:
        request = parent.recv()
        if isinstance(request, Resampling):
            results = resampled(request, call, lambda result: isinstance(result, PluginFailure))
        else:
            results = map(call, request)
        for result in results:
            parent.send(result)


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


def _as_figures(result: object) -> float | Figures:
    expected = "a metric must return a finite number, or a dict of them by name"
    if not isinstance(result, Mapping):
        return _as_number(result, expected)
    if not result or not all(isinstance(name, str) and name for name in result):
        raise ContractError(f"{expected}, not {repr(result)[:80]}")
    figures: Figures = {}
    for key, value in result.items():
        name = str.encode(key, errors="replace").decode()
        try:
            figures[name] = _as_number(value, expected)
        except ContractError:
            figures[name] = None
    return figures


_CONVERTERS: dict[Role, Callable[[object], object]] = {
    "extractor": _as_extracted,
    "grader": _as_scored,
    "metric": _as_figures,
    "built_in": lambda result: result,
}
