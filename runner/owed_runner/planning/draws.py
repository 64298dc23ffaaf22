"""Selects the stored reply that a trial keeps, cuts or continues, when it has replies under several token limits.

A draw is one sample from the model, with any cuts and continuations of it. With greedy decoding all of a trial's
replies are the same draw, so the most useful one is taken.

With sampling, a choice that looked at how a draw came out would bias the score, as keeping the short replies and
drawing the long ones again does. So three rules hold:

- A record names its `parent` if it was continued or cut from another. A trial takes one record without a parent, by an
  order that looks at no reply, and from there follows only that draw. A record of another draw doesn't count, even
  under the trial's own key.
- What one attempt stored under one limit is used whole or not at all. If one of those draws can't be brought to the
  new limit, for lack of tokens or because it timed out, then none is.
- If the engine can't continue, no lower limit is used, not even where its reply ended by itself.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.models import context_length
from owed_runner.models.outcome import read_payload
from owed_runner.planning.limit_variants import ReplyGroup, limit_of
from owed_runner.records.keys import Mask, Positions
from owed_runner.records.record import Status
from owed_runner.solvers.base import SolverIdentity


class ReuseAction(IntEnum):
    """How a stored record can be reused under the wanted token limit."""

    KEEP = 0
    CUT = 1
    CONTINUE = 2
    DEAD_END = 3
    """A reply was drawn, but how it would have ended under this limit is unknown."""
    NONE = 4
    """The record says nothing about a draw. An example is a timeout whose limit has since been raised."""


def reuse_actions(
    group: ReplyGroup,
    limits: NDArray[np.float64],
    tokens: NDArray[np.int32],
    truncated: Mask,
    has_tokens: Mask,
    contexts: NDArray[np.float64],
    can_continue: bool,
) -> NDArray[np.int64]:
    """The `ReuseAction` of each reply.

    `limits` has the token limit that each was bought under, and `contexts` has each one's `Record.limit`.
    """
    wanted, now = group.limit, group.model.context_length
    # A prompt that would have been cut to fit, and was not, is stored with the context that it and its limit needed.
    fitted = contexts < context_length.UNSTATED
    hit_context = (contexts != 0) & ~fitted
    would_be_cut = fitted & (now > 0) & (-contexts - np.where(fitted, limits, 0) + wanted > now)
    still_holds = fitted | ~context_length.has_changed(contexts, now)
    filled_context = hit_context & truncated & (tokens < limits)
    # Without a limit, what looks like the end of the context may have been the server's default limit.
    surely_filled = filled_context & ((limits < math.inf) | group.has_no_default_limit)
    fits = np.where(tokens > 0, tokens <= wanted, limits <= wanted)
    has_room = ~hit_context | context_length.may_have_grown(contexts, now)
    rules = [
        (would_be_cut, ReuseAction.NONE),
        ((limits == wanted) & still_holds, ReuseAction.KEEP),
        (hit_context & ~filled_context, ReuseAction.NONE),  # Its prompt was cut to leave room for its own limit.
        (~truncated & fits, ReuseAction.KEEP),
        (surely_filled & still_holds & (tokens > 0) & fits, ReuseAction.KEEP),
        (has_tokens & (tokens == wanted) & still_holds, ReuseAction.KEEP),
        (has_tokens & (tokens >= wanted), ReuseAction.CUT),
        (has_tokens & truncated & has_room & can_continue, ReuseAction.CONTINUE),
    ]
    return np.select([holds for holds, _ in rules], [action for _, action in rules], ReuseAction.DEAD_END)


@dataclass(frozen=True)
class ReplySelection:
    """Where the answers of a group's trials come from. Records are given by their positions in the index, or -1."""

    answers: Positions
    """For each trial, the record that is its answer."""
    sources: Positions
    """For each trial, the reply to cut or continue. A trial whose continuation failed has both this and an answer."""
    used: Positions
    """All the records that the selection depends on, in no order."""
    from_variant: Mask
    """The trials whose answer is stored under another token limit."""
    was_drawn: Mask
    """The trials that have a reply under another limit, whether or not it is of use."""
    drawn_tokens: Positions
    """The length of each trial's longest such reply, or 0. Only the estimate of the cost looks at it."""
    was_cut_off: Mask
    """The trials whose replies under other limits were all cut off."""
    variants: Sequence[SolverIdentity]
    unusable: Collection[bytes]
    """The keys of the variants that have some unusable draws. Their partial replies must not be used either."""


class CandidateRecords(NamedTuple):
    """The final records that a group's trials have under some identities, with one row for each record."""

    identity: Positions
    trial: Positions
    """The position of the record's trial in the group."""
    records: Positions


