"""Calls the functions of `worker/` in a subprocess, so that lm-eval and a task's code never run in the driver."""

import math
from typing import Any

from owed_loaders.errors import InputError
from owed_runner.lm_eval.snapshot import package_folder
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import PluginFailure

_ENTRY_POINT = "owed_runner.lm_eval.worker:call"
NOT_INSTALLED = "lm-eval is not installed. Install it with: pip install 'owed[lm-eval]'"


def call_worker(processes: Processes, function: str, *arguments: object, timeout: float = math.inf) -> Any:
    """The result of a function of `worker/`, named like `scoring:grade`. Raises InputError if it gives none."""
    if package_folder() is None:
        raise InputError(NOT_INSTALLED)
    process = processes.of(_ENTRY_POINT, "built_in")
    if failure := process.load():
        raise InputError(f"lm-eval doesn't load: {failure.why}. Install it again with: pip install 'owed[lm-eval]'")
    (result,) = process.map([(function, arguments)], timeout)
    if isinstance(result, PluginFailure):
        raise InputError(result.why.removeprefix(f"{InputError.__name__}: "))
    return result
