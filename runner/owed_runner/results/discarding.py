"""Chooses the records that `owed discard` sets aside, or brings back.

The attempt, the time and the served model are properties of a record. Alone, they choose among all of the run's
records, also those that today's sweep doesn't use. The other filters choose among the sweep's trials.

A chosen answer takes along whatever would otherwise stand in for it: the replies that were continued or cut from it,
an earlier failure of the same trial, the calls that it was made of, and the tokens that were saved while in flight.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

import numpy as np

from owed_loaders.errors import InputError, count, listing, suggest
from owed_runner.checkpoint.discards import RecordId
from owed_runner.checkpoint.run import Run
from owed_runner.models.outcome import Payload, read_payload
from owed_runner.planning.options import Options
from owed_runner.planning.plan import CellState
from owed_runner.records import keys
from owed_runner.records.keys import Keys, Mask, Positions
from owed_runner.records.record import Status
from owed_runner.results.trials import Filter, contains_text, selected_masks, trial_rows

_CHUNK = 1024


@dataclass(frozen=True)
class Selection:
    """The filters of `owed discard`. An answer must meet every one that is set, and any one value of a list."""

    attempts: Sequence[int] = ()
    since: datetime | None = None
    until: datetime | None = None
    served_models: Sequence[str] = ()
    repeats: Sequence[int] = ()
    cells: Options = field(default_factory=Options)
    trials: Filter = field(default_factory=Filter)

    def __post_init__(self) -> None:
        if self.since and self.until and self.since >= self.until:
            raise InputError("--since is not before --until, so no time lies between them.")

    @property
    def names_trials(self) -> bool:
        return bool(self.repeats or self.cells.models or self.cells.benchmarks) or any(vars(self.trials).values())

    @property
    def is_empty(self) -> bool:
        return not (self.attempts or self.since or self.until or self.served_models or self.names_trials)

    @property
    def is_by_outcome(self) -> bool:
        own = self.trials
        by_grade = own.passed or own.wrong or own.unparsed or own.disagree
        return bool(by_grade or own.truncated or own.search or own.statuses)

    @property
    def window(self) -> tuple[float, float]:
        return self.since.timestamp() if self.since else -math.inf, self.until.timestamp() if self.until else math.inf


@dataclass(frozen=True)
class DiscardTargets:
    """The records and trials that a selection matches. The lists are those of `Discard`."""

    positions: Positions
    """The records' positions in the index that they were chosen from."""
    records: list[RecordId]
    trials: list[bytes]
    unfinished: list[bytes]
    warnings: list[str]


