"""Judging the records of an earlier release by today's rules.

That release stored as final some outcomes that were the infrastructure's fault, and left some reasoning in the text.
An audit reads what such attempts stored, and gives an `Amendment` wherever the record itself shows one of those faults.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from owed_runner.checkpoint.amendments import Amendment, reread
from owed_runner.checkpoint.attempts import AttemptEntry, CellEntry
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.checkpoint.task_lists import TaskLists
from owed_runner.models import context_length, finish_reasons
from owed_runner.models.client.openai import errors
from owed_runner.models.failures import CallError, ContextOverflow, Fault, is_many, is_nearly_all
from owed_runner.models.outcome import Outcome, Payload, read_payload
from owed_runner.models.serving import Serving
from owed_runner.records import keys
from owed_runner.records.keys import Positions
from owed_runner.records.record import Status

_CHUNK = 1024
_END_OF_VOTE, _MOST_VOTES_SEARCHED = 12, 200
_HTTP_ERROR = re.compile(r"HTTP (\d{3}):? ?(.*)", re.DOTALL)
_FIELD_NOT_SENT_BACK = re.compile(r"reasoning_content|thought_signature")
_ANY_SERVER = Serving("", 1, 0, 0)


class Audit:
    """One audit of some attempts' records."""

    def __init__(self, checkpoint: Checkpoint, entries: Sequence[AttemptEntry], task_lists: TaskLists) -> None:
        self._checkpoint, self._index, self._entries, self._task_lists = (
            checkpoint,
            checkpoint.index,
            entries,
            task_lists,
        )
        self._found: dict[int, Amendment] = {}
        """By position in the index. The lists below hold positions too."""
        self._failed_calls: list[int] = []
        """The answers that count against the model because a call failed."""
        self._cut_off: list[int] = []
        self._too_long: list[int] = []
        self._tool_calls: list[int] = []
        self._attempts_refused_a_turn: set[int] = set()
        self._errors_of_calls: defaultdict[int, set[str]] = defaultdict(set)
        """The errors of the agents' calls that failed for good, by attempt."""
        self._caught_errors: list[int] = []
        """The answers that agents returned even though their last call had failed."""
        self._unsound_votes: set[str] = set()
        """The texts of the judges' replies that are flawed, or read differently."""
        self._ends_of_votes: set[str] = set()

    def of(self, positions: Positions) -> list[Amendment]:
        """The amendments of these records."""
        index = self._index
        is_grade = ~(index.is_call | index.is_answer)[positions]
        for position, stored in self._payloads(positions[~is_grade]):
            if index.is_call[position]:
                self._read_call(position, read_payload(stored))
            elif index.status[position] <= Status.TIMEOUT.code:
                self._read_answer(position, read_payload(stored))
        for position in self._tool_calls:  # Replayed without those fields, they would be refused for ever.
            if index.attempt[position] in self._attempts_refused_a_turn:
                self._amend(position, flaw="lacked the fields that the provider needs back")
        for position in self._caught_errors:  # The transcript doesn't say which error it was.
            for error in self._errors_of_calls[int(index.attempt[position])]:
                self._check_error(position, error)
        if self._failed_calls or self._cut_off:
            self._read_cells()
        if self._unsound_votes:
            self._read_grades(positions[is_grade & index.has(Status.OK, positions)])
        return list(self._found.values())

    def _payloads(self, positions: Positions) -> Iterator[tuple[int, bytes]]:
        positions = positions[np.argsort(self._index.segment[positions], kind="stable")]
        for start in range(0, len(positions), _CHUNK):
            chunk = positions[start : start + _CHUNK]
            for position, payload in zip(chunk.tolist(), self._checkpoint.payloads_at(chunk), strict=True):
                if payload:
                    yield position, payload

    def _read_call(self, position: int, payload: Payload) -> None:
        attempt = int(self._index.attempt[position])
        if (reply := payload.reply) is None:
            error = payload.errors[-1] if payload.errors else ""
            if _FIELD_NOT_SENT_BACK.search(error):
                self._attempts_refused_a_turn.add(attempt)
            if self._index.status[position] == Status.FAILED.code:
                self._errors_of_calls[attempt].add(error)
            return
        self._check_ending(position, reply.finish_reason, bool(reply.text or reply.tool_calls), may_fail=False)
        self._tool_calls += [position] * bool(reply.tool_calls)
        # Only an agent's call is timed. It must replay as it was, or the keys of the calls after it would move.
        if not payload.seconds:
            self._reread(position, payload)
            self._ends_of_votes.add(reply.text[-_END_OF_VOTE:])
            if position in self._found:
                self._unsound_votes.add(reply.text)

    def _read_grades(self, positions: Positions) -> None:
        """A judge's grade quotes its votes. If those can't be searched for, all are regraded from stored calls."""
        votes = self._unsound_votes if len(self._unsound_votes) <= _MOST_VOTES_SEARCHED else {""}
        for position, stored in self._payloads(positions):
            reason = msgspec.json.decode(stored).get("reason") or ""
            is_judged = reason and any(reason[-size:] in self._ends_of_votes for size in range(1, _END_OF_VOTE + 1))
            if is_judged and any(vote in reason for vote in votes):
                self._amend(position, flaw="may rest on a judge's reply that was broken off, or that held reasoning")

    def _read_answer(self, position: int, payload: Payload) -> None:
        transcript = payload.trace.transcript if payload.trace else []
        for turn in transcript:
            if "finish_reason" in turn:
                has_output = bool(turn.get("content") or turn.get("tool_calls"))
                self._check_ending(position, turn["finish_reason"], has_output, may_fail=False)
        if not payload.trace and (reply := payload.reply):
            self._check_ending(position, reply.finish_reason, bool(reply.text or reply.tool_calls), may_fail=True)
        last_call_failed = "finish_reason" not in transcript[-1] if transcript else not (payload.trace or payload.reply)
        if last_call_failed:
            self._failed_calls.append(position)
            self._check_error(position, payload.errors[-1] if payload.errors else "")
            self._caught_errors += [position] * bool(payload.reply)
        if payload.reply and not payload.trace:
            self._cut_off += [position] * finish_reasons.is_cut(payload.reply.finish_reason)
            self._reread(position, payload)
        # What an agent returns is its own, unless it is simply the model's last reply.
        elif payload.reply and transcript and str(transcript[-1].get("content")).strip() == payload.reply.text.strip():
            self._reread(position, payload)

    def _reread(self, position: int, payload: Payload) -> None:
        if (today := reread(payload)) is not payload:
            record = Outcome(b"", Status.OK, today).record("answer")
            self._amend(position, digest=record.digest, truncated=record.truncated)

    def _check_ending(self, position: int, reason: str | None, has_output: bool, may_fail: bool) -> None:
        try:
            finish_reasons.checked(reason, has_output)
        except CallError as error:
            if error.fault.is_final and may_fail:
                self._amend(position, failure=str(error))
            elif error.fault is Fault.UNKNOWN_ENDING:
                flaw = f'had the unknown finish_reason "{reason}", which accept_finish_reasons can accept'
                self._amend(position, flaw=flaw, unknown_ending=reason)
            else:
                how = f'ended with the finish_reason "{reason}"' if reason else "had no text and no finish_reason"
                self._amend(position, flaw=f"{how}, which is no answer", unknown_ending=None)

    def _check_error(self, position: int, stored: str) -> None:
        if (http := _HTTP_ERROR.search(stored)) is None:
            return
        error = errors.classify(int(http[1]), http[2], {}, _ANY_SERVER)
        if isinstance(error, ContextOverflow) and not error.fault.is_final:
            self._amend(position, flaw="failed for the size of max_tokens, though the prompt fitted")
        elif http[1] == "413" and not error.fault.is_final:
            self._amend(position, flaw="failed with HTTP 413, which is the limit of a proxy or an account")
        elif error.fault is Fault.TOO_LONG:
            self._too_long.append(position)

    def _read_cells(self) -> None:
        """Find the faults that show only from a cell's settings, or from all its trials together."""
        index = self._index
        cells = {(cell.key, cell.tasks, cell.repeats): cell for entry in self._entries for cell in entry.cells}
        wanted = [
            (cell, keys.answer_keys(bytes.fromhex(cell.key), tasks.key, cell.repeats))
            for cell in cells.values()
            if (tasks := self._task_lists.get(cell.tasks))
        ]
        every = np.arange(len(index.status))
        failed, cut_off, too_long = (
            np.isin(every, each) for each in (self._failed_calls, self._cut_off, self._too_long)
        )
        for (cell, _), found in zip(wanted, index.find([each for _, each in wanted]), strict=True):
            self._check_share_of_failures(cell, found[failed[found]], found)
            self._note_context(cell, found[too_long[found]], found[cut_off[found]])

    def _check_share_of_failures(self, cell: CellEntry, failures: Positions, answers: Positions) -> None:
        ended = int((self._index.status[answers] <= Status.TIMEOUT.code).sum())
        if is_many(len(failures), cell.repeats) and is_nearly_all(len(failures), ended):
            for position in failures.tolist():
                if not (position in self._found and self._found[position].flaw):
                    self._amend(position, flaw="failed along with nearly every other, so the server was at fault")

    def _note_context(self, cell: CellEntry, too_long: Positions, cut_off: Positions) -> None:
        index, sampling = self._index, cell.recipe.get("sampling", {})
        cut_short = [
            at for at in cut_off.tolist() if context_length.cut_short(int(index.completion_tokens[at]), sampling)
        ]
        lengths = self._context_lengths(cell) if len(too_long) or cut_short else {}
        for position in [*too_long.tolist(), *cut_short]:
            # A record that was copied from another run belongs to no attempt.
            self._amend(position, context_length=lengths.get(int(index.attempt[position]), lengths[min(lengths)]))

    def _context_lengths(self, cell: CellEntry) -> dict[int, int]:
        """The context length that each attempt gave this cell's model."""
        found = {each.number: own.infrastructure for each in self._entries if (own := each.last_cell_with([cell.key]))}
        return {
            number: context_length.stated_in(settings.get("context_length"), settings.get("infra_args") or ())
            for number, settings in found.items()
        }

    def _amend(self, position: int, **changes: Any) -> None:
        blank = Amendment(int(self._index.attempt[position]), self._index.key[position].tobytes())
        self._found[position] = replace(self._found.get(position, blank), **changes)
