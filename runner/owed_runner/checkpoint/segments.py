"""A segment: one immutable Parquet file of records."""

import io
import re
import zlib
from collections.abc import Sequence
from typing import cast

import pyarrow as pa
import pyarrow.parquet as pq

from owed_loaders.errors import StoreError
from owed_loaders.store import Store
from owed_runner.records import keys
from owed_runner.records.record import Record

FOLDER = "segments"
_COLUMNS: dict[str, pa.DataType] = {
    # First in the file, so that the narrow columns lie together beside the footer.
    "payload": pa.large_string(),
    "key": pa.binary(keys.SIZE),
    "kind": pa.string(),
    "status": pa.string(),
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
NARROW = [name for name in _COLUMNS if name != "payload"]
_CHECKSUM = re.compile(r"-([0-9a-f]{8})\.parquet$")
_READ_WHOLE = 256 << 10


class Damaged(Exception):
    """The bytes came, and are not a segment."""


class Vanished(Exception):
    """It was listed, and is gone."""


def table_of(records: Sequence[Record], attempt: int, sequence: int) -> pa.Table:
    columns = {name: [getattr(record, name) for record in records] for name in Record.__struct_fields__}
    columns |= {"attempt": [attempt] * len(records), "sequence": [sequence] * len(records)}
    return pa.table(columns, schema=SCHEMA)


def copy_of(narrow: pa.Table, payloads: Sequence[bytes | None], sequence: int) -> pa.Table:
    """Another run's records. No attempt of this run bought them, so they carry the number 0."""
    own = {"payload": list(payloads), "attempt": [0] * len(narrow), "sequence": [sequence] * len(narrow)}
    return pa.table({name: own[name] if name in own else narrow[name] for name in _COLUMNS}, schema=SCHEMA)  # type: ignore[misc,unused-ignore]


def encode(table: pa.Table, attempt: int, sequence: int) -> tuple[str, bytes]:
    """Its name and bytes. The name ends in their checksum, so writing it twice is harmless."""
    return _named(table, f"{FOLDER}/{attempt:06}-{sequence:06}")


def encode_merged(table: pa.Table, last_part: str, full: bool) -> tuple[str, bytes]:
    start = "-".join(last_part.removesuffix(".parquet").split("-")[:2])
    return _named(table, f"{start}-{'merged-full' if full else 'merged'}")


def _named(table: pa.Table, stem: str) -> tuple[str, bytes]:
    data = parquet_bytes(table, use_dictionary=["kind", "status"])
    return f"{stem}-{zlib.crc32(data):08x}.parquet", data


def listed(store: Store) -> dict[str, int]:
    return {name: size for name, size in store.sizes(FOLDER).items() if name.endswith(".parquet")}


def is_merged(name: str) -> bool:
    return "-merged-" in name


def is_full(name: str) -> bool:
    return "-merged-full-" in name


def parquet_bytes(table: pa.Table, use_dictionary: Sequence[str] = ()) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        compression="zstd",
        use_dictionary=list(use_dictionary),  # type: ignore[arg-type]
        write_statistics=False,
        write_page_checksum=True,
    )
    return sink.getvalue().to_pybytes()


def read(store: Store, name: str, size: int, columns: list[str]) -> pa.Table:
    """Some columns. A small segment is fetched and checked whole; a large one, only where those columns lie."""
    if size > _READ_WHOLE and "payload" not in columns:
        source: object = _Ranges(store, name, size)
    else:
        data = store.get(name)
        if data is None:
            raise Vanished(name)
        if (checksum := _CHECKSUM.search(name)) and zlib.crc32(data) != int(checksum[1], 16):
            raise Damaged("its checksum is wrong")
        source = pa.BufferReader(data)
    return parse(source, pa.schema([SCHEMA.field(column) for column in columns]))


def parse(source: object, schema: pa.Schema, optional: Sequence[str] = ()) -> pa.Table:
    try:
        file = pq.ParquetFile(cast(pa.NativeFile, source), page_checksum_verification=True, pre_buffer=False)
        for name in optional and set(optional) - set(file.schema_arrow.names):
            schema = schema.remove(schema.get_field_index(name))
        return file.read(schema.names, use_threads=False).select(schema.names).cast(schema)
    except (StoreError, Vanished):
        raise
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        # The store's own failures are StoreError, so an OSError here is Arrow's word for bad bytes.
        raise Damaged(" ".join(str(error).split())[:100]) from None


class _Ranges(io.RawIOBase):
    """An object as a file. It keeps the object's end, and reads further back only as far as it is asked to."""

    def __init__(self, store: Store, name: str, size: int) -> None:
        self._store, self._name, self._size = store, name, size
        self._position = 0
        self._tail = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, kept_from = self._position, self._size - len(self._tail)
        if start < kept_from:
            data = self._store.get_range(self._name, start, kept_from - start)
            if data is None or len(data) != kept_from - start:
                raise Vanished(self._name)
            self._tail, kept_from = data + self._tail, start
        data = self._tail[start - kept_from :][: size if size >= 0 else None]
        self._position += len(data)
        return data
