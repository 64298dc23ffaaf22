"""The segment format. A segment is one immutable Parquet file of records.

Its first column holds the payloads, which are usually most of the file. The rest are the narrow columns: keys,
statuses, scores and counts. Plans and summaries read only those.

A segment is named `ATTEMPT-SEQUENCE[-merged][-full]-atOFFSET-CRC32.parquet`. OFFSET is where the narrow columns start,
so that one request fetches them and nothing else. A full segment is not merged again.
"""

import io
import operator
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, cast, get_args

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from owed_loaders.errors import StoreError
from owed_loaders.store import Store, is_url
from owed_runner.checkpoint import columns
from owed_runner.records import keys
from owed_runner.records.record import Kind, Record, Status

FOLDER = "segments"
_COLUMNS: dict[str, pa.DataType] = {
    # First in the file, so that the narrow columns lie together beside the footer.
    "payload": pa.large_string(),
    "key": pa.binary(keys.SIZE),
    "kind": columns.ENUM_TYPE,
    "status": columns.ENUM_TYPE,
    "digest": pa.binary(keys.SIZE),
    "score": pa.float64(),
    "passed": pa.bool_(),
    "truncated": pa.bool_(),
    "unparsed": pa.bool_(),
    "prompt_tokens": pa.int32(),
    "completion_tokens": pa.int32(),
    "limit": pa.float64(),
    "attempt": pa.int32(),
    "sequence": pa.int32(),
    "has_tokens": pa.bool_(),
    "parent": pa.int64(),
    "kept_tokens": pa.int32(),
    "time": pa.float64(),
    "used_fallback": pa.bool_(),
}
SCHEMA = pa.schema([pa.field(name, kind, nullable=False) for name, kind in _COLUMNS.items()])

OPTIONAL = ("has_tokens", "parent", "kept_tokens", "time", "used_fallback")
"""A segment leaves out each of these columns where it would hold only zeros, and so does a `Narrow`."""

Narrow: TypeAlias = dict[str, NDArray[Any]]
"""The narrow columns of some records, by name, as they are held in memory."""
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
    "has_tokens": "?",
    "parent": "i8",
    "kept_tokens": "i4",
    "time": "f8",
    "used_fallback": "?",
}
KINDS: Sequence[str] = get_args(Kind)
_ENUMS: dict[str, Sequence[str]] = {"kind": KINDS, "status": [status.value for status in Status]}
# A status that only a later release knows is read as one that is still owed.
_UNKNOWN_CODES = {"kind": len(KINDS), "status": Status.INFRA_ERROR.code}
NARROW = list(DTYPES)

_LARGE, _LARGE_OF_LONG, _LONG = 8 << 20, 2 << 20, 8 << 10
"""A segment is large from 8 MiB of payloads, or from 2 MiB if they average more than 8 KiB."""
_NAME_ENDING = re.compile(r"(?:-at(\d+))?-([0-9a-f]{8})\.parquet$")
_READ_WHOLE = 256 << 10
"""On a local disk, a segment up to this size is always read whole, so that its checksum can be checked."""


class Damaged(Exception):
    """The file was fetched, but its bytes are not a valid segment."""


class Vanished(Exception):
    """The segment was listed but is gone, usually because it was merged into another."""


def is_large(size: int, records: int) -> bool:
    """Whether `size` bytes of payloads make a large segment, which is committed early and never merged."""
    return size >= (_LARGE_OF_LONG if size > _LONG * records else _LARGE)


def narrow_of_records(records: Sequence[Record], attempt: int, sequence: int, time: float = 0.0) -> Narrow:
    """Build the narrow columns of new records. The other arguments say which commit writes them, and when."""
    commit = {"attempt": attempt, "sequence": sequence, "time": time}
    narrow = {name: np.full(len(records), value, DTYPES[name]) for name, value in commit.items()}
    for name in DTYPES.keys() - narrow.keys():
        values = map(operator.attrgetter(name), records)
        if name in _ENUMS:
            values = map({word: code for code, word in enumerate(_ENUMS[name])}.__getitem__, values)
        narrow[name] = (
            keys.column(values) if DTYPES[name][0] == "V" else np.fromiter(values, DTYPES[name], len(records))
        )
    return {name: values for name, values in narrow.items() if name not in OPTIONAL or values.any()}


def narrow_of_table(table: pa.Table) -> Narrow:
    """Take the narrow columns out of a segment that was read."""
    present = set(table.schema.names)
    return {
        name: columns.codes_of(table[name], _ENUMS[name], _UNKNOWN_CODES[name])
        if name in _ENUMS
        else columns.to_numpy(table[name], dtype)
        for name, dtype in DTYPES.items()
        if name in present
    }


def _narrow_to_arrow(narrow: Narrow) -> dict[str, columns.Array]:
    return {
        name: columns.enum_to_arrow(narrow[name], _ENUMS[name]) if name in _ENUMS else columns.to_arrow(narrow[name])
        for name in DTYPES
        if name in narrow
    }


def table_of(records: Narrow, payloads: Sequence[bytes]) -> pa.Table:
    """Join narrow columns and their payloads into a segment's table."""
    return _table({"payload": columns.texts_to_arrow(payloads), **_narrow_to_arrow(records)})


