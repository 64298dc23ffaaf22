"""Turns the keyword arguments that several API functions share into the runner's own types."""

import dataclasses
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

from owed_loaders.errors import InputError
from owed_runner.lifecycle import attempt
from owed_runner.lifecycle.opening import Target
from owed_runner.planning.options import Options
from owed_runner.results.output import local_path

if TYPE_CHECKING:
    from owed_runner.commands.gate import Gatekeeper
    from owed_runner.running.executor import Executor

Location: TypeAlias = str | os.PathLike[str]
SweepOrRun: TypeAlias = Location | Mapping[str, Any]
"""A sweep file, a run's folder or URL, or a dict in the shape of a sweep file."""


class Flags(TypedDict, total=False):
    """The flags that `plan`, `run` and `submit` share, under the names that they have on the command line."""

    resume: Location | None
    bundle: str | None
    output_dir: Location | None
    model: str | Sequence[str]
    benchmark: str | Sequence[str]
    limit: int | None
    reinfer: bool
    strict: bool
    max_infer: int | None
    retry_failed: bool
    set: str | Sequence[str]


class GateFlags(TypedDict, total=False):
    """The flags that `gate` and `run` share. None stands for the default."""

    require_baselines: bool | None
    against: str | None
    moderate: float | None
    severe: float | None
    noise_band: float | None
    alpha: float | None
    max_owed: float | None
    json_file: Location | None
    junit: Location | None
    step_summary: Location | None


def target_and_options(sweep: SweepOrRun | None, flags: Flags) -> tuple[Target, Options]:
    """Split `flags` into which sweep or run to open, and the options that shape its plan."""
    check_keywords(flags, Flags)
    resume = flags.get("resume")
    has_sweep = isinstance(sweep, Mapping) or bool(sweep)  # An empty dict is a sweep, and is refused as one.
    name = sweep if has_sweep else resume
    if name is None or (has_sweep and resume):
        raise InputError("give either a sweep file or --resume RUN. Running a sweep file again also resumes it.")
    options = Options(
        models=several(flags.get("model", ())),
        benchmarks=several(flags.get("benchmark", ())),
        limit=flags.get("limit"),
        reinfer=flags.get("reinfer", False),
        strict=flags.get("strict", False),
        max_infer=flags.get("max_infer"),
        retry_failed=flags.get("retry_failed", False),
    )
    target = target_of(name, bool(resume), flags.get("output_dir"), flags.get("set", ()))
    return dataclasses.replace(target, bundle=flags.get("bundle")), options


def target_of(name: SweepOrRun, resume: bool, output_dir: Location | None, settings: str | Sequence[str]) -> Target:
    """The sweep or run that a command was pointed at, with its `--output-dir` and `--set` overrides."""
    folder = os.fspath(output_dir) if output_dir else None
    if isinstance(name, Mapping):
        from owed_runner.sweep.from_python import from_python

        unsaved = from_python(name)
        return Target(unsaved.label, resume, folder, several(settings), unsaved=unsaved)
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"give a sweep file, a run's folder or URL, or a dict, and not a {type(name).__name__}.")
    return Target(os.fspath(name), resume, folder, several(settings))


def check_keywords(flags: Mapping[str, object], known: type) -> None:
    """Raise Python's usual TypeError for a keyword that the TypedDict `known` lacks, since `**flags` takes any."""
    if unknown := flags.keys() - known.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def several(given: str | Sequence[str]) -> Sequence[str]:
    """Accept a single string where a repeatable flag expects a list."""
    return [given] if isinstance(given, str) else given


def on_ray(address: str | None) -> attempt.OpenExecutor:
    """A function that opens a Ray executor. Ray is imported only if it is called, so a finished run never loads it."""

    def open_executor() -> AbstractContextManager["Executor"]:
        from owed_cluster.executor import ray_executor

        return ray_executor(address)

    return open_executor


def default_watch() -> attempt.Watch | None:
    """A notebook is shown a run's progress, as the command line is. Any other program is not."""
    if "ipykernel" not in sys.modules:
        return None
    from owed.cli.progress import watch

    return watch


def gatekeeper_of(baselines: Location | None, flags: Mapping[str, Any]) -> "Gatekeeper":
    """Build the gate that `baselines` and the gate flags in `flags` describe, or raise InputError."""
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
    # If only one threshold is given, adjust the other's default so that `moderate` never exceeds `severe`.
    given.setdefault("severe", max(Rules.severe, given.get("moderate", 0)))
    given.setdefault("moderate", min(Rules.moderate, max(given["severe"], 0)))
    return gate.gatekeeper(local_path(baselines, "--baselines"), Rules(**given), gate.Outputs(**files))


def given_gate_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The gate flags in `flags` that the caller set."""
    values = {name: flags.get(name) for name in GateFlags.__annotations__}
    return {name: value for name, value in values.items() if value is not None and value is not False}
