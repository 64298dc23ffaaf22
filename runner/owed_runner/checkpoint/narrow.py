"""The narrow columns of some records, as they are held in memory."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from owed_runner.checkpoint import columns
from owed_runner.records import keys
from owed_runner.records.record import Kind, Record, Status

Narrow: TypeAlias = dict[str, NDArray[Any]]
DTYPES = {
    "key": f"V{keys.SIZE}",
    "kind": "i1",
    "status": "i1",
    "digest": f"V{keys.SIZE}",
    "score": "f8",
    "passed": "?",
    "truncated": "?",
    "unparsed": "?",
    "prompt_tokens": "i4",
    "completion_tokens": "i4",
    "limit": "f8",
    "attempt": "i4",
    "sequence": "i4",
}
KINDS: Sequence[str] = get_args(Kind)
_WORDS: dict[str, Sequence[str]] = {"kind": KINDS, "status": [status.value for status in Status]}
# A status from a later release is taken as one that is still owed.
_UNKNOWN = {"kind": len(KINDS), "status": Status.INFRA_ERROR.code}


def of_records(records: Sequence[Record], attempt: int, sequence: int) -> Narrow:
    narrow = {"attempt": np.full(len(records), attempt, "i4"), "sequence": np.full(len(records), sequence, "i4")}
    for name in DTYPES.keys() - narrow.keys():
        values = map(operator.attrgetter(name), records)
        if name in _WORDS:
            values = map({word: code for code, word in enumerate(_WORDS[name])}.__getitem__, values)
        narrow[name] = (
            keys.column(values) if DTYPES[name][0] == "V" else np.fromiter(values, DTYPES[name], len(records))
        )
    return narrow


def of_table(table: pa.Table) -> Narrow:
    return {
        name: columns.codes_of(table[name], _WORDS[name], _UNKNOWN[name])
        if name in _WORDS
        else columns.to_numpy(table[name], dtype)
        for name, dtype in DTYPES.items()
    }


def to_arrow(narrow: Narrow) -> list[columns.Array]:
    return [
        columns.words_to_arrow(narrow[name], _WORDS[name]) if name in _WORDS else columns.to_arrow(narrow[name])
        for name in DTYPES
    ]
