"""The `Grader` base class, what goes in and out of a grader, and the options and templates that kinds share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import msgspec
from pydantic import model_validator

from owed_loaders.errors import InputError, suggest
from owed_loaders.rows import Json, Located
from owed_runner.grading.deadline import map_with_timeout
from owed_runner.grading.numbers import value_of
from owed_runner.grading.verdict import Verdict
from owed_runner.models.model import Model
from owed_runner.models.reply import Reply
from owed_runner.models.request import Request
from owed_runner.plugins.api import Grade, Trial
from owed_runner.plugins.code import Code
from owed_runner.plugins.files import File
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import PluginFailure
from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.grading_sections import GraderSection
from owed_runner.sweep.section import Section, validated
from owed_runner.sweep.templates import Template
from owed_runner.tasks.rendered import Rendered

S = TypeVar("S", bound=Section)
PASSED, FAILED = Grade(1.0), Grade(0.0)
WIN, TIE, LOSS = 1.0, 0.5, 0.0
"""The scores of a pairwise grader."""
_SAMPLE_ANSWER = "pass"


class Ask(msgspec.Struct, frozen=True):
    """A grader's request for a model's reply. The grader is called again with that reply added to its `Case`."""

    model: str
    request: Request
    scope: tuple[Json, ...]
    """Goes into the call's key, so that equal requests, such as two votes, are separate calls."""
    may_redraw: bool = True
    """Whether it is bought again if its stored reply leads to no verdict."""


def model_to_ask(name: str, models: Mapping[str, Model], role: str) -> Model:
    """The model of the sweep that an `Ask` may go to. `role` is what it serves as, for messages."""
    if (model := models.get(name)) is None:
        raise InputError(f'model "{name}" is not one model of the sweep. {suggest(name, models)}')
    if model.agent:
        raise InputError(f'model "{name}" is an agent, and {role} must be a plain model. Name another.')
    return model


class Case(msgspec.Struct, frozen=True):
    """A trial to grade, with the replies to the grader's earlier `Ask`s about it."""

    trial: Trial
    replies: tuple[Reply, ...] = ()
    reply: Reply = Reply("")
    """The answer as it is stored. With the next two, it is for a built-in grader that needs more than a `Trial` has."""
    row: bytes = b""
    task: Rendered = Rendered((), None)
    opponent: "Case | None" = None
    """For a pairwise grader: the answer to compare it with, unless the opponent has none."""


class Opponent(msgspec.Struct, frozen=True):
    """Where a pairwise grader's other answers come from: a model of the sweep, or a template over the row."""

    name: str
    """As the sweep writes it."""
    template: Template | None = None
    """None for a model."""


Step: TypeAlias = Grade | Verdict | Ask | PluginFailure
"""What a grader returns for a case: its grade or a whole verdict, the call that it needs first, or how it failed."""


class NoOptions(Section):
    """The options of a grader that takes none."""


class Grader(ABC):
    """Scores trials.

    A grader keeps no state and never calls a model: it returns an `Ask`. So any worker can take any step of a grade.
    """

    options: type[Section] = NoOptions
    """The keys that this kind takes, besides those of every grader."""
    code: Code | None = None
    """The user's plug-in that it runs, if any."""
    asks: Mapping[str, int] = {}
    """The most calls that grading one trial can take, by model."""
    needs_model: bool = False
    """True for any judge, even one that was built without the sweep's models and so has no `asks`."""
    templates: Sequence[Template] = ()
    """Its templates over the row and `target`. Each is tried on every task before any call is made."""
    files: Sequence[File] = ()
    """The files in the sweep's folder that it needs besides `code`. They go into the bundle."""
    packages: Mapping[str, str] = {}
    """The distributions that must be installed where it grades, each with its exact version."""
    reads_files: bool = False
    """Whether it needs the task's files."""
    compares_text: bool = False
    """Whether it takes a target as text, so that an answer of 5 doesn't meet a target of 5.0."""
    opponent: Opponent | None = None
    """Set if it compares each answer with another."""
    range: tuple[float, float] = (0.0, 1.0)
    """Its lowest score and its highest."""
    takes_range: bool = False
    """Whether a sweep may give it another range."""
    gives_the_score: bool = False
    """Whether its mean, and not the pass rate, is the score of a benchmark that names none."""
    threshold: float | None = None
    """The score from which an answer passes, unless the sweep gives another. None is the best end of the range."""
    timeout: float = 60.0
    """The seconds that one answer may take, unless the sweep gives another."""

    @property
    def reads_task(self) -> bool:
        """Whether it needs the task's row and prompt. Most need only its targets."""
        return bool(self.code or self.templates or self.asks)

    @property
    @abstractmethod
    def identity(self) -> dict[str, Json]:
        """Everything that shapes its grades, besides the trial. It is part of each grade's key."""

    @abstractmethod
    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]:
        """Return one result for each case. `timeout` is the seconds that each may take."""

    def target_warning(self, target: str) -> str | None:
        """If no answer could match this target, say what it is, such as "not a number"."""
        return None

    def preflight(self) -> str | None:
        """If the grader can't work on this machine, say why."""
        return None

    def canonical(self, answer: str) -> str:
        """Return a form of the answer that is equal for answers which count as one in a majority vote."""
        if answer.isascii() and answer.isdecimal():
            return answer.lstrip("0") or "0"
        value = value_of(answer)
        return answer.strip() if value is None else str(value)


