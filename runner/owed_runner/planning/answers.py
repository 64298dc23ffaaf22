"""Finds the record that counts as each trial's answer.

That is usually the first under the trial's own key. But a record may be flawed, or hold for another context length, and
a reply may be stored under another token limit.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from owed_runner.checkpoint.checkpoint import Index
from owed_runner.checkpoint.run import Run
from owed_runner.models import context_length
from owed_runner.planning.cells import Cell
from owed_runner.planning.draws import CandidateRecords, ReplySelection, ReplySelector
from owed_runner.planning.limit_variants import RecordedIdentities, ReplyGroup
from owed_runner.records import keys
from owed_runner.records.keys import Keys, Mask, Positions
from owed_runner.records.record import Status
from owed_runner.solvers.base import SolverIdentity


class Answers(NamedTuple):
    """One cell's answers. The fields are those of `CellState`."""

    keys: Keys
    records: Positions
    set_aside: Positions
    selections: Mapping[ReplyGroup, ReplySelection] = {}


def find_answers(cells: Sequence[Cell], index: Index, run: Run | None) -> list[Answers]:
    """Without the index's `run`, only each trial's own key is looked up."""
    wanted, own = [cell.answer_keys() for cell in cells], []
    for cell, own_keys, first in zip(cells, wanted, index.find(wanted), strict=True):
        found = valid_records(cell, index, own_keys, first)
        # Most cells set nothing aside, and then the column takes no memory.
        set_aside = keys.filled(-1, len(first)) if found is first else np.where(found == first, -1, first)
        own.append(Answers(own_keys, found, set_aside))
    if run is None:
        return own
    selections = _select_replies(cells, own, run)
    return [_as_selected(cell, index, each, selections[cell]) for cell, each in zip(cells, own, strict=True)]


def valid_records(cell: Cell, index: Index, wanted: Keys, first: Positions) -> Positions:
    """Each key's first record that is valid for this cell, or -1. That is `first` itself if all of those are."""
    if not index.has_conditional:
        return first
    trials = np.flatnonzero(index.is_conditional[first])
    if not len(trials := trials[~_are_valid(cell, index, first[trials])]):
        return first
    rivals = index.rivals[keys.find(index.key[index.rivals], wanted[trials]) >= 0]
    rivals = rivals[_are_valid(cell, index, rivals)]
    found = first.copy()
    found[trials] = np.append(rivals, -1)[keys.find(wanted[trials], index.key[rivals])]
    return found


def _are_valid(cell: Cell, index: Index, records: Positions) -> Mask:
    """Which of these records hold for the cell's model as the sweep has it now."""
    if (model := cell.solver.model) is None or not len(records):
        return np.ones(len(records), np.bool_)
    limits, now = index.limit[records], model.context_length
    outdated = index.has(Status.OK, records) & context_length.has_changed(limits, now)
    outdated |= index.has(Status.FAILED, records) & context_length.may_have_grown(limits, now)
    for at in np.flatnonzero(index.is_flawed[records]):
        outdated[at] |= index.amendments[int(records[at])].unknown_ending not in model.section.accept_finish_reasons
    valid: Mask = ~outdated
    return valid


def _select_replies(
    cells: Sequence[Cell], own: Sequence[Answers], run: Run
) -> dict[Cell, dict[ReplyGroup, ReplySelection]]:
    """Select a reply for the trials that may have several, as under other token limits. Most plans have none."""
    index, recorded = run.checkpoint.index, RecordedIdentities(run)
    searched = []
    for cell, answers in zip(cells, own, strict=True):
        is_derived = index.has_parents and index.parent[answers.records].any()
        may_continue = index.has_conditional and index.has_tokens[answers.set_aside[answers.set_aside >= 0]].any()
        for group in cell.reply_groups:
            variants = recorded.variants_of(group) if group.is_limit_known else []
            if variants or is_derived or may_continue:
                searched.append((cell, group, [group.identity, *variants]))
    selections: dict[Cell, dict[ReplyGroup, ReplySelection]] = {cell: {} for cell in cells}
    found = _records_under([(group, identities) for _, group, identities in searched], index)
    for (cell, group, identities), rows in zip(searched, found, strict=True):
        is_valid, timeout = _are_valid(cell, index, rows.records), cell.benchmark.section.timeout or np.inf
        selections[cell][group] = ReplySelector(group, identities, rows, is_valid, timeout, run.checkpoint).select()
    return selections


def _records_under(
    searched: Sequence[tuple[ReplyGroup, Sequence[SolverIdentity]]], index: Index
) -> Iterator[CandidateRecords]:
    """The rows of each group. The cells of a matrix want the same keys, which are computed and found only once."""
    wanted: dict[tuple[bytes, bytes], Keys] = {}
    for group, identities in searched:
        for identity in identities:
            if (group.trials_digest, identity.key) not in wanted:
                wanted[group.trials_digest, identity.key] = group.keys_under(identity)
    found = dict(zip(wanted, index.find_all(list(wanted.values())), strict=True))
    for group, identities in searched:
        trials, records = zip(*(found[group.trials_digest, each.key] for each in identities), strict=True)
        of_rows = np.repeat(np.arange(len(identities)), list(map(len, trials)))
        yield CandidateRecords(of_rows, np.concatenate(trials), np.concatenate(records))


def _as_selected(cell: Cell, index: Index, own: Answers, selections: Mapping[ReplyGroup, ReplySelection]) -> Answers:
    """The cell's answers, with these selections in place of the records under its own keys."""
    if not selections:
        return own
    answer_keys, records = own.keys.copy(), own.records.copy()
    timeout_was_raised = index.limit[records] < (cell.benchmark.section.timeout or np.inf)
    is_owed = index.has(Status.INFRA_ERROR, records) | (index.has(Status.TIMEOUT, records) & timeout_was_raised)
    for group, selection in selections.items():
        trials, replied = group.trials, index.has(Status.OK, selection.answers)
        # A record that leaves its trial owed stays, so that the plan can say why.
        records[trials] = np.where((selection.answers < 0) & is_owed[trials], records[trials], selection.answers)
        answer_keys[trials[replied]] = index.key[selection.answers[replied]]
    return Answers(answer_keys, records, own.set_aside, selections)
