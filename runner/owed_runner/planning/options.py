"""What one invocation asks for, beside the sweep."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from owed_loaders.errors import InputError, listing, suggest
from owed_runner.planning.cells import Cell, ResolvedSweep


@dataclass(frozen=True)
class JobTerms:
    """What `owed submit` tells its job. A job may be started many times, and these hold for all the starts together."""

    after: int
    """The run's latest attempt at submission."""
    version: str | None = None
    """The version of owed that submitted it."""
    keys: str | None = None
    """A digest of the keys that were planned."""
    gpus: int = 0
    """The GPUs of its largest worker, which may join after the driver has started."""
    retries: int = 0
    packages: str = ""
    """What must be installed for the grades that are owed, like `lm-eval==0.4.13/nltk==3.9`."""
    summary_packages: str = ""
    """The further packages that the sweep's other graders need."""

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in vars(self).items() if value or name == "after")


@dataclass(frozen=True)
class Options:
    """The flags of `plan`, `run` and `submit`."""

    models: Sequence[str] = ()
    benchmarks: Sequence[str] = ()
    limit: int | None = None
    reinfer: bool = False
    strict: bool = False
    max_infer: int | None = None
    retry_failed: bool = False
    fail_fast: bool = False
    max_cost: float | None = None
    max_gpu_hours: float | None = None
    job: JobTerms | None = None

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise InputError("--limit must be 1 or more.")
        for flag, most in (("infer", self.max_infer), ("cost", self.max_cost), ("gpu-hours", self.max_gpu_hours)):
            if most is not None and not most >= 0:
                raise InputError(f"--max-{flag} must be 0 or more.")

    @property
    def flags(self) -> list[str]:
        """These options as a command line gives them, each flag with its value."""
        given = {name: value for name, value in vars(self).items() if name not in ("models", "benchmarks", "job")}
        return as_flags({"model": self.models, "benchmark": self.benchmarks, **given})

    def select(self, resolved: ResolvedSweep) -> list[Cell]:
        """The cells that `--model` and `--benchmark` choose. A suite's name stands for its benchmarks."""
        label = resolved.sweep.label
        models = dict.fromkeys([*resolved.sweep.section.models, *resolved.servers, *resolved.models])
        for kind, names, known in (
            ("model", self.models, models),
            ("benchmark", self.benchmarks, dict.fromkeys([*resolved.benchmarks, *resolved.sweep.section.suites])),
        ):
            for name in names:
                if name not in known:
                    raise InputError(f"--{kind} {name}: {label} has no such {kind}. {suggest(name, known)}")
        benchmarks = set(resolved.sweep.section.with_members(self.benchmarks))
        cells = [
            cell
            for cell in resolved.cells
            if (not self.models or (cell.solver.model and any(map(cell.solver.model.matches_name, self.models))))
            and (not benchmarks or cell.benchmark.name in benchmarks)
        ]
        if not cells:
            raise InputError(f"that selects no cell of {label}, which has {listing(c.name for c in resolved.cells)}.")
        return cells


def as_flags(given: Mapping[str, object]) -> list[str]:
    """Keyword arguments as the flags of a command line. A list stands for a flag that is repeated."""
    return [
        shlex.join([f"--{name.replace('_', '-')}", *([] if each is True else [str(each)])])
        for name, value in given.items()
        for each in (value if isinstance(value, list | tuple) else [value])
        if each is not None and each is not False
    ]
