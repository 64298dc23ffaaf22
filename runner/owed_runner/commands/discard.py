"""`owed discard`: sets answers aside so that they are owed again, or brings them back."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from owed_loaders.errors import InputError, count, listing
from owed_runner.checkpoint.discards import Discard, Discards, now
from owed_runner.checkpoint.run import Run
from owed_runner.commands.reading import RunResults, open_results
from owed_runner.display.document import Block, Table, as_text, one_line
from owed_runner.lifecycle.attempt import leased
from owed_runner.lifecycle.opening import Target, opened
from owed_runner.lifecycle.recording import SUMMARY, as_json_file, put_file
from owed_runner.planning.past import until_regraded
from owed_runner.planning.plan import CellState, plan, states_in
from owed_runner.plugins.isolation import Processes
from owed_runner.records.keys import Mask
from owed_runner.results.discarding import DiscardSelector, DiscardTargets, Selection
from owed_runner.results.summarising import summarise_cell, summary_of
from owed_runner.running.stop import Stop


@dataclass(frozen=True)
class Request:
    """What `owed discard` is asked to do. `flags` is the selection as it was written."""

    selection: Selection
    flags: list[str]
    reason: str | None
    undo: bool
    yes: bool


@dataclass(frozen=True)
class DiscardedCell:
    """How many of a cell's answers are set aside, or brought back."""

    model: str
    benchmark: str
    answers: int


@dataclass(frozen=True)
class Discarded:
    """What `owed discard --json` prints."""

    run: str
    undo: bool
    applied: bool
    """False without `--yes`, and if nothing matched."""
    answers: int
    """These include any that today's sweep doesn't use."""
    calls: int
    """The stored calls of agents, or of other trials that take several."""
    unfinished: int
    """The trials without an answer whose work so far is set aside, or brought back."""
    cells: list[DiscardedCell]
    to_infer: int
    """How many answers the whole sweep owes afterwards."""
    by_outcome: bool
    reason: str | None
    warnings: list[str]

    def __str__(self) -> str:
        what = count(self.answers, "answer")
        what += f", {count(self.calls, 'stored call')}" * bool(self.calls)
        what += f", and the work so far on {count(self.unfinished, 'unfinished trial')}" * bool(self.unfinished)
        owes = count(self.to_infer, "answer")
        if not (self.answers or self.calls or self.unfinished):
            closing = f"No {'discarded ' * self.undo}answer matches, so nothing changes."
        elif not self.applied:
            verb = "bring back" if self.undo else "discard"
            closing = f"This would {verb} {what}, and the sweep would then owe {owes}. To do it, add --yes."
        elif self.undo:
            closing = f"Brought back {what}. The sweep now owes {owes}."
        else:
            closing = f"Discarded {what}. The sweep now owes {owes}. Nothing was deleted, and --undo brings them back."
        rows = [[cell.model, cell.benchmark, f"{cell.answers:,}"] for cell in self.cells]
        blocks: list[Block] = [Table([["model", "benchmark", "answers"], *rows], {"answers"})] if rows else []
        return as_text([*blocks, "\n".join([*(f"warning: {one_line(each)}" for each in self.warnings), closing])])


def discard(target: Target, request: Request) -> Discarded:
    """Work out what the request would discard or restore. With `yes`, also store that, under the run's lease."""
    if (earlier := target.with_attempt()).as_of is not None:
        raise InputError(f"a run's past can't be changed. Give {earlier.name}, with --attempt {earlier.as_of}.")
    if re.search("[\ud800-\udfff]", "".join([request.reason or "", *request.flags])):
        raise InputError("--reason, or another flag, holds bytes that are not UTF-8. Type it again.")
    if request.selection.is_empty and not request.undo:
        raise InputError("say which answers to discard, as with --attempt N, --since TIME or --model NAME.")
    with open_results(target) as results, contextlib.ExitStack() as lease:
        run = results.run
        if not run.exists:
            raise InputError(f"{run.location} is not a run yet, so it has no answers. `owed run SWEEP` makes it.")
        if request.yes:
            lease.enter_context(leased(run, Stop(), wait_seconds=0))
            run.refresh()
        entry, result = _decide(results, request)
        if not request.yes or not (entry.records or entry.unfinished):
            return result
        run.save_discard(entry)
        _save_summary(run)
        return dataclasses.replace(result, applied=True)


