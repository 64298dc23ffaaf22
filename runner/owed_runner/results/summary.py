"""A run's summary, which `owed run --json` and `owed report --json` print.

It is counted from the checkpoint's index. Payloads are read only for metrics, and for the few replies that `copies.py`
samples. A plan imports this file for its types, so the functions import the measures only when they are called.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from owed_loaders.errors import count
from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.checkpoint.run import Run
from owed_runner.display.notebook import Tabular
from owed_runner.grading.checks import main_check
from owed_runner.grading.verdict import NO_VOTE, UNKNOWN_VOTE
from owed_runner.planning.cells import Cell
from owed_runner.planning.past import upgrade_warnings
from owed_runner.planning.plan import CellState
from owed_runner.planning.suites import Suite
from owed_runner.planning.trial_scores import grader_mean
from owed_runner.plugins.isolation import Processes
from owed_runner.records import keys
from owed_runner.records.keys import Positions
from owed_runner.records.record import Status
from owed_runner.results import statistics
from owed_runner.results.attempt_summary import AttemptSummary, summarise_attempt
from owed_runner.results.copies import copies_warning
from owed_runner.results.pairwise import PairwiseSummary, pairwise_summaries, pairwise_warnings
from owed_runner.results.samples import Stopping, estimate_at_stop, stopping_of, why_stopped
from owed_runner.results.spending import Savings, Spending, savings_of, spending_of
from owed_runner.results.statistics import Estimate
from owed_runner.sweep.scale import SHARE, Scale
from owed_runner.sweep.schema import DOLLARS
from owed_runner.tasks.table import Groups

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
        """A retired checkpoint owes nothing even if it has trials without a score, so `owed` doesn't tell."""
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
        """Those of `owed export --summary`, but for the two columns that only the sweep knows."""
        from owed_runner.results.cell_rows import cell_row
        from owed_runner.results.export import cell_table

        return cell_table([cell_row(cell, None) for cell in self.cells], left_out=("family", "step")).flat_rows()

    def _blocks(self) -> Iterable["Block"]:
        from owed_runner.results.render import summary_blocks

        return summary_blocks(self)


def selection_summary(
    run: Run,
    states: Sequence[CellState],
    selected: Collection[Cell],
    entry: AttemptEntry | None,
    summarise: Callable[[CellState], CellSummary],
) -> Summary:
    """The summary of the selected cells among all `states`. Their suites also count the members that were left out."""
    suites = {(cell.model_name, suite) for cell in selected for suite in cell.benchmark.suites}
    cells, unselected = list[CellSummary](), list[CellSummary]()
    for state in states:
        if state.cell in selected:
            cells.append(summarise(state))
        elif any((state.cell.model_name, suite) in suites for suite in state.cell.benchmark.suites):
            unselected.append(summarise(state))
    return summary_of(run, states, cells, entry, unselected)


def summary_of(
    run: Run,
    states: Sequence[CellState],
    cells: Sequence[CellSummary],
    entry: AttemptEntry | None,
    unselected: Sequence[CellSummary] = (),
) -> Summary:
    """Put the cells' summaries together with the run's spending. `entry` is the latest attempt, if there is one.

    The `unselected` cells count only towards the suites of the others.
    """
    from owed_runner.results.measures.headline import unset_score_warning

    used = spending_of(each for attempt in run.attempts.entries for each in attempt.usage.values())
    complete, saved = not any(cell.owed for cell in cells), savings_of(entry, run.attempts.entries, states)
    by_name = {(each.cell.model_name, each.cell.benchmark.name): each for each in states}
    shown = [by_name[cell.model, cell.benchmark].first(cell.tasks) for cell in cells]
    warnings = [f"{cell.model} × {cell.benchmark}: {warning}" for cell in cells for warning in cell.warnings]
    warnings += [warning for state in shown if (warning := copies_warning(state, run.checkpoint))]
    warnings += dict.fromkeys(warning for state in shown if (warning := unset_score_warning(state)))
    warnings += upgrade_warnings((state.cell for state in shown), run)
    attempt, suites = summarise_attempt(entry, states), list(_suite_summaries(shown, [*cells, *unselected]))
    currency = states[0].cell.benchmark.source.sweep.section.currency if states else DOLLARS
    return Summary(
        run.location,
        complete,
        attempt,
        list(cells),
        used,
        saved,
        warnings=warnings,
        suites=suites,
        currency=currency,
        as_of=run.as_of,
    )


