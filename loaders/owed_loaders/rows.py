"""The row contract: whatever its source, a task is a JSON object."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

Json: TypeAlias = "bool | int | float | str | Sequence[Json] | Mapping[str, Json] | None"
Row: TypeAlias = dict[str, Json]


class Located(NamedTuple):
    """A row, with the place that an error about it should name."""

    row: Row
    file: str
    line: int

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"
