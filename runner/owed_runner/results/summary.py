"""The types of a run's summary, which `owed run --json` and `owed report --json` print. `summarising.py` fills them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from owed_runner.display.notebook import Tabular
from owed_runner.results.attempt_summary import AttemptSummary
from owed_runner.results.pairwise import PairwiseSummary
from owed_runner.results.samples import Stopping
from owed_runner.results.spending import Savings, Spending
from owed_runner.sweep.scale import SHARE, Scale
from owed_runner.sweep.schema import DOLLARS

if TYPE_CHECKING:
    from owed_runner.display.document import Block


@dataclass(frozen=True)
class Counts:
    """How many of a cell's trials had each kind of problem."""

    failed: int
    timeout: int
    truncated: int
    unparsed: int
    infra_error: int
    grader_error: int


@dataclass(frozen=True)
class Tokens:
    """The tokens of a cell's answers."""

    prompt: int
    completion: int


@dataclass(frozen=True)
class GroupSummary:
    """The score of the tasks that have one value in the benchmark's `group_by` column."""

    tasks: int
    scored: int
    passed: int
    score: float | None
    ci95: tuple[float, float] | None


@dataclass(frozen=True)
class LmEvalSummary:
    """What lm-eval itself reports for a cell."""

    version: str
    task_versions: dict[str, str]
    results: dict[str, dict[str, float | None]]
    """The figures of each of its tasks and groups, by name."""


@dataclass(frozen=True)
class CellSummary:
    """One model's scores on one benchmark."""

    model: str
    benchmark: str
    tasks: int
    trials: int
    scored: int
    passed: int
    score: float | None
    ci95: tuple[float, float] | None
    counts: Counts
    pass_at: dict[str, float | None]
    pass_all: dict[str, float | None]
    majority: float | None
    """With repeats: the share of tasks whose most frequent answer passes."""
    metrics: dict[str, float | None]
    tokens: Tokens
    owed: int
    """How many trials have no score yet."""
    graders: dict[str, float | None]
    """Each grader's mean score over the scored trials."""
    groups: dict[str, GroupSummary]
    micro: float | None
    """With `group_by`: the score over all trials, which is `score`."""
    macro: float | None
    """With `group_by`: the average over groups."""
    source_commit: str | None
    score_name: str | None = None
    """The grader or metric that `score`, `ci95` and the groups are of. None for the pass rate."""
    scale: Scale = SHARE
    standard_error: float | None = None
    grader_scales: dict[str, Scale] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    """Why the score is missing, or what it leaves out. The run's `warnings` repeat these."""
    lm_eval: LmEvalSummary | None = None
    discarded: int = 0
    """How many trials have had an answer discarded."""
    biased: bool = False
    """Whether answers were discarded for how they came out."""
    retired: bool = False
    """Whether its model is a family's checkpoint that is gone, or past `latest`, so that no more answers are owed."""
    stopped_early: str | None = None
    """Why `stop_when` has stopped it, if it has. Its scores are then those of a sample of its `tasks`."""
    stopping: Stopping | None = None
    """Set under `stop_when`, whether or not it has stopped."""
    read_by_fallback: int = 0
    """In how many replies `extract_fallback` found an answer."""
    grader_timeouts: int = 0
    """How many replies fail because they made a built-in grader or extractor run out of time twice."""
    pairwise: dict[str, PairwiseSummary] = field(default_factory=dict)
    """The wins, ties and losses under each pairwise judge."""

    @property
    def is_finished(self) -> bool:
        """Whether the cell has scored every trial, or has stopped early.

        `owed` can't tell that, since a retired checkpoint owes nothing even if it has trials without a score.
        """
        return self.scored == self.trials or bool(self.stopped_early)


@dataclass(frozen=True)
class SuiteSummary:
    """One model's average over a suite's benchmarks."""

    model: str
    suite: str
    score: float | None
    """None unless every member has a score."""
    ci95: tuple[float, float] | None
    complete: bool
    scale: Scale
    standard_error: float | None
    weights: dict[str, float]
    """Each member's share of the average."""
    missing: list[str]
    """The members that the model has no score on."""
    unfinished: list[str]
    """The members that have a score, and still owe trials."""
    biased: list[str] = field(default_factory=list)
    """The members in which answers were discarded for how they came out."""
    sampled: list[str] = field(default_factory=list)
    """The members that have stopped early."""


@dataclass(frozen=True)
class Summary(Tabular):
    """A run's scores, its latest attempt, and what it has cost."""

    run: str
    complete: bool
    attempt: AttemptSummary
    cells: list[CellSummary]
    usage: Spending
    """What all the run's attempts used together."""
    saved: Savings
    """What the latest attempt saved by resuming."""
    warnings: list[str] = field(default_factory=list, kw_only=True)
    """Reasons to doubt a score, each with what to do."""
    suites: list[SuiteSummary] = field(default_factory=list, kw_only=True)
    currency: str = field(default=DOLLARS, kw_only=True)
    as_of: int | None = field(default=None, kw_only=True)
    """The N of `RUN@N`."""

    @property
    def without_score(self) -> list[str]:
        """The cells that owe nothing and yet have no score, as when the metric that `score` names breaks."""
        return [
            f"{cell.model} × {cell.benchmark}"
            for cell in self.cells
            if cell.score is None and not cell.owed and (cell.scored or not cell.retired)
        ]

    def _rows(self) -> Iterable[object]:
        """The rows of `owed export --summary`, without `family` and `step`, which only the sweep knows."""
        from owed_runner.results.cell_rows import cell_row
        from owed_runner.results.export import cell_table

        return cell_table([cell_row(cell, None) for cell in self.cells], left_out=("family", "step")).flat_rows()

    def _blocks(self) -> Iterable["Block"]:
        from owed_runner.results.render import summary_blocks

        return summary_blocks(self)
