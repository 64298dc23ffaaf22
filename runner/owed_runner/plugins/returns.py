"""Reads from a metric's source which figures it can return, so that a misspelt `score` is found before a run."""

import ast
import contextlib
import re
from collections.abc import Iterator

from owed_runner.plugins import imports
from owed_runner.plugins.code import Code

_NUMBER_TYPES = ("float", "int")
_GIVE_A_NUMBER = (*_NUMBER_TYPES, "len", "round", "abs")


def figure_names(code: Code) -> frozenset[str] | None:
    """Every key that the function's result can have, which is none for a number. None if only running it can tell."""
    module = imports.parse(code.file.data, code.file.path)
    named = [node for node in ast.walk(module) if code.function in _bound_by(node)]
    if len(named) != 1 or not isinstance(function := named[0], ast.FunctionDef | ast.AsyncFunctionDef):
        return None
    if function.decorator_list:
        return None
    is_annotated = isinstance(function.returns, ast.Name) and function.returns.id in _NUMBER_TYPES
    names: set[str] = set()
    for value in _returned(function):
        if isinstance(value, ast.Dict):
            keys = [key.value for key in value.keys if isinstance(key, ast.Constant) and isinstance(key.value, str)]
            if len(keys) < len(value.keys):
                return None
            names.update(keys)
        elif not (is_annotated or _is_no_dict(value)):
            return None
    return frozenset(names)


def spells_out(code: Code, name: str) -> bool:
    """Whether the code could have this name as a key: it is a string there, a keyword, or fits an f-string."""
    nodes: list[ast.AST] = []
    for file in (code.file, *code.modules):
        with contextlib.suppress(SyntaxError, ValueError):  # Loading the metric says what is wrong with a module.
            nodes += ast.walk(imports.parse(file.data, file.path))
    return any(_spells(node, name) for node in nodes)


def _spells(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.JoinedStr):
        parts = [re.escape(str(each.value)) if isinstance(each, ast.Constant) else ".*" for each in node.values]
        return set(parts) != {".*"} and bool(re.fullmatch("".join(parts), name))
    return (isinstance(node, ast.Constant) and node.value == name) or (
        isinstance(node, ast.keyword) and node.arg == name
    )


def _bound_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.alias):
        return [getattr(node, "asname", None) or node.name]
    return [node.id] if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) else []


def _returned(node: ast.AST) -> Iterator[ast.expr]:
    """What a function's own `return` statements give, leaving out those of the functions inside it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return) and child.value:
            yield child.value
        elif not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):
            yield from _returned(child)


def _is_no_dict(value: ast.expr) -> bool:
    if isinstance(value, ast.IfExp):
        return _is_no_dict(value.body) and _is_no_dict(value.orelse)
    if isinstance(value, ast.Call):
        return isinstance(value.func, ast.Name) and value.func.id in _GIVE_A_NUMBER
    is_arithmetic = isinstance(value, ast.BinOp) and isinstance(value.op, ast.Div | ast.Mult | ast.Pow)
    return is_arithmetic or isinstance(value, ast.Constant)
