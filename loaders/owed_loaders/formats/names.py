"""The names of the file formats, and the suffixes that stand for them."""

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
    return SUFFIXES.get(PurePosixPath(name.lower().removesuffix(".gz")).suffix)
