"""Saying why a cell owes what it owes. Nothing here changes what is done."""

from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np

from owed_loaders.errors import count
from owed_runner.models.context_length import UNSTATED
from owed_runner.planning import changes
from owed_runner.planning.changes import CellHistory, TaskChanges
from owed_runner.planning.document import CellPlan, Change, Outcomes, Stage, Stages
from owed_runner.planning.draws import ReplySelection
from owed_runner.planning.limit_variants import ReplyGroup, limit_of
from owed_runner.planning.options import as_flags
from owed_runner.planning.plan import CellWork
from owed_runner.records.record import Status


class CellChanges(msgspec.Struct, frozen=True):
    """What changed since the cell's last attempt."""

    stages: Stages
    reasons: list[str]
    tasks: TaskChanges | None = None


def changes_since_last_attempt(work: CellWork, history: CellHistory) -> CellChanges:
    last, now = history.last, work.cell.entry
    if last is None:
        return CellChanges(Stages("new", "new", "new", "new", "new"), [])
    tasks = changes.task_changes(last, history.tasks, now, work.cell.benchmark.tasks.digests) if history.tasks else None
    infer = changes.recipe_changes(last, now)
    data = tasks.reasons if tasks else ["the tasks changed"]
    if not data and not infer and last.tasks != now.tasks:
        data = ["the id column changed"]
    extract, grade = changes.extractor_changes(last, now), changes.grader_changes(last, now)
    report = changes.report_changes(last, now)
    stages = [data, infer, extract, grade, report]
    marks: list[Change] = ["changed" if reasons else "same" for reasons in stages]
    return CellChanges(Stages(*marks), [reason for reasons in stages for reason in reasons], tasks)


def explain(work: CellWork, history: CellHistory, changed: CellChanges, refused: str | None) -> CellPlan:
    """A cell's part of the plan: what happens to its trials, and why."""
    outcomes = _outcomes(work, changed)
    stored = history.holds_answers or bool(work.state.was_tried.any())
    to_judge = work.to_judge.total()
    moved = changes.url_changes(history.last, work.cell.entry) if history.last else []
    in_checkpoint = _checkpoint_reasons(work, history, changed)
    return CellPlan(
        model=work.cell.model_name,
        benchmark=work.cell.benchmark.name,
        trials=len(work.state),
        start="reuse" if not work.to_grade else "resume" if stored else "fresh",
        rerun_from=_earliest_stage(outcomes, changed.stages),
        stages=changed.stages,
        outcomes=outcomes,
        to_infer=work.to_infer,
        to_grade=work.to_grade,
        to_judge=to_judge,
        needs_inference=bool(work.to_infer or to_judge),
        reasons=[*changed.reasons, *in_checkpoint, *_token_limit_reasons(work, changed), *moved],
        refused=refused,
        kept_tokens=work.kept_tokens,
        least_to_infer=work.to_infer_range[0],
        estimated_to_infer=work.to_infer_range[1],
    )


def _outcomes(work: CellWork, changed: CellChanges) -> Outcomes:
    state, dropped = work.state, changed.tasks.dropped_trials if changed.tasks else 0
    extractor, metrics = changed.stages.extract == "changed", changed.stages.report == "changed"
    done = int(np.count_nonzero(state.scored | state.is_owed)) - work.to_grade
    kept, rereported = (0, done) if metrics else (done, 0)
    if not work.to_grade:
        return Outcomes(kept, 0, 0, 0, 0, 0, rereported, dropped)
    generated = work.unanswered & ~work.cut
    continued = generated & (work.starts.lengths > 0)
    unanswered = generated & ~continued
    retried = unanswered & state.was_tried
    restarted = np.zeros_like(unanswered)
    if changed.tasks:
        restarted = unanswered & ~retried & np.repeat(changed.tasks.asked_anew, work.cell.repeats)[: len(state)]
    owed, again = int(unanswered.sum()), work.to_grade - int(generated.sum())
    return Outcomes(
        kept=kept,
        new=owed - int(retried.sum()) - int(restarted.sum()),
        restarted=int(restarted.sum()),
        retried=int(retried.sum()),
        reextracted=again if extractor else 0,
        regraded=0 if extractor else again,
        rereported=rereported,
        dropped=dropped,
        continued=int(continued.sum()),
    )


def _earliest_stage(outcomes: Outcomes, stages: Stages) -> Stage | None:
    if outcomes.new or outcomes.restarted or outcomes.retried or outcomes.continued:
        return "infer"
    if outcomes.reextracted:
        return "extract"
    if outcomes.regraded:
        return "grade"
    return "report" if stages.report == "changed" else None


