"""Parsers for the file formats that hold rows, and the names and suffixes of those formats.

`detect.py` takes one open file, works out its format and calls the parser. `text.py` decodes text files for
`json_rows.py` (JSON and JSONL) and for `delimited.py` (CSV and TSV), which finds the header row with `header.py`.
`arrow.py` reads Parquet and Hugging Face tables. `column_marks.py` restores the values that `saving/` had to encode
to fit them into a table.
"""

from pathlib import PurePosixPath

FORMATS = ("jsonl", "json", "csv", "tsv", "plain-tsv", "parquet", "hf")
SUFFIXES = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".jsonlines": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
}


def format_of(name: str) -> str | None:
    """The format that a file's suffix stands for, ignoring a final .gz."""
    return SUFFIXES.get(PurePosixPath(name.lower().removesuffix(".gz")).suffix)
