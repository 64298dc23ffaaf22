"""The flags that `gate` and `run` share, and the gate that they describe."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from owed_loaders.errors import InputError
from owed_runner.results.output import local_path

if TYPE_CHECKING:
    from owed_runner.commands.gate import Gatekeeper


class GateFlags(TypedDict, total=False):
    """None stands for the default."""

    require_baselines: bool | None
    against: str | None
    moderate: float | None
    severe: float | None
    noise_band: float | None
    alpha: float | None
    max_owed: float | None
    json_file: str | os.PathLike[str] | None
    junit: str | os.PathLike[str] | None
    step_summary: str | os.PathLike[str] | None


def gatekeeper_of(baselines: str | os.PathLike[str] | None, flags: Mapping[str, Any]) -> "Gatekeeper":
    from owed_runner.commands import gate
    from owed_runner.gate.result import Rules

    given = given_gate_flags(flags)
    if baselines is None:
        flag = f"--{min(given, default='baselines').replace('_', '-')}"
        raise InputError(f"{flag} is for the gate, which needs --baselines FILE. `owed baseline save` makes one.")
    files = {
        name: local_path(given.pop(name), f"--{name.replace('_', '-')}")
        for name in ("json_file", "junit", "step_summary")
        if name in given
    }
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        files.setdefault("step_summary", Path(summary))
    # A threshold that is set moves the other's default out of its way.
    given.setdefault("severe", max(Rules.severe, given.get("moderate", 0)))
    given.setdefault("moderate", min(Rules.moderate, max(given["severe"], 0)))
    return gate.gatekeeper(local_path(baselines, "--baselines"), Rules(**given), gate.Outputs(**files))


def given_gate_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    values = {name: flags.get(name) for name in GateFlags.__annotations__}
    return {name: value for name, value in values.items() if value is not None and value is not False}
