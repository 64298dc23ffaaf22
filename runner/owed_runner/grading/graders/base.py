"""What a grader is: an identity, the models that it may ask, and trial → grade."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TypeAlias, TypeVar

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.grading.deadline import map_within
from owed_runner.grading.numbers import value_of
from owed_runner.models.model import Model
from owed_runner.models.reply import Reply
from owed_runner.models.request import Request
from owed_runner.plugins.api import Grade, Trial
from owed_runner.plugins.code import Code
from owed_runner.plugins.files import File
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import PluginFailure
from owed_runner.sweep.benchmark_section import BenchmarkSection, GraderSection
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.section import Section, validated
from owed_runner.sweep.templates import Template

S = TypeVar("S", bound=Section)
PASSED, FAILED = Grade(1.0), Grade(0.0)


class Ask(msgspec.Struct, frozen=True):
    """A grader needs a model's reply. It is called again, with that reply added to its case."""

    model: str
    request: Request
    scope: tuple[Json, ...]


class Case(msgspec.Struct, frozen=True):
    trial: Trial
    replies: tuple[Reply, ...] = ()


Step: TypeAlias = Grade | Ask | PluginFailure


class Grader(ABC):
    """A grader never spends and keeps no state, so any actor can take any step of one."""

    code: Code | None = None
    asks: Mapping[str, int] = {}
    """The most calls that one trial can cost, by model."""
    needs_model: bool = False
    """True for any judge, even one that was built without the sweep's models and so has no `asks`."""
    templates: Sequence[Template] = ()
    """Rendered over the row and `target`. They are tried on every task before anything is bought."""
    files: Sequence[File] = ()
    """Of the sweep's folder, besides its code. A bundle holds them."""
    reads_files: bool = False
    """Whether it needs the task's files."""
    threshold: float = 1.0
    timeout: float = 60.0
    """Each holds unless the sweep gives its own."""

    @property
    def reads_task(self) -> bool:
        """Whether it needs the task's row and prompt. Most need only its targets."""
        return bool(self.code or self.templates or self.asks)

    @property
    @abstractmethod
    def identity(self) -> dict[str, Json]:
        """All that shapes its verdicts, besides the trial."""

    @abstractmethod
    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]: ...

    def target_warning(self, target: str) -> str | None:
        """What is wrong with a target that no answer could meet."""
        return None

    def preflight(self) -> str | None:
        """Why it can't grade on this machine."""
        return None

    def canonical(self, answer: str) -> str:
        """Equal for answers that count as one in a majority vote."""
        if answer.isascii() and answer.isdecimal():
            return answer.lstrip("0") or "0"
        value = value_of(answer)
        return answer.strip() if value is None else str(value)


class Comparison(Grader):
    """A grader that passes an answer which matches any target."""

    @abstractmethod
    def compare(self, answer: str, target: str) -> Grade: ...

    def targets(self, trial: Trial) -> Sequence[str]:
        return trial.targets

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]:
        return map_within(self._best, (case.trial for case in cases), timeout)

    def _best(self, trial: Trial) -> Grade:
        grade = FAILED
        for target in self.targets(trial):
            if (grade := self.compare(trial.extracted or "", target)).score:
                break
        return grade


class GraderContext(msgspec.Struct, frozen=True):
    """What a grader is built from."""

    section: GraderSection
    place: str
    sweep: Sweep
    models: Mapping[str, Model] | None
    """None if the sweep's models are not loaded, as in a validation."""
    benchmark: BenchmarkSection

    @property
    def has_target(self) -> bool:
        return self.benchmark.target is not None

    def options(self, schema: type[S]) -> S:
        """The keys that belong to this kind of grader."""
        return validated(schema, self.section.model_extra or {}, also_known=GraderSection.model_fields)

    def given(self, key: str, default: float) -> float:
        """`threshold` or `timeout`, whose default depends on the kind."""
        return float(getattr(self.section, key)) if key in self.section.model_fields_set else default

    def require_target(self) -> None:
        if not self.has_target:
            raise InputError(
                f'{self.section.kind} compares with a target. Give the benchmark one: target = "{{{{ … }}}}".'
            )
