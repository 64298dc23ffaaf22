"""Keeping flags that may change answers out of `infra_args`, which is in no key."""

from collections.abc import Collection

from owed_loaders.errors import InputError
from owed_runner.checkpoint.run import Run
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.sweep.section import dotted


def check_infra_args(resolved: ResolvedSweep, run: Run, called: Collection[str]) -> list[str]:
    """Refuse flags that are not known to be harmless. `called` names the servers that are owed calls.

    An older release took more flags. So a run that has used the same ones only gets warnings, which this returns,
    unless it would buy answers with a flag that surely changes them.
    """
    warnings = []
    for name, model in resolved.servers.items():
        for warning in model.engine.flag_warnings(model.section) if model.engine else ():
            message = f"{dotted(['models', model.origin])}: {warning.message}"
            recorded = (cell.infrastructure.get("infra_args") for cell in run.attempts.cells)
            was_used = resolved.sweep.bundle or model.section.infra_args in recorded
            if not was_used or (warning.is_certain and name in called):
                raise InputError(f"{resolved.sweep.label}: {message}")
            warnings.append(message)
    return warnings
