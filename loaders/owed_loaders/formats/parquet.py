"""Parquet files."""

from collections.abc import Iterator
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from owed_loaders.errors import InputError
from owed_loaders.formats import arrow
from owed_loaders.rows import Located
from owed_loaders.source import cause


def read(stream: IO[bytes], name: str) -> Iterator[Located]:
    try:
        file = pq.ParquetFile(stream, page_checksum_verification=True)
        yield from arrow.read(file.schema_arrow, file.iter_batches(arrow.BATCH, use_threads=False), name)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"{name} can't be read as Parquet ({cause(error)}). Copy it again, or set `format` if it is something else."
        ) from None