class Comparison(Grader):
    """A grader that passes an answer if it matches any of the trial's targets.

    It stops at the first target that scores above 0, so a grader that gives partial credit must not be built on it.
    """

    @abstractmethod
    def compare(self, answer: str, target: str) -> Grade:
        """Grade the answer against one target."""

    def targets(self, trial: Trial) -> Sequence[str]:
        return trial.targets

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]:
        return map_with_timeout(self._first_match, (case.trial for case in cases), timeout)

    def _first_match(self, trial: Trial) -> Grade:
        grade = FAILED
        for target in self.targets(trial):
            if (grade := self.compare(trial.extracted or "", target)).score:
                break
        return grade


class GraderContext(msgspec.Struct, frozen=True):
    """What a grader is built from: its own table, and the benchmark and sweep around it."""

    section: GraderSection
    place: str
    """Where the sweep defines the grader, for messages."""
    sweep: Sweep
    models: Mapping[str, Model] | None
    """None if the sweep's models are not loaded, as in a validation."""
    benchmark: BenchmarkSection

    @property
    def has_target(self) -> bool:
        return self.benchmark.target is not None

    def options(self, schema: type[S]) -> S:
        """Check and return the table's keys that belong to this kind of grader."""
        return validated(schema, self.section.model_extra or {}, also_known=GraderSection.model_fields)

    def common_option(self, key: str, default: float) -> float:
        """Return a key such as `timeout` if the sweep sets it, or else the default of this kind of grader."""
        return float(getattr(self.section, key)) if key in self.section.model_fields_set else default

    def require_target(self) -> None:
        if not self.has_target:
            raise InputError(
                f'{self.section.kind} compares with a target. Give the benchmark one: target = "{{{{ … }}}}".'
            )


class CaseOptions(Section):
    """The options of a grader that can ignore upper and lower case."""

    ignore_case: bool = False

    @model_validator(mode="before")
    @classmethod
    def _accept_case_sensitive(cls, table: dict[str, object]) -> dict[str, object]:
        """`case_sensitive = false` says the same as `ignore_case = true`."""
        if "case_sensitive" not in table:
            return table
        if "ignore_case" in table or not isinstance(table["case_sensitive"], bool):
            raise ValueError("give either ignore_case or case_sensitive, as true or false")
        rest = {key: value for key, value in table.items() if key != "case_sensitive"}
        return rest | {"ignore_case": not table["case_sensitive"]}


class TrialTemplate(Template):
    """A grader's template. It sees the row, `target` and `targets`, and with `sees_answer` also `extracted`."""

    def __init__(self, text: str, field: str, sees_answer: bool = False) -> None:
        super().__init__(text, field)
        self._extra_names = ("targets", "extracted") if sees_answer else ("targets",)
        self.uses_answer = "extracted" in self.columns
        self.columns = self.columns - set(self._extra_names)

    def __reduce__(self) -> tuple[type["TrialTemplate"], tuple[str, str, bool]]:  # type: ignore[override]
        return TrialTemplate, (self.text, self.field, "extracted" in self._extra_names)

    def render_trial(self, trial: Trial, answer: str = "") -> str:
        return self.render({**trial.task, "target": trial.target, **self._extra_values(list(trial.targets), answer)})

    def render_task(self, task: Located) -> str:
        """Render it with a sample answer, to find its faults before there is a real one."""
        given = self._extra_values([task.row.get("target")], _SAMPLE_ANSWER)
        return super().render_task(task._replace(row={**task.row, **given}))

    def check_columns(self, columns: Iterable[str], source: str) -> None:
        super().check_columns([*columns, *self._extra_names], source)

    def _extra_values(self, targets: Json, answer: str) -> dict[str, Json]:
        return dict(zip(self._extra_names, (targets, answer), strict=False))
