"""What a result needs to be used in a notebook: a DataFrame of it, and a table in place of its `repr`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    import pandas as pd

    from owed_runner.display.document import Block


class Tabular(ABC):
    """A result that has rows and a report. The imports wait, so that a command pays for none of this."""

    def to_pandas(self) -> "pd.DataFrame":
        """Its rows, with the names and the unrounded values of its JSON."""
        return data_frame(self._rows())

    @abstractmethod
    def _rows(self) -> Iterable[object]:
        """The rows of its DataFrame. Each is a dataclass or a dict."""

    @abstractmethod
    def _blocks(self) -> Iterable["Block"]:
        """The report that is shown for it."""

    def _repr_html_(self) -> str:
        from owed_runner.display.document import as_html

        return as_html(self._blocks())

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"text/plain": str(self), "text/html": self._repr_html_()}

    def __str__(self) -> str:
        from owed_runner.display.document import as_text

        return as_text(self._blocks())


def data_frame(rows: Iterable[object], columns: Iterable[str] | None = None) -> "pd.DataFrame":
    """A DataFrame whose nested values are plain lists and dicts. With `columns`, it has them even if it is empty."""
    import pandas as pd

    records: list[Mapping[str, object]] = [msgspec.to_builtins(row) for row in rows]
    return pd.DataFrame(records, columns=None if columns is None else list(columns))