def concatenated(tables: Sequence[pa.Table]) -> pa.Table:
    """The rows of several segments as one table, which has each optional column that any of them has."""
    names = [name for name in SCHEMA.names if any(name in table.schema.names for table in tables)]

    def column(table: pa.Table, name: str) -> Any:
        return table[name] if name in table.schema.names else columns.to_arrow(np.zeros(len(table), DTYPES[name]))

    return pa.concat_tables([_table({name: column(table, name) for name in names}) for table in tables])


def _table(by_name: dict[str, Any]) -> pa.Table:
    return pa.Table.from_arrays(list(by_name.values()), schema=pa.schema(map(SCHEMA.field, by_name)))


def encode(table: pa.Table, attempt: int, sequence: int, metadata: Mapping[str, str] = {}) -> tuple[str, bytes]:
    """Return a new segment's name and bytes. The name ends in their checksum, so writing it twice is harmless."""
    full = "-full" * is_large(table["payload"].nbytes, len(table))
    return _named(table, f"{FOLDER}/{attempt:06}-{sequence:06}{full}", metadata)


def encode_merged(table: pa.Table, last_part: str, full: bool) -> tuple[str, bytes]:
    """Like `encode`, for a merged segment. It takes the attempt and sequence in its last part's name."""
    start = "-".join(last_part.removesuffix(".parquet").split("-")[:2])
    return _named(table, f"{start}-{'merged-full' if full else 'merged'}")


def _named(table: pa.Table, stem: str, metadata: Mapping[str, str] = {}) -> tuple[str, bytes]:
    """Encode the table, and complete the name with the offset of the narrow columns and the checksum."""
    data = parquet_bytes(table, ["kind", "status"], metadata)
    start = pq.read_metadata(pa.BufferReader(data)).row_group(0).column(1).data_page_offset
    return f"{stem}-at{start}-{zlib.crc32(data):08x}.parquet", data


def listed(store: Store) -> dict[str, int]:
    """Return the size of each segment in the store, by name."""
    return {name: size for name, size in store.sizes(FOLDER).items() if name.endswith(".parquet")}


def is_merged(name: str) -> bool:
    return "-merged-" in name


def is_full(name: str) -> bool:
    return "-full-" in name


def parquet_bytes(table: pa.Table, use_dictionary: Sequence[str] = (), metadata: Mapping[str, str] = {}) -> bytes:
    """Encode a table as Parquet with one row group, so that each column is one range of bytes."""
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        table.schema,
        compression="zstd",
        use_dictionary=list(use_dictionary),  # type: ignore[arg-type]
        write_statistics=False,
        write_page_checksum=True,
        write_batch_size=64,
        store_schema=False,
    ) as writer:
        writer.write_table(table, row_group_size=max(1, len(table)))
        if metadata:
            writer.add_key_value_metadata(dict(metadata))
    return sink.getvalue().to_pybytes()


def read(store: Store, name: str, size: int, wanted: list[str]) -> pa.Table:
    """Read the `wanted` columns of a segment. Raises Damaged or Vanished.

    The whole file is fetched and checked if the payloads are wanted, or if it is small and on a local disk. Otherwise
    only its tail is fetched, for which `size` must be the file's size.
    """
    ending = _NAME_ENDING.search(name)
    start = int(ending[1]) if ending and ending[1] else None
    if "payload" not in wanted and start is not None and (size > _READ_WHOLE or is_url(store.location)):
        if start >= size:
            raise Damaged("it is cut off")
        if (tail := store.get_range(name, start, size - start)) is None:
            raise Vanished(name)
        source: object = _Tail(tail, start)
    else:
        if (data := store.get(name)) is None:
            raise Vanished(name)
        if ending and zlib.crc32(data) != int(ending[2], 16):
            raise Damaged("its checksum is wrong")
        source = pa.BufferReader(data)
    return parse(source, pa.schema([SCHEMA.field(column) for column in wanted]), [c for c in OPTIONAL if c in wanted])


def parse(source: object, schema: pa.Schema, optional: Sequence[str] = ()) -> pa.Table:
    """Read the schema's columns from a Parquet file, which may lack the `optional` ones. Raises Damaged."""
    enums = [field.name for field in schema if field.type == columns.ENUM_TYPE]
    try:
        file = pq.ParquetFile(
            cast(pa.NativeFile, source),
            page_checksum_verification=True,
            pre_buffer=False,
            read_dictionary=enums,
            binary_type=None if enums else pa.large_binary(),  # type: ignore[call-arg,unused-ignore]
        )
        for name in optional and set(optional) - set(file.schema_arrow.names):
            schema = schema.remove(schema.get_field_index(name))
        table = file.read(schema.names, use_threads=False).select(schema.names)
        table = table if table.schema.equals(schema) else table.cast(schema)
        return table.replace_schema_metadata(file.metadata.metadata)
    except StoreError:
        raise
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        # The store's own failures are StoreError, so an OSError here is Arrow reporting bad bytes.
        raise Damaged(" ".join(str(error).split())[:100]) from None


class _Tail(io.RawIOBase):
    """A file of which only the end was fetched. Arrow also reads some bytes before a footer, and gets zeros there."""

    def __init__(self, tail: bytes, start: int) -> None:
        self._tail, self._start, self._position = tail, start, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._start + len(self._tail))[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        first = self._position - self._start
        end = len(self._tail) if size < 0 else min(len(self._tail), first + size)
        self._position = self._start + end
        return bytes(max(0, min(0, end) - first)) + self._tail[max(0, first) : max(0, end)]