class DiscardSelector:
    """Applies one selection to a run's index."""

    def __init__(self, selection: Selection, run: Run, states: Sequence[CellState]) -> None:
        """`states` are those of the cells that the selection names, or of all."""
        self._selection, self._run, self._states, self._index = selection, run, states, run.checkpoint.index
        self._check()

    def choose(self, also_hidden: bool = False) -> DiscardTargets:
        """Find what the selection matches.

        With `also_hidden`, a trial's matching records are taken even if another record is the trial's answer.
        """
        index, names_trials = self._index, self._selection.names_trials
        chosen = np.zeros(len(index.status), np.bool_) if names_trials else self._answers | self._calls
        in_flight = self._partial_replies()
        trials, unfinished = list[bytes](), [] if names_trials else in_flight.tolist()
        masks = list(self._selected_trials())
        pairs = [_keys_of_trials(state, np.flatnonzero(mask)) for state, mask in zip(self._states, masks, strict=True)]
        found = index.find_all([wanted for _, wanted in pairs])
        call_keys = set[bytes]()
        for state, mask, (owners, wanted), (asked, records) in zip(self._states, masks, pairs, found, strict=True):
            is_hit = mask & (self._answers[state.answers] | self._answers[state.sources])
            if also_hidden:
                is_hit[owners[asked][self._answers[records]]] = True
            stands_in = self._answers[records] | ~index.has(Status.OK, records)
            chosen[records[is_hit[owners[asked]] & stands_in]] = True
            trials += state.cell.answer_keys()[is_hit].tolist()
            if names_trials:
                is_open = mask & ~(state.replied | state.failed_for_good)
                unfinished += wanted[(is_open | is_hit)[owners] & (keys.find(wanted, in_flight) >= 0)].tolist()
            if names_trials and self._calls.any():
                if state.cell.solver.calls_turn_by_turn:
                    unfinished += state.answer_keys[is_open].tolist()
                for trial in np.flatnonzero(is_hit | is_open).tolist():
                    call_keys.update(state.cell.solver.call_keys(*divmod(trial, state.cell.repeats)))
        chosen[:-1] |= self._calls[:-1] & (keys.find(index.key, keys.column(call_keys)) >= 0)
        positions = np.flatnonzero(self._with_descendants(chosen))
        trials += index.key[positions[index.is_answer[positions]]].tolist()
        ids = list(dict.fromkeys(index.discard_ids(positions)))
        return DiscardTargets(
            positions, ids, sorted(set(trials)), sorted(set(unfinished)), list(self._warnings(positions))
        )

    def _check(self) -> None:
        selection, numbers = self._selection, [entry.number for entry in self._run.attempts.entries]
        for number in selection.attempts:
            if number and number not in numbers:
                raise InputError(
                    f"--attempt {number}: {self._run.location} has no such attempt. `owed attempts` lists them."
                )
        most = max((state.cell.repeats for state in self._states), default=1)
        for repeat in selection.repeats:
            if not 0 <= repeat < most:
                raise InputError(f"--repeat {repeat}: repeats are numbered from 0, and the last is {most - 1}.")

    def _selected_trials(self) -> Iterator[Mask]:
        wanted, repeats = self._selection.trials, self._selection.repeats
        for state, mask in zip(self._states, selected_masks(self._states, wanted), strict=True):
            if repeats:
                mask &= np.isin(np.arange(len(state)) % state.cell.repeats, repeats)
            if wanted.search:
                mask[mask] = [
                    contains_text(row, wanted.search) for row in trial_rows(state, self._run.checkpoint, mask)
                ]
            yield mask

    @cached_property
    def _attempt_spans(self) -> dict[int, tuple[float, float]]:
        """When each attempt began and ended. One that was killed may have run until the next began."""
        spans, next_start = {}, math.inf
        for entry in self._run.attempts.entries:
            start = self._run.checkpoint.attempt_starts[entry.number]
            end = datetime.fromisoformat(entry.ended).timestamp() if entry.ended else next_start
            spans[entry.number], next_start = (start, end + 1), start  # The first release rounded both down.
        return spans

    @cached_property
    def _attempts_in_window(self) -> list[int]:
        since, until = self._selection.window
        return [number for number, (start, end) in self._attempt_spans.items() if start < until and end > since]

    @cached_property
    def _in_period(self) -> Mask:
        """The records of the selected attempts and times."""
        selection, index = self._selection, self._index
        found: Mask = index.status <= Status.TIMEOUT.code
        if selection.attempts:
            found &= np.isin(index.attempt, selection.attempts)
        if selection.since or selection.until:
            since, until = selection.window
            by_attempt = np.isin(index.attempt, self._attempts_in_window)
            found &= np.where(index.time == 0, by_attempt, (index.time >= since) & (index.time < until))
        return found

    @cached_property
    def _answers(self) -> Mask:
        """The answers that meet the filters for records. A reply cut from another is chosen with its parent."""
        index, wanted = self._index, self._selection.served_models
        found = self._in_period & index.is_answer & ~index.was_shortened(np.arange(len(index.status)))
        if wanted:
            served = {position: _served_model(payload) for position, payload in self._payloads(found)}
            known = dict.fromkeys(filter(None, served.values()))
            for name in wanted:
                if name not in known:
                    advice = suggest(name, known) if known else "None of them names its model."
                    raise InputError(f"--served-model {name}: none of these answers came from it. {advice}")
            found[:] = False
            found[[position for position, name in served.items() if name in wanted]] = True
        return self._with_descendants(found)

    @cached_property
    def _calls(self) -> Mask:
        """The calls that meet the filters for records, and are part of a trial.

        Those are told from a judge's calls by their stored duration, which a judge's calls lack.
        """
        found, wanted = np.zeros(len(self._index.status), np.bool_), self._selection.served_models
        for position, payload in self._payloads(self._in_period & self._index.is_call):
            found[position] = bool(payload.seconds) and (not wanted or _served_model(payload) in wanted)
        return found

    def _partial_replies(self) -> Keys:
        """The keys of the replies in flight that may hold tokens of the selected attempts, or of a later one."""
        selection = self._selection
        attempts = set(self._attempts_in_window).intersection(selection.attempts or self._attempt_spans)
        return keys.column(
            key
            for key, reply in self._run.checkpoint.partial_replies.replies.items()
            if reply.attempt >= min(attempts, default=math.inf)
            and (not selection.served_models or reply.served_model in selection.served_models)
        )

    def _with_descendants(self, records: Mask) -> Mask:
        index = self._index
        while index.has_parents:
            more = np.isin(index.parent, index.ids(np.flatnonzero(records & index.is_answer))) & ~records
            if not more.any():
                break
            records = records | more
        return records

    def _payloads(self, records: Mask) -> Iterator[tuple[int, Payload]]:
        positions = np.flatnonzero(records)
        positions = positions[np.argsort(self._index.segment[positions], kind="stable")]
        for start in range(0, len(positions), _CHUNK):
            chunk = positions[start : start + _CHUNK]
            for position, payload in zip(chunk.tolist(), self._run.checkpoint.payloads_at(chunk), strict=True):
                if payload:
                    yield position, read_payload(payload)

    def _warnings(self, positions: Positions) -> Iterator[str]:
        selection, index = self._selection, self._index
        since, until = selection.window
        is_untimed_copy = index.is_answer & (index.attempt == 0) & (index.time == 0)
        if (selection.since or selection.until) and is_untimed_copy.any():
            copies = count(int(is_untimed_copy.sum()), "answer")
            yield f"no time is stored for {copies} from reuse_from, so no period takes those. --attempt 0 does."
        untimed = np.unique(self._index.attempt[positions[self._index.time[positions] == 0]]).tolist()
        spans = {number: self._attempt_spans[number] for number in untimed if number in self._attempts_in_window}
        if partly := [str(number) for number, (start, end) in spans.items() if start < since or end > until]:
            yield (
                "the first release stored no time with an answer, so these attempts are taken whole, though they lie "
                f"only partly in that period: {listing(partly)}."
            )


def _keys_of_trials(state: CellState, trials: Positions) -> tuple[Positions, Keys]:
    """Every key that these trials may take an answer from, under any token limit, with the trial that each is of."""
    owners, found = [trials], [state.cell.answer_keys()[trials]]
    for group, selection in state.selections.items():
        among = np.isin(group.trials, trials)
        owners += [group.trials[among]] * len(selection.variants)
        found += [group.keys_under(each)[among] for each in selection.variants]
    return np.concatenate(owners), np.concatenate(found)


def _served_model(payload: Payload) -> str | None:
    return payload.reply.served_model if payload.reply else None
