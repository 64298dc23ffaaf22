"""Templates over a task's row, with error messages that name the sweep's key and the row.

A template of nothing but text and `{{ column }}` is filled in here, and any other by Jinja (jinja.py). This shortcut
stays because goals of docs/speed.md need it: through Jinja a plan takes about a fifth longer, which misses 1 s for
10,000 few-shot tasks. tests/runner/sweep/test_templates.py checks that both ways give the same text.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from owed_loaders.errors import InputError, header_hint, listing
from owed_loaders.rows import Json, Located, Row
from owed_runner.sweep.cell_lists import list_in
from owed_runner.sweep.limits import MAX_TEXT, LimitError

if TYPE_CHECKING:
    from owed_runner.sweep.jinja import Compiled

_COLLECTIONS = (list, dict)
_COLUMN = re.compile(r"(?<!\{)\{\{ *([A-Za-z_][A-Za-z0-9_]*) *\}\}")
_SYNTAX = re.compile(r"\{[{%#]|\r")
_RESERVED = re.compile(r"[Tt]rue|[Ff]alse|[Nn]one|not|self|row|range|dict|namespace|cycler|joiner")
"""Names that mean something to Jinja, so a template that has one is left to it."""


class Template:
    """One template from the sweep, and what is known of the columns that it uses."""

    def __init__(self, text: str, field: str, functions: Mapping[str, Callable[..., str]] = {}) -> None:
        """`field` is the template's key in the sweep, for messages.

        It may call `functions`, and a column may share the name of one that it doesn't call.
        """
        self.text, self.field, self._functions = text, field, functions
        self._pieces = _plain_pieces(text)
        self.columns = self._needed = {piece for piece, is_column in self._pieces or () if is_column}
        """The columns that it names."""
        self.looped: set[str] = set()
        """The columns that it loops over or joins, and so expects to be lists."""
        self._optional: set[str] = set()
        non_blank = [(piece, is_column) for piece, is_column in self._pieces or () if piece.strip()]
        self._lone_name = non_blank[0][0] if len(non_blank) == 1 and non_blank[0][1] else None
        if self._pieces is None:
            compiled = self._compiled
            self._pieces, self._lone_name, self._needed = compiled.pieces, compiled.lone_name, compiled.needed
            self.columns, self.looped, self._optional = compiled.columns, compiled.looped, compiled.optional

    def __reduce__(self) -> tuple[type["Template"], tuple[str, str]]:
        return Template, (self.text, self.field)

    def render(self, row: Mapping[str, Json]) -> str:
        """Render a row, letting any exception through. `render_task` turns those into messages."""
        if self._pieces is not None:
            text = ""
            for piece, is_column in self._pieces:
                if type(value := row.get(piece) if is_column else piece) not in (str, int):
                    break
                text += str(value)
                if len(text) > MAX_TEXT:
                    break
            else:
                return text
        return self._compiled.render(row)

    def render_task(self, task: Located) -> str:
        """Render a task. Any failure is an InputError that says which template failed on which row."""
        try:
            return self.render(task.row)
        except Exception as error:
            raise self._error(error, task) from None

    def value_of(self, task: Located) -> Json:
        """If the template is one `{{ expression }}` that gives a list or a table, that value. Otherwise its text."""
        if self._lone_name and isinstance(value := task.row.get(self._lone_name), _COLLECTIONS):
            return value
        try:
            return self._compiled.value(task.row) if self._pieces is None else self.render(task.row)
        except Exception as error:
            raise self._error(error, task) from None

    def is_null_on(self, task: Located) -> bool:
        """Whether the template is one `{{ column }}`, which this row holds as null. Rendering it would fail."""
        return self._lone_name is not None and task.row.get(self._lone_name, "") is None

    def has_only_empty_cells(self, row: Mapping[str, Json]) -> bool:
        """Whether each column that it names is null in the row, or is absent and left for `check_columns` to find."""
        checked = self._needed - self._optional
        return bool(self.columns) and all(
            row[name] is None if name in row else name in checked for name in self.columns
        )

    def check_columns(self, columns: Iterable[str], source: str) -> None:
        """Catch a misspelt name that rendering would let pass, as in `{% if hnit %}`."""
        known = list(columns)
        if unknown := sorted(self._needed - self._optional - set(known)):
            raise InputError(
                f'{self.field} uses "{unknown[0]}", but {source} has the columns {listing(known)}.{header_hint(source)}'
            )

    @cached_property
    def _compiled(self) -> "Compiled":
        from owed_runner.sweep.jinja import Compiled

        return Compiled(self.text, self.field, self._functions)

    def _error(self, error: Exception, task: Located) -> InputError:
        if isinstance(error, RecursionError):
            error = LimitError("it calls itself too deeply. Give its macro or recursive loop an end.")
        elif isinstance(error, MemoryError):
            error = LimitError("it needs more memory than there is. Build less.")
        return (LimitError if isinstance(error, LimitError) else InputError)(self._failure(error, task))

    def _failure(self, error: Exception, task: Located) -> str:
        import jinja2

        row: Row = task.row
        if isinstance(error, InputError):
            return f"{self.field} fails on {task.place}: {error}"
        if isinstance(error, jinja2.UndefinedError):
            for name in sorted(self._needed):
                if row.get(name) is None and repr(name) in str(error):
                    null = "holds it as null, and " if name in row else ""
                    columns = f"{listing(row)}.{header_hint(task.file)}"
                    return f'{self.field} uses "{name}", but {task.place} {null}has the columns {columns}'
        hint = header_hint(task.file) if isinstance(error, jinja2.UndefinedError) else ""
        return f"{self.field} fails on {task.place}: {error}. That row has the columns {listing(row)}.{hint}"


def _plain_pieces(text: str) -> list[tuple[str, bool]] | None:
    """Split a template into text and column names, each with whether it is a column. None if it needs Jinja."""
    parts = _COLUMN.split(text)
    if any(map(_SYNTAX.search, parts[::2])) or any(map(_RESERVED.fullmatch, parts[1::2])):
        return None
    return [(part, bool(number % 2)) for number, part in enumerate(parts) if part]


def list_from(template: Template, task: Located, of: str) -> list[Json]:
    """The non-empty list that a template gives.

    Text that spells a list counts, since that is how a CSV holds one. `of` names the items, for the error message.
    """
    value = template.value_of(task)
    items = list_in(value, task.place) if isinstance(value, str) else value
    if not isinstance(items, list) or not items:
        raise InputError(f"{template.field} must give a list of {of}, but on {task.place} it gives {value!r:.80}.")
    return items


def texts_from(templates: Sequence[Template], task: Located) -> list[str]:
    """All the texts that the templates give. Each gives one, or a list of them."""
    texts: list[str] = []
    for template in templates:
        value = template.value_of(task)
        texts += [text_from(each, template, task) for each in value] if isinstance(value, list) else [str(value)]
    return texts


def text_from(value: Json, template: Template, task: Located) -> str:
    """One item of the list that `template` gave, as text. A null is an error."""
    if value is None:
        raise InputError(f"{template.field} gives a list with a null in it on {task.place}. Mend that row.")
    return str(value)
