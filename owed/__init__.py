"""A batch runner for benchmark sweeps that pays only for the work still owed.

Names are imported on first use, so that `import owed` in a plug-in, and `owed --help`, cost next to nothing.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from owed.api.comparing import compare, gate, promote_baseline, save_baseline
    from owed.api.evaluating import evaluate
    from owed.api.history import attempts, discard
    from owed.api.jobs import cancel, jobs, logs, status, submit
    from owed.api.results import checkout, export, report, show
    from owed.api.sweeps import plan, run, tune, validate
    from owed.api.task_rows import save_tasks, tasks
    from owed.starter import Starter, init
    from owed_loaders.errors import InputError, OwedError, StoreError
    from owed_runner.commands.attempts import History
    from owed_runner.commands.checkout import Checkout
    from owed_runner.commands.discard import Discarded
    from owed_runner.commands.schema import sweep_schema
    from owed_runner.commands.status import RunStatus
    from owed_runner.commands.tasks import Task
    from owed_runner.gate.baselines import BaselineUpdate
    from owed_runner.gate.result import Gate, GatedSummary
    from owed_runner.jobs.backend import JobStatus
    from owed_runner.jobs.follow import Cancellation, Logs
    from owed_runner.jobs.listing import JobList
    from owed_runner.jobs.submit import Submission
    from owed_runner.lifecycle.errors import Interrupted, Refused, Unfinished
    from owed_runner.lm_eval.loading import LmEvalTask, lm_eval_tasks
    from owed_runner.planning.document import Plan
    from owed_runner.plugins.api import CallFailed, Grade, InfraError, Job, Trial, Workspace
    from owed_runner.plugins.model_client import Response
    from owed_runner.results.cell_rows import CellRow
    from owed_runner.results.compare.comparison import Comparison
    from owed_runner.results.export import Exported
    from owed_runner.results.show import Shown
    from owed_runner.results.summary import Summary
    from owed_runner.results.trackers.sync import Tracked
    from owed_runner.results.trials import TrialRow
    from owed_runner.sweep.presets import Preset, presets
    from owed_runner.tuning.report import Tuning, TuningPlan
    from owed_runner.validation.report import Validation

_HOMES = {
    "owed.api.comparing": ("compare", "gate", "promote_baseline", "save_baseline"),
    "owed.api.evaluating": ("evaluate",),
    "owed.api.history": ("attempts", "discard"),
    "owed.api.jobs": ("cancel", "jobs", "logs", "status", "submit"),
    "owed.api.results": ("checkout", "export", "report", "show"),
    "owed.api.sweeps": ("plan", "run", "tune", "validate"),
    "owed.api.task_rows": ("save_tasks", "tasks"),
    "owed.starter": ("Starter", "init"),
    "owed_loaders.errors": ("InputError", "OwedError", "StoreError"),
    "owed_runner.commands.attempts": ("History",),
    "owed_runner.commands.checkout": ("Checkout",),
    "owed_runner.commands.discard": ("Discarded",),
    "owed_runner.commands.schema": ("sweep_schema",),
    "owed_runner.commands.status": ("RunStatus",),
    "owed_runner.commands.tasks": ("Task",),
    "owed_runner.gate.baselines": ("BaselineUpdate",),
    "owed_runner.gate.result": ("Gate", "GatedSummary"),
    "owed_runner.jobs.backend": ("JobStatus",),
    "owed_runner.jobs.follow": ("Cancellation", "Logs"),
    "owed_runner.jobs.listing": ("JobList",),
    "owed_runner.jobs.submit": ("Submission",),
    "owed_runner.lifecycle.errors": ("Interrupted", "Refused", "Unfinished"),
    "owed_runner.planning.document": ("Plan",),
    "owed_runner.plugins.api": ("CallFailed", "Grade", "InfraError", "Job", "Trial", "Workspace"),
    "owed_runner.plugins.model_client": ("Response",),
    "owed_runner.results.cell_rows": ("CellRow",),
    "owed_runner.results.compare.comparison": ("Comparison",),
    "owed_runner.results.export": ("Exported",),
    "owed_runner.results.show": ("Shown",),
    "owed_runner.results.summary": ("Summary",),
    "owed_runner.results.trackers.sync": ("Tracked",),
    "owed_runner.results.trials": ("TrialRow",),
    "owed_runner.lm_eval.loading": ("LmEvalTask", "lm_eval_tasks"),
    "owed_runner.sweep.presets": ("Preset", "presets"),
    "owed_runner.tuning.report": ("Tuning", "TuningPlan"),
    "owed_runner.validation.report": ("Validation",),
}
__all__ = [
    "BaselineUpdate",
    "CallFailed",
    "Cancellation",
    "CellRow",
    "Checkout",
    "Comparison",
    "Discarded",
    "Exported",
    "Gate",
    "GatedSummary",
    "Grade",
    "History",
    "InfraError",
    "InputError",
    "Interrupted",
    "Job",
    "JobList",
    "JobStatus",
    "LmEvalTask",
    "Logs",
    "OwedError",
    "Plan",
    "Preset",
    "Refused",
    "Response",
    "RunStatus",
    "Shown",
    "Starter",
    "StoreError",
    "Submission",
    "Summary",
    "Task",
    "Tracked",
    "Trial",
    "TrialRow",
    "Tuning",
    "TuningPlan",
    "Unfinished",
    "Validation",
    "Workspace",
    "attempts",
    "cancel",
    "checkout",
    "compare",
    "discard",
    "evaluate",
    "export",
    "gate",
    "init",
    "jobs",
    "lm_eval_tasks",
    "logs",
    "plan",
    "presets",
    "promote_baseline",
    "report",
    "run",
    "save_baseline",
    "save_tasks",
    "show",
    "status",
    "submit",
    "sweep_schema",
    "tasks",
    "tune",
    "validate",
]


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'owed' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