def summarise_cell(state: CellState, checkpoint: Checkpoint, processes: Processes | None) -> CellSummary:
    """Count a cell's scores. The user's metrics run in `processes`. Without them, every metric is None."""
    from owed_runner.results.measures.base import CellData, NoScore
    from owed_runner.results.measures.headline import headline_of, metric_values, other_measures
    from owed_runner.results.measures.lm_eval import lm_eval_summary

    cell, index, data = state.cell, state.index, CellData(state, checkpoint, processes)
    scored, passed = (mask.reshape(-1, cell.repeats).sum(axis=1) for mask in (state.scored, state.passed))
    total, total_passed = int(scored.sum()), int(passed.sum())
    measure, tasks_of = headline_of(data), _tasks_by_group(cell.benchmark.tasks.groups, len(scored))
    warnings = []
    try:
        whole, *of_groups = measure.estimates(data, list(tasks_of.values()))
    except NoScore as error:
        whole, of_groups = Estimate(), [Estimate()] * len(tasks_of)
        warnings.append(f"{error}.")
    whole = estimate_at_stop(state, whole)
    warnings += dict.fromkeys(warning for each in (measure, *other_measures(data)) for warning in each.warnings(data))
    groups = {
        name: GroupSummary(len(tasks), int(scored[tasks].sum()), int(passed[tasks].sum()), found.value, found.ci95)
        for (name, tasks), found in zip(tasks_of.items(), of_groups, strict=True)
    }
    counts = Counts(
        failed=int(index.has(Status.FAILED, state.answers).sum()),
        timeout=int(state.timed_out.sum()),
        truncated=int(index.truncated[state.answers].sum()),
        unparsed=int(index.unparsed[state.grades].any(axis=0).sum()),
        infra_error=int(index.has(Status.INFRA_ERROR, state.answers).sum()),
        grader_error=int(index.has(Status.GRADER_ERROR, state.grades).any(axis=0).sum()),
    )
    if cell.benchmark.section.likelihood and counts.truncated:
        cut = count(counts.truncated, "trial")
        warnings.append(f"the context of {cut} was cut from the left to fit, which counts as truncated.")
    if grader_timeouts := int(state.grader_timed_out.any(axis=0).sum()):
        warnings.append(
            f"grading timed out twice on {count(grader_timeouts, 'trial')}, which counts as failing. "
            "To grade those again, raise the grader's timeout."
        )
    warnings += pairwise_warnings(state)
    owed, bias = int(state.is_owed.sum()), bias_warning(state)
    if cell.is_retired and not state.has_stopped_early and (never_run := len(state) - total - owed):
        warnings.append(f"its family no longer runs it, and its score leaves out {count(never_run, 'trial')}.")
    return CellSummary(
        model=cell.model_name,
        benchmark=cell.benchmark.name,
        tasks=len(scored),
        trials=len(state),
        scored=total,
        passed=total_passed,
        score=whole.value,
        ci95=whole.ci95,
        counts=counts,
        pass_at=statistics.pass_at(scored, passed, cell.repeats),
        pass_all=statistics.pass_all(scored, passed, cell.repeats),
        majority=_majority(state),
        metrics=metric_values(data),
        tokens=Tokens(*(int(column[state.answers].sum()) for column in (index.prompt_tokens, index.completion_tokens))),
        owed=owed,
        graders={check.name: grader_mean(state, at) for at, check in enumerate(cell.benchmark.checks)},
        groups=groups,
        micro=whole.value if groups else None,
        macro=_macro_average(groups),
        source_commit=cell.benchmark.tasks.commit,
        score_name=measure.name,
        scale=measure.scale,
        standard_error=whole.error,
        grader_scales={check.name: check.scale for check in cell.benchmark.checks},
        warnings=[*warnings, bias] if bias else warnings,
        lm_eval=lm_eval_summary(data),
        discarded=int(index.discards.touched(state.answer_keys).sum()),
        biased=bool(bias),
        retired=cell.is_retired,
        stopped_early=why_stopped(state),
        stopping=stopping_of(state),
        read_by_fallback=int(index.used_fallback[state.grades].any(axis=0).sum()),
        grader_timeouts=grader_timeouts,
        pairwise=pairwise_summaries(state),
    )


