"""Grades made-up replies while a snapshot is built, to find what a task lacks before anything is bought."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from owed_loaders.errors import InputError
from owed_runner.lm_eval import values
from owed_runner.lm_eval.exchange import Values
from owed_runner.lm_eval.snapshot import Document
from owed_runner.lm_eval.worker import index, scoring
from owed_runner.models.request import AnyRequest, LikelihoodRequest, Request

_TRIAL_REPLY = "The answer is 1."
_TRIAL_SECONDS = 1.5
"""For how long further documents are graded on trial, since some of a task's dependencies serve only a few."""
_tried_aggregations: set[object] = set()


def grade_on_trial(name: str, task: Any, document: Document) -> Values:
    """Raises InputError if the task lacks a dependency, and else whatever its code raises."""
    responses = [[each] * task.config.repeats for request in document.requests for each in _made_up(request)]
    try:
        return scoring.score(task, [(bytes(document.row), responses)])[0].values
    except Exception as error:
        if index.is_missing_dependency(error):
            raise InputError(f"{name} can't grade: {index.describe(error)}") from None
        raise


def _made_up(request: AnyRequest) -> list[Any]:
    if isinstance(request, LikelihoodRequest):
        return [(-1.0 - at, False) for at in range(len(request.continuations))]
    return [_TRIAL_REPLY if isinstance(request, Request) else -1.0]


def first_ungradable(tasks: Mapping[str, Any], documents: Sequence[Sequence[Document]]) -> tuple[int, int, str] | None:
    deadline = time.monotonic() + _TRIAL_SECONDS
    for (name, task), own in zip(tasks.items(), documents, strict=True):
        for document in own[1:] if callable(task.config.process_results) else ():
            if time.monotonic() > deadline:
                return None
            try:
                grade_on_trial(name, task, document)
            except InputError as error:
                return document.subtask, document.number, str(error)
            except Exception:
                break
    return None


def aggregate_on_trial(name: str, task: Any, found: Values) -> None:
    """Raises InputError if an aggregation of the task's own needs a package or a download that can't be had."""
    for figure, value in found.items():
        function = task.aggregation().get(figure.rpartition(",")[0])
        function_itself = getattr(function, "func", function)
        is_lm_evals = getattr(function_itself, "__module__", None) == "lm_eval.api.metrics"
        if function is None or is_lm_evals or function_itself in _tried_aggregations:
            continue
        _tried_aggregations.add(function_itself)
        try:
            function([values.decode(value)])
        except Exception as error:  # One made-up value may well be too few for it, which is no fault.
            if index.is_missing_dependency(error) or isinstance(error, OSError):
                raise InputError(f"{name} can't aggregate {figure}: {index.describe(error)}") from None
