"""The narrow columns of every record, in memory, with the record that counts for each key."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from owed_runner.checkpoint import segments
from owed_runner.records import keys
from owed_runner.records.keys import Keys, Mask, Positions
from owed_runner.records.status import ABSENT, Status


class Index:
    """Records in order of precedence. Every column ends in a blank entry, which position -1 (no record) selects."""

    def __init__(self, tables: Sequence[pa.Table], reused: Sequence[bool]) -> None:
        """`tables` holds the narrow columns of each segment, and `reused` says which are another run's."""
        table = pa.concat_tables([segments.SCHEMA.empty_table().select(segments.NARROW), *tables])
        # A status from a later release is taken as one that is still owed.
        status = pc.index_in(table["status"], value_set=pa.array([*Status])).fill_null(Status.INFRA_ERROR.code)
        codes = status.to_numpy()
        counts = [len(each) for each in tables]
        foreign = np.repeat(np.array(reused, bool), counts)
        attempt, sequence, limit = (table[name].to_numpy() for name in ("attempt", "sequence", "limit"))
        order = np.lexsort((sequence, attempt, foreign, -limit, codes))
        order = order[(~foreign | (codes == Status.OK.code))[order]]

        def ordered(values: NDArray[Any], blank: object = 0) -> NDArray[Any]:
            return np.concatenate([values[order], np.array([blank], values.dtype)])

        self.segment: Positions = ordered(np.repeat(np.arange(len(tables), dtype=np.int32), counts))
        self.row: Positions = ordered(np.concatenate([np.arange(count, dtype=np.int32) for count in [0, *counts]]))
        self.key: Keys = keys.from_arrow(table["key"])[order]
        self.digest: Keys = ordered(keys.from_arrow(table["digest"]), bytes(keys.SIZE))
        self.status: NDArray[np.int8] = ordered(codes.astype(np.int8), ABSENT)
        self.is_call: Mask = ordered(pc.equal(table["kind"], pa.scalar("call")).to_numpy())
        self.score: NDArray[np.float64] = ordered(table["score"].to_numpy())
        self.limit: NDArray[np.float64] = ordered(limit)
        self.passed: Mask = ordered(table["passed"].to_numpy())
        self.truncated: Mask = ordered(table["truncated"].to_numpy())
        self.unparsed: Mask = ordered(table["unparsed"].to_numpy())
        self.prompt_tokens: NDArray[np.int32] = ordered(table["prompt_tokens"].to_numpy())
        self.completion_tokens: NDArray[np.int32] = ordered(table["completion_tokens"].to_numpy())
        self.attempt: NDArray[np.int32] = ordered(np.where(foreign, 0, attempt).astype(np.int32))
        self.sequence: NDArray[np.int32] = ordered(sequence)
        self.is_reused: Mask = ordered(foreign)

    def find(self, wanted: Sequence[Keys]) -> list[Positions]:
        """The record that counts for each key, or -1. Each call hashes the whole index, so ask for all at once."""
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
