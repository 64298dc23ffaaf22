"""A batch runner for benchmark sweeps that pays only for the work still owed.

Names are imported on first use, so that `import owed` in a plug-in, and `owed --help`, cost next to nothing.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from owed.api import export, plan, report, run
    from owed.job_api import cancel, logs, status, submit
    from owed.task_api import save_tasks, tasks
    from owed.validation_api import validate
    from owed_loaders.errors import InputError, OwedError, StoreError
    from owed_runner.planning.document import Plan
    from owed_runner.plugins.api import CallFailed, Grade, InfraError, Job, Trial, Workspace
    from owed_runner.plugins.model_client import Response
    from owed_runner.results.summary import Summary
    from owed_runner.results.trials import TrialRow
    from owed_runner.sweep.presets import Preset, presets
    from owed_runner.workflows.errors import Interrupted, Refused, Unfinished
    from owed_runner.workflows.following import Cancellation, Logs
    from owed_runner.workflows.listing import Task
    from owed_runner.workflows.queue import JobStatus
    from owed_runner.workflows.status import RunStatus
    from owed_runner.workflows.submitting import Submission
    from owed_runner.workflows.validation.document import Validation

_HOMES = {
    "owed.api": ("export", "plan", "report", "run"),
    "owed.job_api": ("cancel", "logs", "status", "submit"),
    "owed_runner.workflows.following": ("Cancellation", "Logs"),
    "owed_runner.workflows.queue": ("JobStatus",),
    "owed_runner.workflows.submitting": ("Submission",),
    "owed_runner.workflows.status": ("RunStatus",),
    "owed.task_api": ("save_tasks", "tasks"),
    "owed_runner.workflows.listing": ("Task",),
    "owed.validation_api": ("validate",),
    "owed_runner.workflows.validation.document": ("Validation",),
    "owed_loaders.errors": ("InputError", "OwedError", "StoreError"),
    "owed_runner.planning.document": ("Plan",),
    "owed_runner.plugins.api": ("CallFailed", "Grade", "InfraError", "Job", "Trial", "Workspace"),
    "owed_runner.plugins.model_client": ("Response",),
    "owed_runner.results.summary": ("Summary",),
    "owed_runner.results.trials": ("TrialRow",),
    "owed_runner.sweep.presets": ("Preset", "presets"),
    "owed_runner.workflows.errors": ("Interrupted", "Refused", "Unfinished"),
}
__all__ = [
    "CallFailed",
    "Cancellation",
    "Grade",
    "InfraError",
    "InputError",
    "Interrupted",
    "Job",
    "JobStatus",
    "Logs",
    "OwedError",
    "Plan",
    "Preset",
    "Refused",
    "Response",
    "RunStatus",
    "StoreError",
    "Submission",
    "Summary",
    "Task",
    "Trial",
    "TrialRow",
    "Unfinished",
    "Validation",
    "Workspace",
    "cancel",
    "export",
    "logs",
    "plan",
    "presets",
    "report",
    "run",
    "save_tasks",
    "status",
    "submit",
    "tasks",
    "validate",
]


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'owed' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
