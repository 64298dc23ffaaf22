"""A segment: one immutable Parquet file of records."""

import io
import re
import zlib
from collections.abc import Sequence
from typing import cast

import pyarrow as pa
import pyarrow.parquet as pq

from owed_loaders.errors import StoreError
from owed_loaders.store import Store, is_url
from owed_runner.checkpoint import columns, narrow
from owed_runner.records import keys

FOLDER = "segments"
_COLUMNS: dict[str, pa.DataType] = {
    # First in the file, so that the narrow columns lie together beside the footer.
    "payload": pa.large_string(),
    "key": pa.binary(keys.SIZE),
    "kind": columns.WORDS,
    "status": columns.WORDS,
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
}
SCHEMA = pa.schema([pa.field(name, kind, nullable=False) for name, kind in _COLUMNS.items()])
NARROW = list(narrow.DTYPES)
_LARGE, _LARGE_OF_LONG, _LONG = 8 << 20, 2 << 20, 8 << 10
_ENDING = re.compile(r"(?:-at(\d+))?-([0-9a-f]{8})\.parquet$")
_READ_WHOLE = 256 << 10


class Damaged(Exception):
    """The bytes came, and are not a segment."""


class Vanished(Exception):
    """It was listed, and is gone."""


def is_large(size: int, records: int) -> bool:
    """With so many bytes of payloads, a segment is committed early and never merged. Long answers reach it sooner."""
    return size >= (_LARGE_OF_LONG if size > _LONG * records else _LARGE)


def table_of(records: narrow.Narrow, payloads: Sequence[bytes]) -> pa.Table:
    return pa.Table.from_arrays([columns.texts_to_arrow(payloads), *narrow.to_arrow(records)], schema=SCHEMA)


def encode(table: pa.Table, attempt: int, sequence: int) -> tuple[str, bytes]:
    """Its name and bytes. The name ends in their checksum, so writing it twice is harmless."""
    return _named(
        table, f"{FOLDER}/{attempt:06}-{sequence:06}{'-full' * is_large(table['payload'].nbytes, len(table))}"
    )


def encode_merged(table: pa.Table, last_part: str, full: bool) -> tuple[str, bytes]:
    start = "-".join(last_part.removesuffix(".parquet").split("-")[:2])
    return _named(table, f"{start}-{'merged-full' if full else 'merged'}")


def _named(table: pa.Table, stem: str) -> tuple[str, bytes]:
    """The name also says where the narrow columns start, so that one request fetches them and nothing else."""
    data = parquet_bytes(table, use_dictionary=["kind", "status"])
    start = pq.read_metadata(pa.BufferReader(data)).row_group(0).column(1).data_page_offset
    return f"{stem}-at{start}-{zlib.crc32(data):08x}.parquet", data


def listed(store: Store) -> dict[str, int]:
    return {name: size for name, size in store.sizes(FOLDER).items() if name.endswith(".parquet")}


def is_merged(name: str) -> bool:
    return "-merged-" in name


def is_full(name: str) -> bool:
    return "-full-" in name


def parquet_bytes(table: pa.Table, use_dictionary: Sequence[str] = ()) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        row_group_size=max(1, len(table)),
        compression="zstd",
        use_dictionary=list(use_dictionary),  # type: ignore[arg-type]
        write_statistics=False,
        write_page_checksum=True,
        write_batch_size=64,
        store_schema=False,
    )
    return sink.getvalue().to_pybytes()


def read(store: Store, name: str, size: int, wanted: list[str]) -> pa.Table:
    """Some columns. With the payloads, or if it is small and on a disk, it is fetched and checked whole."""
    ending = _ENDING.search(name)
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
    return parse(source, pa.schema([SCHEMA.field(column) for column in wanted]))


def parse(source: object, schema: pa.Schema, optional: Sequence[str] = ()) -> pa.Table:
    words = [field.name for field in schema if field.type == columns.WORDS]
    try:
        file = pq.ParquetFile(
            cast(pa.NativeFile, source),
            page_checksum_verification=True,
            pre_buffer=False,
            read_dictionary=words,
            binary_type=None if words else pa.large_binary(),  # type: ignore[call-arg,unused-ignore]
        )
        for name in optional and set(optional) - set(file.schema_arrow.names):
            schema = schema.remove(schema.get_field_index(name))
        table = file.read(schema.names, use_threads=False).select(schema.names)
        return table if table.schema.equals(schema) else table.cast(schema)
    except StoreError:
        raise
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        # The store's own failures are StoreError, so an OSError here is Arrow's word for bad bytes.
        raise Damaged(" ".join(str(error).split())[:100]) from None


class _Tail(io.RawIOBase):
    """A file of which only the end was fetched. Arrow reads generously around a footer, and gets zeros there."""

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
