"""Compiles and runs a template in Jinja's sandbox, set up to be deterministic and to fail on a missing value.

templates.py imports this module only for a template that needs Jinja.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property

import jinja2
from jinja2 import meta, nodes
from jinja2.runtime import Context, TemplateReference

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.sweep.cell_lists import parse_list
from owed_runner.sweep.jinja_limits import LimitedEnvironment, budget, built
from owed_runner.sweep.limits import LimitError

_RESULT = "result"
_COLLECTIONS = (list, tuple, dict, Iterator)


class _MissingColumn(jinja2.StrictUndefined):
    """A column that a row lacks or holds as null. It can be tested, and any other use is an error."""

    def __bool__(self) -> bool:  # type: ignore[override]
        return False


def _printable(value: object) -> object:
    """Refuse to print a value that has no meaningful, repeatable text."""
    if type(value) is str:
        return built(value)
    if value is None:
        raise ValueError("it would print a null value")
    if isinstance(value, TemplateReference):
        raise ValueError('"self" is a word of Jinja here. Write row["self"] for a column')
    if not isinstance(value, jinja2.Undefined) and (callable(value) or isinstance(value, Iterator)):
        # Its text would hold a memory address, and so differ in every run.
        raise ValueError("it would print a function or a generator. Call it, or add a filter such as join")
    return built(value)


def _to_json(value: Json, indent: int | None = None) -> str:
    """Replaces Jinja's `tojson`, which adds HTML escapes that a model should not see."""
    if isinstance(value, jinja2.Undefined):
        value._fail_with_undefined_error()
    return json.dumps(value, ensure_ascii=False, indent=indent, sort_keys=True)


@cache
def _environment() -> LimitedEnvironment:
    # The optimizer is off, since its time grows with the cube of an expression's depth.
    environment = LimitedEnvironment(
        undefined=_MissingColumn, finalize=_printable, keep_trailing_newline=True, optimized=False
    )
    del environment.filters["random"], environment.globals["lipsum"]
    environment.filters["tojson"] = _to_json
    environment.filters["parse_list"] = parse_list
    environment.tests["none"] = lambda value: value is None or isinstance(value, jinja2.Undefined)
    environment.limit_filters()
    return environment


class Compiled:
    """A parsed template, with what its syntax tree says about the columns that it uses."""

    def __init__(self, text: str, field: str, functions: Mapping[str, Callable[..., str]]) -> None:
        try:
            self._compile(text, functions)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"{field} is not a valid template (its line {error.lineno}): {error.message}") from None
        except LimitError as error:
            raise LimitError(f"{field}: {error}") from None
        except (RecursionError, SyntaxError, MemoryError):  # Python's compiler has limits of its own on nesting.
            raise LimitError(
                f"{field} is nested too deeply. The limits are 20 loops, about 90 blocks, and a chain of about 190 "
                "operators or filters. Split it up with {% set %}."
            ) from None
        except ValueError:
            raise LimitError(f"{field} has a number past the limit of 4,300 digits. Put it in quotes.") from None

    def _compile(self, text: str, functions: Mapping[str, Callable[..., str]]) -> None:
        environment = _environment()
        environment.check_source(text)
        tree = environment.parse(text)
        self._template = environment.limited(environment.parse(text))
        self._globals = dict(environment.globals)
        loaded = {name.name for name in tree.find_all(nodes.Name) if name.ctx == "load"}
        called = {call.node.name for call in tree.find_all(nodes.Call) if isinstance(call.node, nodes.Name)}
        with budget:  # This evaluates the constants too.
            undeclared = meta.find_undeclared_variables(tree)
        self.needed = undeclared - {"row"} - (called & functions.keys())
        """The variables that must come from the row."""
        self._names = self.needed | (loaded & self._globals.keys())
        self._globals |= {name: functions[name] for name in called & functions.keys()}
        self.optional = set(_optional_names(tree))
        """The variables that it expects may be missing."""
        self._uses_row = "row" in loaded
        self.columns = self.needed | set(_row_keys(tree))
        """The needed variables, and the names in `row["name"]`."""
        self.looped = set(_looped_names(tree)) & self.needed
        """The variables that it loops over or joins."""
        self.pieces = _plain_pieces(tree)
        self._is_trimmed = text == text.strip()
        expression = _lone_expression(tree)
        self.lone_name = expression.name if isinstance(expression, nodes.Name) else None
        """The variable's name, if the template is just `{{ name }}`."""
        self._expression = None if self.lone_name else expression

    def render(self, row: Mapping[str, Json]) -> str:
        with budget:
            return LimitedEnvironment.concat(self._template.root_render_func(self._context(row)))

    def value(self, row: Mapping[str, Json]) -> Json:
        """If the template is one expression that gives a list or a table, that value. Otherwise the rendered text."""
        if self._expression is None:
            return self.render(row)
        assignment, context = self._assignment, self._context(row)
        with budget:
            list(assignment.root_render_func(context))
            if isinstance(value := context.vars[_RESULT], _COLLECTIONS):
                return _as_json(value)
            if self._is_trimmed:
                return str(_printable(value))
        return self.render(row)

    @cached_property
    def _assignment(self) -> jinja2.Template:
        """A template that stores the lone expression's value in a variable, where printing would make it text."""
        store = nodes.Assign(nodes.Name(_RESULT, "store"), self._expression, lineno=1)
        return _environment().limited(nodes.Template([store], lineno=1))

    def _context(self, row: Mapping[str, Json]) -> Context:
        """The variables for one rendering."""
        known = self._globals | {name: value for name in self._names if (value := row.get(name)) is not None}
        if self._uses_row:
            known["row"] = row.get("row", {name: value for name, value in row.items() if value is not None})
        return self._template.new_context(known, shared=True)


def _as_json(value: object) -> Json:
    if isinstance(value, jinja2.Undefined):
        value._fail_with_undefined_error()
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, _COLLECTIONS):
        return [_as_json(item) for item in value]
    return value if value is None or isinstance(value, int | float) else str(_printable(value))


def _lone_expression(tree: nodes.Template) -> nodes.Expr | None:
    """The template's one expression, if there is nothing else in it but white space."""
    if len(tree.body) != 1 or not isinstance(output := tree.body[0], nodes.Output):
        return None
    parts = [node for node in output.nodes if not isinstance(node, nodes.TemplateData) or node.data.strip()]
    return parts[0] if len(parts) == 1 and not isinstance(parts[0], nodes.TemplateData) else None


def _optional_names(tree: nodes.Template) -> Iterator[str]:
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
    """Split a parsed template into text and column names, each with whether it is a column, or give None.

    This finds the plain templates that templates.py can't recognise without Jinja, such as one with a comment.
    """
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
