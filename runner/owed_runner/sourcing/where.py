"""`where`: keeping the rows whose columns have certain values."""

import json
from collections.abc import Iterable, Iterator, Mapping

from owed_loaders.errors import InputError, header_hint, listing
from owed_loaders.rows import Json, Located
from owed_loaders.sources import Findings
from owed_runner.sourcing.column_names import text_of
from owed_runner.sourcing.loose_text import LooseText
from owed_runner.sweep.templates import Template

_VALUES_SHOWN = 12


class Where:
    def __init__(self, where: Json, field: str) -> None:
        """`where` gives each column a value or a list of them, or is a Jinja expression."""
        self._field = field
        self._test = Template(f"{{% if {where} %}}yes{{% endif %}}", field) if isinstance(where, str) else None
        table = where if isinstance(where, Mapping) else {}
        self._allowed = {
            column: {text_of(each) for each in (values if isinstance(values, list) else [values])}
            for column, values in table.items()
        }
        self.columns = self._test.columns if self._test else set(table)

    def filter(self, tasks: Iterable[Located], findings: Findings) -> Iterator[Located]:
        columns: dict[str, object] = {}
        seen: dict[str, dict[str, None]] = {column: {} for column in self._allowed}
        unmet = {(column, value) for column, values in self._allowed.items() for value in values}
        kept, file = 0, ""
        for task in tasks:
            columns.update(task.row)
            file = task.file
            values = {column: text_of(task.row[column]) for column in seen if task.row.get(column) is not None}
            for column, value in values.items():
                unmet.discard((column, value))
                if len(seen[column]) <= _VALUES_SHOWN:
                    seen[column][value[:40]] = None
            matches = all(values.get(column) in allowed for column, allowed in self._allowed.items())
            if matches and (self._test is None or self._test.render_task(self._loosened(task))):
                kept += 1
                yield task
        self._check_columns(list(columns), file)
        # A misspelt value would otherwise drop tasks in silence.
        doubts = [
            f'no row has the {column} "{value}". Its values include {_quoted(seen[column])}.'
            for column, value in sorted(unmet)
        ]
        if not kept:
            raise InputError(f"{self._field} matches no row: {doubts[0] if doubts else 'loosen it.'}")
        for doubt in doubts:
            findings.note(f"where: {doubt}")

    @staticmethod
    def _loosened(task: Located) -> Located:
        row = {name: LooseText(value) if isinstance(value, str) else value for name, value in task.row.items()}
        return task._replace(row=row)

    def _check_columns(self, columns: list[str], file: str) -> None:
        if self._test:
            self._test.check_columns(columns, file)
        for column in self._allowed:
            if column not in columns:
                raise InputError(
                    f'{self._field} names "{column}", but the source has the columns {listing(columns)}.'
                    + header_hint(file)
                )


def _quoted(values: Iterable[str]) -> str:
    return ", ".join(json.dumps(each, ensure_ascii=False) for each in values)
