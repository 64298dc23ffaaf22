"""Computes a run's summary, in the types of `summary.py`.

It is counted from the checkpoint's index. Payloads are read only for metrics, and for the few replies that `copies.py`
samples. `owed plan` imports this file without calling it, so the functions import the measures only when they run.
"""

from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from owed_loaders.errors import count
from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.checkpoint.run import Run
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
from owed_runner.results.attempt_summary import summarise_attempt
from owed_runner.results.copies import copies_warning
from owed_runner.results.pairwise import pairwise_summaries, pairwise_warnings
from owed_runner.results.samples import estimate_at_stop, stopping_of, why_stopped
from owed_runner.results.spending import savings_of, spending_of
from owed_runner.results.statistics import Estimate
from owed_runner.results.summary import CellSummary, Counts, GroupSummary, SuiteSummary, Summary, Tokens
from owed_runner.sweep.schema import DOLLARS
from owed_runner.tasks.table import Groups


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
    if counts.truncated and not cell.benchmark.section.generates_text:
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
