"""Jinja templates over a row: sandboxed, deterministic, and loud about a missing value."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, cached_property

import jinja2
from jinja2 import meta, nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from owed_loaders.errors import InputError, header_hint, listing
from owed_loaders.rows import Json, Located, Row

_RESULT = "result"
_COLLECTIONS = (list, tuple, dict, Iterator)


class _Absent(jinja2.StrictUndefined):
    """A column that a row lacks or holds as null. It can be tested, and any other use is an error."""

    def __bool__(self) -> bool:  # type: ignore[override]
        return False


def _printable(value: object) -> object:
    if value is None:
        raise ValueError("it would print a null value")
    if not isinstance(value, jinja2.Undefined) and (callable(value) or isinstance(value, Iterator)):
        # Its text would hold a memory address, and so differ in every run.
        raise ValueError("it would print a function or a generator. Call it, or add a filter such as join")
    return value


def _to_json(value: Json, indent: int | None = None) -> str:
    """Jinja's own filter escapes for HTML, which a model should not see."""
    if isinstance(value, jinja2.Undefined):
        value._fail_with_undefined_error()
    return json.dumps(value, ensure_ascii=False, indent=indent, sort_keys=True)


@cache
def _environment() -> jinja2.Environment:
    environment = ImmutableSandboxedEnvironment(undefined=_Absent, finalize=_printable, keep_trailing_newline=True)
    del environment.filters["random"], environment.globals["lipsum"]
    environment.filters["tojson"] = _to_json
    environment.tests["none"] = lambda value: value is None or isinstance(value, jinja2.Undefined)
    return environment


class Template:
    def __init__(self, text: str, field: str, functions: Mapping[str, Callable[..., str]] = {}) -> None:
        """`field` is its key in the sweep, for messages. A column may have the name of a function that isn't called."""
        self.text, self.field = text, field
        environment = _environment()
        try:
            tree = environment.parse(text)
            self._template = environment.from_string(text)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"{field} is not a valid template (its line {error.lineno}): {error.message}") from None
        self._globals = dict(environment.globals)
        loaded = {name.name for name in tree.find_all(nodes.Name) if name.ctx == "load"}
        called = {call.node.name for call in tree.find_all(nodes.Call) if isinstance(call.node, nodes.Name)}
        self._needed = meta.find_undeclared_variables(tree) - {"row"} - (called & functions.keys())
        self._names = self._needed | (loaded & self._globals.keys())
        self._globals |= {name: functions[name] for name in called & functions.keys()}
        self._optional = set(_guarded_names(tree))
        self._uses_row = "row" in loaded
        self.columns = self._needed | set(_row_keys(tree))
        """The columns that it names."""
        self.looped = set(_looped_names(tree)) & self._needed
        """The columns that it takes for lists."""
        self._pieces = _plain_pieces(tree)
        self._expression = _lone_expression(tree)

    def __reduce__(self) -> tuple[type["Template"], tuple[str, str]]:
        return Template, (self.text, self.field)

    def render(self, row: Mapping[str, Json]) -> str:
        """Raises whatever the template does. `render_task` turns that into a message."""
        if self._pieces is not None:
            text = ""
            for piece, is_column in self._pieces:
                if type(value := row.get(piece) if is_column else piece) not in (str, int):
                    break
                text += str(value)
            else:
                return text
        return "".join(self._template.root_render_func(self._context(row)))

    def render_task(self, task: Located) -> str:
        try:
            return self.render(task.row)
        except Exception as error:
            raise InputError(self._failure(error, task)) from None

    def value_of(self, task: Located) -> Json:
        """The list or table that a template of one `{{ expression }}` stands for. Any other gives its text."""
        if isinstance(self._expression, nodes.Name):
            value = task.row.get(self._expression.name)
        elif self._expression is None:
            value = None
        else:
            try:
                context = self._context(task.row)
                list(self._assignment.root_render_func(context))
                value = context.vars[_RESULT]
                return _plain(value) if isinstance(value, _COLLECTIONS) else self._text_around(value, task)
            except Exception as error:
                raise InputError(self._failure(error, task)) from None
        return value if isinstance(value, list | dict) else self.render_task(task)

    def _text_around(self, value: object, task: Located) -> str:
        return str(_printable(value)) if self.text == self.text.strip() else self.render(task.row)

    @cached_property
    def _assignment(self) -> jinja2.Template:
        store = nodes.Assign(nodes.Name(_RESULT, "store"), self._expression, lineno=1)
        return _environment().from_string(nodes.Template([store], lineno=1).set_environment(_environment()))  # type: ignore[arg-type]

    def _context(self, row: Mapping[str, Json]) -> Context:
        known = self._globals | {name: value for name in self._names if (value := row.get(name)) is not None}
        if self._uses_row:
            known["row"] = row.get("row", {name: value for name, value in row.items() if value is not None})
        return self._template.new_context(known, shared=True)

    def check_columns(self, columns: Iterable[str], source: str) -> None:
        """Catch a misspelt name that rendering lets by, as in `{% if hnit %}`."""
        known = list(columns)
        if unknown := sorted(self._needed - self._optional - set(known)):
            raise InputError(
                f'{self.field} uses "{unknown[0]}", but {source} has the columns {listing(known)}.{header_hint(source)}'
            )

    def _failure(self, error: Exception, task: Located) -> str:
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


def _plain(value: object) -> Json:
    if isinstance(value, jinja2.Undefined):
        value._fail_with_undefined_error()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, _COLLECTIONS):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, int | float) else str(_printable(value))


def _lone_expression(tree: nodes.Template) -> nodes.Expr | None:
    if len(tree.body) != 1 or not isinstance(output := tree.body[0], nodes.Output):
        return None
    parts = [node for node in output.nodes if not isinstance(node, nodes.TemplateData) or node.data.strip()]
    return parts[0] if len(parts) == 1 and not isinstance(parts[0], nodes.TemplateData) else None


def _guarded_names(tree: nodes.Template) -> Iterator[str]:
    """Names that the template expects may be missing: `x is defined`, `x | default(…)`."""
    for node in tree.find_all((nodes.Test, nodes.Filter)):
        assert isinstance(node, nodes.Test | nodes.Filter)
        if node.name in ("defined", "undefined", "default", "d") and isinstance(node.node, nodes.Name):
            yield node.node.name


def _looped_names(tree: nodes.Template) -> Iterator[str]:
    joined = (node.node for node in tree.find_all(nodes.Filter) if node.name == "join")
    for each in (*joined, *(loop.iter for loop in tree.find_all(nodes.For))):
        if isinstance(each, nodes.Name):
            yield each.name


def _row_keys(tree: nodes.Template) -> Iterator[str]:
    """The names in `row["name"]`."""
    for item in tree.find_all(nodes.Getitem):
        if isinstance(item.node, nodes.Name) and item.node.name == "row" and isinstance(item.arg, nodes.Const):
            yield str(item.arg.value)


def _plain_pieces(tree: nodes.Template) -> list[tuple[str, bool]] | None:
    """A template of nothing but text and `{{ column }}`, as pieces to join: several times faster than Jinja."""
    pieces = []
    for output in tree.body:
        if not isinstance(output, nodes.Output):
            return None
        for node in output.nodes:
            if isinstance(node, nodes.TemplateData):
                pieces.append((node.data, False))
            elif isinstance(node, nodes.Name):
                pieces.append((node.name, True))
            else:
                return None
    return pieces