def _checkpoint_reasons(work: CellWork, history: CellHistory, changed: CellChanges) -> list[str]:
    """The reasons for owed work that come from stored records, and not from an edit to the sweep."""
    state, index = work.state, work.state.index
    if not work.to_grade and np.count_nonzero(state.replied & ~index.is_reused[state.answers]) == len(state):
        return list(_opponent_reasons(work))
    found = [
        (work.unanswered & index.has(Status.INFRA_ERROR, state.answers), "{} last ended in an infra error"),
        (work.unanswered & state.failed_for_good, "{} failed or timed out, and --retry-failed is given"),
        (index.has(Status.TIMEOUT, state.answers) & ~state.failed_for_good, "{} timed out, and timeout was raised"),
        (index.has(Status.GRADER_ERROR, state.grades).any(axis=0), "a grader broke on {}"),
        (work.unanswered & index.discards.touched(state.answer_keys), "the answers of {} were discarded"),
        (index.is_reused[state.answers], "reuse_from gives the answers of {}"),
        (work.needs_call & ~work.buy, "an earlier cell buys the answers of {}"),
    ]
    reasons = [sentence.format(count(int(mask.sum()), "trial")) for mask, sentence in found if mask.any()]
    reasons += [f"{count(trials, 'trial')} {why}" for why, trials in Counter(_reread_or_set_aside(work)).items()]
    reasons += _opponent_reasons(work)
    if not reasons and work.to_judge and (index.is_flawed & ~index.is_answer & ~index.is_call).any():
        reasons.append("an earlier release took a judge's reply for a vote though it was broken off, or held reasoning")
    if work.to_grade and changed.stages.data != "new" and not changed.reasons and not reasons:
        if state.sample:
            return ["the stored grades don't yet answer the question of stop_when"]
        if history.last and history.last.has_stop_when and not work.cell.entry.has_stop_when:
            return ["stop_when was removed, so every task is owed"]
        return [f"earlier attempts left {count(work.to_grade, 'trial')} unfinished"]
    return reasons


def _opponent_reasons(work: CellWork) -> Iterator[str]:
    """Which pairwise grades follow from another model's new answers, and which this plan must leave owed."""
    state, rows = work.state, {each.cell.model_name: row for row, each in work.state.opponents.items()}
    for name, row in rows.items():
        if anew := int((state.replied & work.awaited[row]).sum()):
            yield f"the stored answers of {count(anew, 'trial')} will be compared with new ones of {name}"
        is_missing = ~(state.opponents[row].settled | work.awaited[row])
        if left := int(((state.replied | work.unanswered) & is_missing).sum()):
            (flag,) = as_flags({"model": name})
            yield f"{count(left, 'trial')} will stay owed until {name} has answered too: add {flag}"


def _token_limit_reasons(work: CellWork, changed: CellChanges) -> Iterator[str]:
    """What becomes of the replies that were bought under other token limits."""
    state = work.state
    if not state.selections and not work.waiting.parts:
        return
    kept = state.from_other_limits & ~work.unanswered & (changed.stages.infer != "same")
    found = [
        (kept & state.replied, "the replies of {} are kept, since this token limit would not have changed them"),
        (kept & state.failed_for_good, "{} failed or timed out with no more tokens allowed, and that stands"),
        (work.cut, "the stored replies of {} are cut to this token limit, with no model"),
        (work.waiting.trials, "a cell with a higher token limit buys the replies of {}"),
    ]
    yield from (sentence.format(count(int(mask.sum()), "trial")) for mask, sentence in found if mask.any())
    afresh, reasons = work.needs_call & (work.starts.lengths == 0) & ~state.failed_for_good, Counter[str]()
    for group, selection in state.selections.items():
        trials = group.trials[selection.was_drawn]
        reasons[_why_bought_afresh(group, selection)] += int(afresh[trials[trials < len(state)]].sum())
    yield from (f"the replies of {count(trials, 'trial')} {why}" for why, trials in reasons.items() if trials)


def _why_bought_afresh(group: ReplyGroup, selection: ReplySelection) -> str:
    is_raised = any((limit_of(each) or 0) < group.limit for each in selection.variants)
    why = group.why_not_continued if is_raised else group.why_no_tokens
    if group.is_greedy:
        return f"are bought from the start, since {why or 'the stored ones have no token ids'}"
    why = why or "some of the stored ones have no token ids, or timed out"
    return f"are all drawn anew, since {why}, and keeping only those that ended in time would favour short answers"


def _reread_or_set_aside(work: CellWork) -> Iterator[str]:
    """The reason for each trial that is owed because its record is now set aside, or read differently."""
    state, index = work.state, work.state.index
    for record in state.set_aside[work.unanswered & (state.answers < 0) & (state.set_aside >= 0)].tolist():
        if index.is_flawed[record]:
            yield f"of an earlier release {index.amendments[record].flaw}"
        elif index.limit[record] < UNSTATED:
            yield "would now be cut, since the context has become shorter"
        else:
            length = "" if index.limit[record] == UNSTATED else f" of {index.limit[record]:,.0f} tokens"
            yield f"ran into the context{length}, and its length has changed"
    for record in state.answers[state.replied & ~state.graded].tolist() if index.amendments else ():
        if record in index.amendments and index.amendments[record].digest:
            yield "of an earlier release left reasoning or control tokens in the text, or a truncation unnoticed"