def bias_warning(state: CellState) -> str | None:
    """What a reader must know if answers of the cell, or of an opponent, were discarded for how they came out."""
    is_biased = [state.index.is_biased(each.answer_keys, each.answers) for each in (state, *state.opponents.values())]
    if not (trials := int(np.logical_or.reduce(is_biased).sum())):
        return None
    return (
        f"the answers of {count(trials, 'trial')} were discarded for how they came out, which biases the score. "
        "`owed attempts` lists the discards."
    )


def _suite_summaries(shown: Sequence[CellState], cells: Sequence[CellSummary]) -> Iterator[SuiteSummary]:
    """Each model's suites, of those that one of its `shown` cells is a member of."""
    from owed_runner.results.suites import suites_of

    by_name = {(cell.model, cell.benchmark): cell for cell in cells}
    wanted = {(state.cell.model_name, suite) for state in shown for suite in state.cell.benchmark.suites}
    suites = suites_of({state.cell.benchmark for state in shown})
    for model in dict.fromkeys(state.cell.model_name for state in shown):
        for suite in (suite for suite in suites if (model, suite) in wanted):
            members = {name: by_name[model, name] for name in suite.terms if (model, name) in by_name}
            yield _suite_summary(model, suite, members)


def _suite_summary(model: str, suite: Suite, members: dict[str, CellSummary]) -> SuiteSummary:
    from owed_runner.results.suites import suite_estimate

    estimates = {name: Estimate(cell.score, cell.ci95, cell.standard_error) for name, cell in members.items()}
    found = suite_estimate(suite, estimates, {name: min(cell.tasks, cell.scored) for name, cell in members.items()})
    missing = [name for name in suite.terms if name not in members or members[name].score is None]
    unfinished = [name for name, cell in members.items() if not cell.is_finished and name not in missing]
    return SuiteSummary(
        model=model,
        suite=suite.name,
        score=found.value,
        ci95=found.ci95,
        complete=not missing and not unfinished,
        scale=suite.scale,
        standard_error=found.error,
        weights=suite.section.shares,
        missing=missing,
        unfinished=unfinished,
        biased=[name for name, cell in members.items() if cell.biased],
        sampled=[name for name, cell in members.items() if cell.stopped_early],
    )


def _majority(state: CellState) -> float | None:
    """The majority-vote score, over the tasks that have all their repeats scored.

    A grade's digest is that of its extracted answer in canonical form, so equal answers cast the same vote.
    """
    if (repeats := state.cell.repeats) == 1:
        return None
    votes = state.index.digest[state.grades[main_check(state.cell.benchmark.checks)]]
    if (state.graded & (votes == np.void(UNKNOWN_VOTE))).any():
        return None  # An earlier release graded some trial, and recorded no vote.
    answers = np.where(state.graded & (votes != np.void(NO_VOTE)), keys.find(votes, votes), -1)
    fully_scored = state.scored.reshape(-1, repeats).all(axis=1)
    return statistics.majority(
        answers.reshape(-1, repeats)[fully_scored], state.passed.reshape(-1, repeats)[fully_scored]
    )


def _tasks_by_group(groups: Groups | None, tasks: int) -> dict[str, Positions]:
    """The positions of each group's tasks, among the first `tasks`, which under `--limit` are not all."""
    if groups is None:
        return {}
    numbers = groups.of_task[:tasks]
    order = np.argsort(numbers, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
    return dict(sorted(((groups.names[numbers[own[0]]], own) for own in members), key=lambda group: group[0]))


def _macro_average(groups: dict[str, GroupSummary]) -> float | None:
    """The mean of the groups' scores, whatever their sizes. A group with nothing scored is left out."""
    scores = [group.score for group in groups.values() if group.score is not None]
    return sum(scores) / len(scores) if scores else None
