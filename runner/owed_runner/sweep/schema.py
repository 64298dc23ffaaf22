"""The keys at the top level of a sweep file. docs/sweep.md says what each key means."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal, TypeAlias, get_args

from pydantic import AfterValidator, JsonValue

from owed_loaders.errors import InputError, suggest
from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.kubernetes import KubernetesSection
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.section import SandboxChoice, Section, Text, character_name, dotted
from owed_runner.sweep.slurm import SlurmSection
from owed_runner.sweep.suite_section import SuiteSection
from owed_runner.sweep.tune import TuneSection

DOLLARS = "USD"
Scheduler: TypeAlias = Literal["slurm", "kubernetes"]
"""The schedulers that a sweep can be submitted to. Each has a table of that name in `SweepSection`."""
SCHEDULERS: tuple[Scheduler, ...] = get_args(Scheduler)


def _checked_name(name: str) -> str:
    if name.strip() in ("", ".", "..") or "/" in name:
        raise ValueError("must be usable as the name of a folder, so it can't be blank or only dots, or hold a slash")
    if unprintable := next((each for each in name if not each.isprintable()), None):
        raise ValueError(f"must be usable as the name of a folder. Remove its {character_name(unprintable)}")
    return name


def _checked_currency(code: str) -> str:
    if not re.fullmatch("[A-Za-z]{3}", code):
        raise ValueError("must be a code of three letters, such as USD or EUR")
    return code.upper()


class PinSection(Section):
    """The weights that a `model` and `revision` resolved to. A bundle carries these, so it resolves nothing again."""

    model: Text
    revision: Text | None = None
    commit: Text | None = None
    """The hub commit, for weights on the hub. Local weights have a `fingerprint` and a `folder` instead."""
    fingerprint: Text | None = None
    folder: Text | None = None
    family: Text | None = None
    """The glob that matched these weights, if `model` was one."""


class SweepSection(Section):
    """The whole sweep file."""

    name: Annotated[str, AfterValidator(_checked_name)] | None = None
    store: Text | None = None
    currency: Annotated[str, AfterValidator(_checked_currency)] = DOLLARS
    hub_mirror: Text | None = None
    python_path: list[Text] = []
    reuse_from: list[Text] = []
    infra_exceptions: list[Text] = []
    sandbox: SandboxChoice | None = None
    models: dict[str, ModelSection] = {}
    benchmarks: dict[str, BenchmarkSection] = {}
    suites: dict[str, SuiteSection] = {}
    infrastructure: dict[str, JsonValue] = {}
    kubernetes: KubernetesSection | None = None
    slurm: SlurmSection | None = None
    tune: TuneSection | None = None
    pins: list[PinSection] = []

    def check_suites(self) -> None:
        """Refuse a suite that names what is no benchmark, or that `--benchmark` couldn't tell from one."""
        for name, suite in self.suites.items():
            place = dotted(["suites", name])
            if name in self.benchmarks:
                raise InputError(f"{place} has the name of a benchmark, and --benchmark selects both. Rename one.")
            for member in suite.benchmarks:
                if member not in self.benchmarks:
                    advice = (
                        "List that suite's benchmarks." if member in self.suites else suggest(member, self.benchmarks)
                    )
                    raise InputError(f'{place}.benchmarks has "{member}", which is no benchmark of the sweep. {advice}')

    def with_members(self, names: Iterable[str]) -> list[str]:
        """The names given to `--benchmark`, with each suite's replaced by those of its benchmarks."""
        return [each for name in names for each in (self.suites[name].benchmarks if name in self.suites else [name])]