class ReplySelector:
    """Picks the stored reply that each trial of one group keeps, cuts or continues."""

    def __init__(
        self,
        group: ReplyGroup,
        identities: Sequence[SolverIdentity],
        rows: CandidateRecords,
        is_valid: Mask,
        timeout: float,
        checkpoint: Checkpoint,
    ) -> None:
        """`identities` starts with the group's own. `is_valid` says which rows would count under their own keys."""
        self._group, self._checkpoint, self._timeout = group, checkpoint, timeout
        self._identities, self._index = identities, checkpoint.index
        self._identity, self._trial, self._records = rows
        self._is_valid = is_valid
        self._limit = np.array([limit_of(each) for each in identities], np.float64)[self._identity]
        self._is_own = self._identity == 0
        self._is_reply = self._index.has(Status.OK, self._records)
        self._tokens = self._index.completion_tokens[self._records]
        self._has_tokens = self._index.has_tokens[self._records]
        self._attempt = self._index.attempt[self._records]

    def select(self) -> ReplySelection:
        can_continue = self._group.why_not_continued is None
        if self._group.is_greedy:
            return self._most_useful(can_continue)
        continued = (self._index.parent[self._records] != 0) & ~self._index.was_shortened(self._records)
        if not can_continue and (continued & (self._limit >= self._group.limit)).any():
            # An earlier engine could continue replies. If it left none to continue, its results still hold.
            selection = self._along_one_draw(can_continue=True)
            left = selection.sources[(selection.answers < 0) & (selection.sources >= 0)]
            if (self._index.completion_tokens[left] >= self._group.limit).all():
                return selection
        return self._along_one_draw(can_continue)

    def _most_useful(self, can_continue: bool) -> ReplySelection:
        """The selection for greedy decoding. A draw that was lost under another limit is simply made again."""
        actions = self._actions(can_continue)
        actions[self._may_be_cut_unnoticed(actions)] = ReuseAction.DEAD_END
        kept = (actions == ReuseAction.KEEP) & (self._is_reply | self._is_own | self._prompt_is_too_long())
        answers = self._first(kept, self._order(~self._is_own, ~self._is_reply))
        sources = self._first(
            np.isin(actions, [ReuseAction.CUT, ReuseAction.CONTINUE]), self._order(actions, -self._tokens)
        )
        return self._selection(answers, sources, used=[answers, sources], is_usable=np.ones_like(kept))

    def _along_one_draw(self, can_continue: bool) -> ReplySelection:
        actions, wanted = self._actions(can_continue), self._group.limit
        is_own_answer = self._is_own & (actions == ReuseAction.KEEP)
        is_usable = self._is_in_usable_batch(actions)
        is_open = is_own_answer | ((actions < ReuseAction.DEAD_END) & is_usable)
        if not can_continue:
            is_open &= self._limit >= wanted
        # Neither order lets a draw that is made later displace one that is in use. Without continuing, a new draw has
        # a higher limit than all before it. A reply that ran into an earlier context comes after its replacement.
        order = self._order(~is_own_answer, ~self._is_reply, ~self._is_valid, *([] if can_continue else [self._limit]))
        parents, ids = self._index.parent[self._records], self._index.ids(self._records)
        answers, sources = np.full((2, len(self._group.trials)), -1)
        follows, used = np.zeros(len(answers), np.int64), []
        while (comes_next := is_open & (parents == follows[self._trial])).any():
            rows = self._first(comes_next, order)
            rows = rows[rows >= 0]
            is_open[rows] = False
            used.append(rows)
            kept, onward = rows[actions[rows] == ReuseAction.KEEP], rows[actions[rows] != ReuseAction.KEEP]
            answers[self._trial[kept]], sources[self._trial[onward]] = kept, onward
            follows[self._trial[onward]] = ids[onward]
            is_open &= answers[self._trial] < 0
            # After a reply that is long enough, only the trial's own cut of it may follow. After a shorter reply, only
            # a longer reply or a failure may.
            reached = np.append(self._tokens, -1)[sources][self._trial]
            is_open &= is_own_answer | ((reached < wanted) & ((self._tokens > reached) | ~self._is_reply))
        return self._selection(answers, sources, [answers, *used], is_usable | (actions == ReuseAction.NONE))

    def _selection(
        self, answers: Positions, sources: Positions, used: Sequence[Positions], is_usable: Mask
    ) -> ReplySelection:
        """Build the selection from row numbers, which it turns into positions in the index."""
        records, trials = np.append(self._records, -1), len(answers)
        drawn, drawn_tokens = self._is_reply & ~self._is_own, np.zeros(trials, np.int64)
        np.maximum.at(drawn_tokens, self._trial[drawn], self._tokens[drawn])
        was_drawn, has_ended = (
            np.bincount(self._trial[rows], minlength=trials) > 0
            for rows in (drawn, drawn & ~self._index.truncated[self._records])
        )
        return ReplySelection(
            answers=records[answers],
            sources=np.where(self._index.has(Status.OK, records[answers]), -1, records[sources]),
            used=records[np.concatenate(used)],
            from_variant=np.append(~self._is_own, False)[answers],
            was_drawn=was_drawn,
            drawn_tokens=drawn_tokens,
            was_cut_off=was_drawn & ~has_ended,
            variants=self._identities[1:],
            unusable={self._identities[each].key for each in np.unique(self._identity[~is_usable])},
        )

    def _actions(self, can_continue: bool) -> NDArray[np.int64]:
        index, records, group = self._index, self._records, self._group
        contexts = index.limit[records]
        of_replies = reuse_actions(
            group, self._limit, self._tokens, index.truncated[records], self._has_tokens, contexts, can_continue
        )
        timed_out = index.has(Status.TIMEOUT, records)
        is_final = self._is_valid & ~(timed_out & (index.limit[records] < self._timeout))
        # A reply that timed out or was filtered would have been so under a higher limit too.
        lost_draw = is_final & (timed_out | (index.has(Status.FAILED, records) & (contexts == 0)))
        rules: list[tuple[Mask, ReuseAction | NDArray[np.int64]]] = [
            (self._is_own & is_final, ReuseAction.KEEP),
            (self._prompt_is_too_long(), ReuseAction.KEEP),
            (self._is_reply & ~(index.is_flawed[records] & ~self._is_valid), of_replies),
            (lost_draw, np.where(self._limit <= group.limit, ReuseAction.KEEP, ReuseAction.DEAD_END)),
        ]
        return np.select([holds for holds, _ in rules], [action for _, action in rules], ReuseAction.NONE)

    def _prompt_is_too_long(self) -> Mask:
        index, records = self._index, self._records
        failures = self._is_valid & index.has(Status.FAILED, records) & (index.parent[records] == 0)
        too_long: Mask = failures & (index.limit[records] != 0) & self._group.too_long_holds_for_any_limit
        return too_long

    def _is_in_usable_batch(self, actions: NDArray[np.int64]) -> Mask:
        """For each record, whether all draws of its attempt and limit can be kept, cut or continued to this limit."""
        same_limit = self._limit == self._group.limit
        lacks_tokens = self._is_reply & ~self._has_tokens & (actions != ReuseAction.NONE)
        unusable = (actions == ReuseAction.DEAD_END) | (lacks_tokens & ~same_limit)
        batches = self._identity << 32 | self._attempt
        has_any_tokens = np.isin(self._identity, self._identity[self._has_tokens])
        is_usable: Mask = ~np.isin(batches, batches[unusable]) & (has_any_tokens | same_limit)
        is_usable |= self._prompt_is_too_long()
        return is_usable

    def _may_be_cut_unnoticed(self, actions: NDArray[np.int64]) -> Positions:
        """The rows that may have used up a lower limit, on a server that gives no finish reason.

        These are the only payloads that a plan reads. With a server that counts tokens, they are few or none.
        """
        is_unsure = ~self._has_tokens & ((self._tokens >= self._limit) | (self._tokens == 0))
        rows = np.flatnonzero(
            (actions == ReuseAction.KEEP) & self._is_reply & is_unsure & (self._limit < self._group.limit)
        )
        replies = (each and read_payload(each).reply for each in self._checkpoint.payloads_at(self._records[rows]))
        return rows[np.array([not (reply and reply.finish_reason) for reply in replies], np.bool_)]

    def _order(self, *criteria: NDArray[np.generic]) -> Positions:
        """The rows by these criteria, strongest first, and then by age, with other runs' after this run's own.

        The order within an attempt is left out, since the shorter of two draws ends first.
        """
        by_age = (self._attempt == 0, self._attempt, -self._limit, self._identity, self._records)
        return np.lexsort((*criteria, *by_age)[::-1])

    def _first(self, among: Mask, order: Positions) -> Positions:
        """For each trial, its first row in `order` that is in `among`, or -1."""
        rows = order[among[order]]
        trials, firsts = np.unique(self._trial[rows], return_index=True)
        found = np.full(len(self._group.trials), -1)
        found[trials] = rows[firsts]
        return found