def _decide(results: RunResults, request: Request) -> tuple[Discard, Discarded]:
    """Try the request on the run in memory, which is left as it was."""
    run, selection, stored = results.run, request.selection, results.run.checkpoint.discards
    if request.undo:
        run.checkpoint.set_discards(Discards())
    before = [state.whole for state in states_in(run, results.resolved.cells)]
    named = dataclasses.replace(results, states=before).selected(selection.cells)
    chosen = DiscardSelector(selection, run, named).choose(also_hidden=request.undo)
    if request.undo:
        chosen = _among_discarded(chosen, stored, run, selection)
    index = run.checkpoint.index
    is_chosen = np.zeros(len(index.status), np.bool_)
    is_chosen[chosen.positions] = True
    entry = Discard(
        number=stored.next_number,
        time=now(),
        after=max((each.number for each in run.attempts.entries), default=0),
        undo=request.undo,
        reason=request.reason,
        flags=request.flags,
        by_outcome=selection.is_by_outcome,
        answers=len(np.unique(index.key[(is_chosen & index.is_answer)[:-1]])),
        records=chosen.records,
        trials=chosen.trials,
        unfinished=chosen.unfinished,
    )
    cells = [
        DiscardedCell(state.cell.model_name, state.cell.benchmark.name, answers)
        for state in before
        if (answers := int((is_chosen[state.answers] | is_chosen[state.sources]).sum()))
    ]
    run.checkpoint.set_discards(Discards([*stored.entries, entry]))
    to_infer = sum(each.to_infer for each in plan(states_in(run, results.resolved.cells)).cells)
    run.checkpoint.set_discards(stored)
    warnings = [*chosen.warnings, *_warnings(entry, [each for each in before if is_chosen[each.answers].any()])]
    warnings += [] if request.undo else _may_have_replayed(named, is_chosen)
    counts = entry.answers, int((is_chosen & index.is_call).sum()), len(entry.unfinished)
    return entry, Discarded(
        run.location, entry.undo, False, *counts, cells, to_infer, entry.by_outcome, entry.reason, warnings
    )


def _among_discarded(chosen: DiscardTargets, stored: Discards, run: Run, selection: Selection) -> DiscardTargets:
    """The part of what was chosen that is set aside now."""
    everything = selection.is_empty
    records = list(stored.records) if everything else [each for each in chosen.records if each in stored.records]
    if selection.is_by_outcome and not all(stored.records[each].by_outcome for each in records):
        raise InputError(
            "bringing answers back for how they came out would bias the score. Undo by the filters that they were "
            "discarded by, which `owed attempts` lists, or give --undo alone."
        )
    ids, wanted = run.checkpoint.index.discard_ids(chosen.positions), set(records)
    positions = chosen.positions[np.array([each in wanted for each in ids], np.bool_)]
    trials, unfinished = (
        every if everything else sorted(set(every).intersection(own))
        for every, own in ((stored.trials, chosen.trials), (stored.unfinished, [*chosen.unfinished, *chosen.trials]))
    )
    return DiscardTargets(positions, records, trials, unfinished, chosen.warnings)


def _warnings(entry: Discard, states: Sequence[CellState]) -> Iterator[str]:
    if entry.undo or not entry.answers:
        return
    if entry.by_outcome:
        yield (
            "these answers are chosen by how they came out. Drawing only them again biases the score, and reports "
            "will mark their cells. To avoid that, choose by --attempt, by time or by --served-model."
        )
    if retired := dict.fromkeys(each.cell.model_name for each in states if each.cell.is_retired):
        yield f"the family no longer runs {listing(retired, 5)}, so those answers will not be bought again."


def _may_have_replayed(states: Sequence[CellState], is_chosen: Mask) -> Iterator[str]:
    """Warn if trials that are kept finished in a later attempt than the chosen calls, and so may have replayed them."""
    later = set[int]()
    for state in (each for each in states if each.cell.solver.calls_turn_by_turn):
        index = state.index
        if len(of_calls := index.attempt[is_chosen & index.is_call]):
            attempts = index.attempt[state.answers[state.replied & ~is_chosen[state.answers]]]
            later.update(attempts[attempts > of_calls.min()].tolist())
    if later:
        yield (
            "an agent's trial or a conversation that was interrupted replays its stored calls, so the answers of a "
            f"later attempt may be made of these. If so, discard them too, with --attempt {min(later)}."
        )


def _save_summary(run: Run) -> None:
    """Bring summary.json up to date, for the programs that read it."""
    if not run.attempts.entries:
        return
    with opened(Target(run.location, resume=True)) as (resolved, reread), Processes() as processes:
        states = states_in(reread, until_regraded(resolved, reread).cells)
        cells = [summarise_cell(each, reread.checkpoint, processes) for each in states]
        summary = summary_of(reread, states, cells, reread.attempts.entries[0])
    put_file(run.store, SUMMARY, as_json_file(summary))
