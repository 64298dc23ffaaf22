"""The row type and its limits. Whatever its source, a task is a JSON object."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from owed_loaders.errors import InputError

Json: TypeAlias = "bool | int | float | str | Sequence[Json] | Mapping[str, Json] | None"
Row: TypeAlias = dict[str, Json]

MAX_SIZE = 64_000_000
"""The largest row allowed, in characters for a text file and in bytes for an Arrow table."""
MAX_DEPTH = 100
"""The deepest nesting of lists and objects allowed, counting the row itself."""


class Located(NamedTuple):
    """A row, with the file and line that it came from."""

    row: Row
    file: str
    line: int
    has_lines: bool = True
    """False for Parquet and Hugging Face, where `line` counts rows."""

    @property
    def place(self) -> str:
        """The row's position as an error message gives it, such as `tasks.csv:12`."""
        return f"{self.file}:{self.line}" if self.has_lines else f"{self.file}, row {self.line}"


def too_large(place: str) -> InputError:
    return InputError(
        f"{place}: this row is over the limit of {MAX_SIZE:,} characters. "
        "Look for an unclosed quote, or move large content to a file of its own."
    )


def too_deep(place: str) -> InputError:
    return InputError(f"{place}: this row is nested past the limit of {MAX_DEPTH} levels. Flatten it.")


def is_too_deep(value: Json) -> bool:
    """Whether `value` is nested more than MAX_DEPTH levels deep."""
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
        if not level:
            return False
    return True
