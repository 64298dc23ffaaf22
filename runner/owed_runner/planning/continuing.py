"""The tokens that a plan need not buy: stored starts of replies, and replies that a higher limit buys anyway."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from owed_runner.checkpoint.partial_replies import PartialReplies
from owed_runner.planning.limit_variants import ReplyGroup, distinct_limits
from owed_runner.records import keys
from owed_runner.records.keys import Keys, Mask, Positions

if TYPE_CHECKING:
    from owed_runner.planning.plan import CellState


@dataclass(frozen=True, eq=False)
class ContinuationStarts:
    """The stored tokens from which one cell's replies are continued."""

    lengths: Positions
    """For each trial, the number of those tokens."""
    partial_keys: dict[int, bytes] = field(default_factory=dict)
    """By trial, the key of its longest partial reply, if that is longer than the reply in `CellState.sources`."""


def starts_of(state: "CellState", generated: Mask, partial_replies: PartialReplies | None) -> ContinuationStarts:
    """For each of the `generated` trials, the longest stored start from which its reply can be continued."""
    may_have_starts = (state.selections or partial_replies) and generated.any()
    groups = [each for each in state.cell.reply_groups if each.why_not_continued is None] if may_have_starts else []
    if not groups:
        return ContinuationStarts(keys.filled(0, len(state)))
    starts = ContinuationStarts(np.where(generated, state.index.completion_tokens[state.sources], 0).astype(np.int64))
    if not partial_replies:
        return starts
    for group in groups:
        places, trials = _among(group, generated)
        selection = state.selections.get(group)
        variants = [each for each in selection.variants if each.key not in selection.unusable] if selection else []
        for under in [state.answer_keys[trials], *(group.keys_under(each)[places] for each in variants)]:
            lengths = np.minimum(partial_replies.lengths(under), group.limit).astype(np.int64)
            longer = lengths > starts.lengths[trials]
            starts.lengths[trials[longer]] = lengths[longer]
            starts.partial_keys.update(zip(trials[longer].tolist(), under[longer].tolist(), strict=True))
    return starts


class WaitingPart(NamedTuple):
    """Some trials of a group, and the group with a higher token limit that buys their replies."""

    group: ReplyGroup
    trials: Positions
    buyer: ReplyGroup
    keys: Keys
    """The buyer's answer keys for these trials."""


@dataclass(frozen=True, eq=False)
class WaitingTrials:
    """The trials of one cell whose replies another cell of the plan buys with a higher limit."""

    trials: Mask
    parts: list[WaitingPart] = field(default_factory=list)


def waiting_of(states: Sequence["CellState"], generated: Sequence[Mask]) -> list[WaitingTrials]:
    """Where trials differ only in their token limit, make the others wait for the trial with the highest limit."""
    waiting = [WaitingTrials(np.zeros(len(state), np.bool_)) for state in states]
    for variant_set in _variant_sets(states, generated):
        bought: list[tuple[ReplyGroup, Keys]] = []
        for position, group in sorted(variant_set, key=lambda member: -member[1].limit):
            state, own = states[position], waiting[position]
            places, trials = _among(group, generated[position])
            for buyer, bought_keys in bought:
                if buyer.identity.key != group.identity.key and len(trials):
                    under = group.keys_under(buyer.identity)[places]
                    # A retried trial buys its own reply, since its stored failure would outrank a kept reply.
                    waits = (keys.find(under, bought_keys) >= 0) & ~state.failed_for_good[trials]
                    if waits.any():
                        own.trials[trials[waits]] = True
                        own.parts.append(WaitingPart(group, trials[waits], buyer, under[waits]))
                        places, trials = places[~waits], trials[~waits]
            if len(trials):
                bought.append((group, state.answer_keys[trials]))
    return waiting


def _variant_sets(states: Sequence["CellState"], generated: Sequence[Mask]) -> list[list[tuple[int, ReplyGroup]]]:
    """Sets of groups that differ only in their token limit, and whose replies can be cut.

    Each group comes with the position of its cell in `states`.
    """
    members = [
        (position, group)
        for position, state in enumerate(states)
        if generated[position].any()
        for group in state.cell.reply_groups
    ]
    if len(distinct_limits(group.identity for _, group in members)) < 2:
        return []
    by_key: dict[bytes, list[tuple[int, ReplyGroup]]] = {}
    for position, group in members:
        if group.is_limit_known and group.why_no_tokens is None:
            by_key.setdefault(group.key_without_limit, []).append((position, group))
    return [each for each in by_key.values() if len({group.identity.key for _, group in each}) > 1]


def _among(group: ReplyGroup, mask: Mask) -> tuple[Positions, Positions]:
    """Those of a group's trials that are in the mask: their places in the group, and their numbers in the cell."""
    places = np.flatnonzero(group.trials < len(mask))
    places = places[mask[group.trials[places]]]
    return places, group.trials[places]
