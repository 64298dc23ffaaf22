"""The Python API. Each command has a function here, which returns as typed objects what `--json` prints.

`sweeps.py` plans and carries out sweeps, `evaluating.py` does so with no sweep file, and `jobs.py` sends them to a
cluster. `results.py` reads a run, `comparing.py` holds it against other runs and baselines, `history.py` lists attempts
and discards answers, and `task_rows.py` reads task sources. The functions only check their arguments, with the help of
`arguments.py`, and call `owed_runner`. The `owed` package exports all of them.

The names below can also be imported from `owed.api`. They load on first use, so that importing one module of this
package doesn't import the others.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from owed.api.arguments import (
        Flags,
        GateFlags,
        Location,
        check_keywords,
        gatekeeper_of,
        given_gate_flags,
        on_ray,
        several,
        target_and_options,
        target_of,
    )
    from owed.api.results import report
    from owed.api.sweeps import plan, run
    from owed_loaders.errors import InputError
    from owed_runner.lifecycle.opening import Target
    from owed_runner.planning.document import Plan
    from owed_runner.planning.options import Options
    from owed_runner.results.output import local_path
    from owed_runner.results.summary import Summary

_HOMES = {
    "owed.api.arguments": (
        "Flags",
        "GateFlags",
        "Location",
        "check_keywords",
        "gatekeeper_of",
        "given_gate_flags",
        "on_ray",
        "several",
        "target_and_options",
        "target_of",
    ),
    "owed.api.results": ("report",),
    "owed.api.sweeps": ("plan", "run"),
    "owed_loaders.errors": ("InputError",),
    "owed_runner.lifecycle.opening": ("Target",),
    "owed_runner.planning.document": ("Plan",),
    "owed_runner.planning.options": ("Options",),
    "owed_runner.results.output": ("local_path",),
    "owed_runner.results.summary": ("Summary",),
}
__all__ = [
    "Flags",
    "GateFlags",
    "InputError",
    "Location",
    "Options",
    "Plan",
    "Summary",
    "Target",
    "check_keywords",
    "gatekeeper_of",
    "given_gate_flags",
    "local_path",
    "on_ray",
    "plan",
    "report",
    "run",
    "several",
    "target_and_options",
    "target_of",
]


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'owed.api' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
