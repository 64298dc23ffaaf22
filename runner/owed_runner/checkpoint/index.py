"""The narrow columns of every record, in memory, with the record that counts for each key."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from owed_runner.checkpoint.narrow import DTYPES, KINDS, Narrow
from owed_runner.records import keys
from owed_runner.records.keys import Keys, Mask, Positions
from owed_runner.records.record import ABSENT, Status


class Index:
    """Records in order of precedence. Every column ends in a blank entry, which position -1 (no record) selects."""

    def __init__(self, tables: Sequence[Narrow], reused: Sequence[bool]) -> None:
        """`tables` holds the narrow columns of each segment, and `reused` says which are another run's."""

        def joined(name: str) -> NDArray[Any]:
            return np.concatenate([np.zeros(0, DTYPES[name]), *(table[name] for table in tables)])

        counts = [len(table["key"]) for table in tables]
        codes, foreign = joined("status"), np.repeat(np.array(reused, bool), counts)
        attempt, sequence, limit = map(joined, ("attempt", "sequence", "limit"))
        order = np.argsort(
            (attempt.astype(np.int64) << 31 | sequence) + (foreign.astype(np.int64) << 62), kind="stable"
        )
        order = order[np.argsort(codes[order], kind="stable")]
        order = order[(~foreign | (codes == Status.OK.code))[order]]
        timeouts = np.flatnonzero(codes[order] == Status.TIMEOUT.code)
        order[timeouts] = order[timeouts][np.argsort(-limit[order[timeouts]], kind="stable")]

        def ordered(values: NDArray[Any], blank: object = 0) -> NDArray[Any]:
            column = np.empty(len(order) + 1, values.dtype)
            np.take(values, order, out=column[:-1], mode="clip")
            column[-1] = blank
            return column

        self.segment: Positions = ordered(np.repeat(np.arange(len(tables), dtype=np.int32), counts))
        self.row: Positions = ordered(np.concatenate([np.arange(count, dtype=np.int32) for count in [0, *counts]]))
        self.key: Keys = joined("key")[order]
        self.digest: Keys = ordered(joined("digest"), bytes(keys.SIZE))
        self.status: NDArray[np.int8] = ordered(codes, ABSENT)
        self.is_call: Mask = ordered(joined("kind") == KINDS.index("call"))
        self.is_answer: Mask = ordered(joined("kind") == KINDS.index("answer"))
        self.score: NDArray[np.float64] = ordered(joined("score"))
        self.limit: NDArray[np.float64] = ordered(limit)
        self.passed: Mask = ordered(joined("passed"))
        self.truncated: Mask = ordered(joined("truncated"))
        self.unparsed: Mask = ordered(joined("unparsed"))
        self.prompt_tokens: NDArray[np.int32] = ordered(joined("prompt_tokens"))
        self.completion_tokens: NDArray[np.int32] = ordered(joined("completion_tokens"))
        self.attempt: NDArray[np.int32] = ordered(np.where(foreign, 0, attempt).astype(np.int32))
        self.sequence: NDArray[np.int32] = ordered(sequence)
        self.is_reused: Mask = ordered(foreign)

    def find(self, wanted: Sequence[Keys]) -> list[Positions]:
        """The record that counts for each key, or -1. Each call sorts the whole index, so ask for all at once."""
        if not wanted:
            return []
        found = keys.find(np.concatenate(wanted), self.key)
        return np.split(found, np.cumsum([len(each) for each in wanted])[:-1])

    def latest(self, wanted: Keys) -> Positions:
        """Each key's newest record, which need not be the one that counts. -1 if it has none."""
        newest_first = np.append(np.lexsort((-self.sequence[:-1], -self.attempt[:-1])), -1)
        latest: Positions = newest_first[keys.find(wanted, self.key[newest_first[:-1]])]
        return latest

    def has(self, status: Status, positions: Positions) -> Mask:
        matches: Mask = self.status[positions] == status.code
        return matches
