"""From the name of a source to its rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from owed_loaders.errors import InputError
from owed_loaders.formats import jsonl
from owed_loaders.rows import Located


@dataclass(frozen=True)
class Source:
    location: str


@dataclass
class Findings:
    """What reading a source found besides its rows. It is complete once they have all been read."""

    notices: list[str] = field(default_factory=list)


def read_rows(source: Source, folder: Path, findings: Findings) -> Iterator[Located]:
    """The rows of a source, in order. A relative path starts at `folder`."""
    try:
        with (folder / Path(source.location).expanduser()).open("rb") as lines:
            yield from jsonl.read(lines, source.location)
    except OSError as error:
        raise InputError(f"{source.location} can't be read ({error.strerror}). Paths start at {folder}.") from None
