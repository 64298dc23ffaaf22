"""Takes a sweep that a program gives as a dict, and writes it as the text that a sweep file would have.

What TOML can't hold is set beside that text. A function becomes a generated file, and a table of tasks gets a name.
"""

import numbers
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import tomli_w

from owed_loaders.errors import InputError
from owed_loaders.rows import MAX_DEPTH
from owed_runner.plugins.functions import as_file
from owed_runner.sweep.environment import exported_secrets
from owed_runner.sweep.file import Unsaved, nested_too_deep
from owed_runner.sweep.section import dotted, within

_Keys: TypeAlias = tuple[str | int, ...]
_BENCHMARK = r"(benchmarks/[^/]*|defaults(/benchmarks?)?)"
_MODEL = r"(models/[^/]*|defaults(/models?)?)"
_SOURCE = re.compile(rf"{_BENCHMARK}(/fewshot)?/source")
_GRADER = re.compile(rf"{_BENCHMARK}/graders/\d+")
_EXTRACTOR = re.compile(rf"{_BENCHMARK}(/graders/\d+)?/extract")
_PLUG_IN = re.compile(
    rf"({_MODEL}/agent|{_BENCHMARK}/(setup|teardown|validate|metrics/\d+|graders/\d+|(graders/\d+/)?extract))"
    r"(/function|/python)?"
)
"""The places where a function may stand, as keys joined by slashes. A new key that takes a plug-in goes here too."""


def from_python(sweep: Mapping[str, Any]) -> Unsaved:
    """Its paths start at the working directory, and its run is called "sweep" unless it has a `name`."""
    converter, label = _Converter(), "the sweep"
    with within(label):
        text = tomli_w.dumps(converter.table(sweep, ()))
    return Unsaved(Path("sweep.toml"), label, text, converter.files, converter.tables)


class _Converter:
    """Copies a dict into TOML's types, and collects its functions and tables of tasks."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self.tables: dict[str, object] = {}
        self._references: dict[int, str] = {}

    def table(self, given: Mapping[Any, object], keys: _Keys) -> dict[str, object]:
        """A key whose value is None is left out, as if it were not there."""
        return {str(key): self._value(value, (*keys, str(key))) for key, value in given.items() if value is not None}

    def _value(self, value: Any, keys: _Keys) -> object:
        if len(keys) > MAX_DEPTH:
            raise nested_too_deep()
        path = "/".join(str(key).replace("/", "_") for key in keys)
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, str):
            if not value.isascii() and re.search("[\ud800-\udfff]", value):
                raise InputError(f"{dotted(keys)} holds half of a surrogate pair, which is no text. Remove it.")
            return str.__str__(value)
        if _SOURCE.fullmatch(path):
            return self._name_table(value, keys)
        if callable(value):
            return self._plug_in(value, path, keys)
        if isinstance(value, Mapping):
            table = self.table(value, keys)
            return {"kind": "python"} | table if _GRADER.fullmatch(path) and "function" in table else table
        if hasattr(value, "tolist"):  # NumPy's numbers and arrays.
            value = value.tolist()
        if isinstance(value, list | tuple | range):
            return [self._value(item, (*keys, position)) for position, item in enumerate(value)]
        if isinstance(value, numbers.Real):
            return value if isinstance(value, bool) else int(value) if isinstance(value, int) else float(value)
        what = "None" if value is None else f"a {type(value).__name__}"
        raise InputError(f"{dotted(keys)} is {what}, which a sweep can't hold. Give text, a number, a list or a dict.")

    def _name_table(self, table: object, keys: _Keys) -> str:
        if isinstance(table, Iterator):
            raise InputError(f"{dotted(keys)} can be read only once, and a plan would use it up. Give list() of it.")
        name = next((name for name, known in self.tables.items() if known is table), None)
        name = name or f"<{type(table).__name__} of {dotted(keys[:-1])}>"
        self.tables[name] = table
        return name

    def _plug_in(self, function: Callable[..., object], path: str, keys: _Keys) -> object:
        if not _PLUG_IN.fullmatch(path):
            raise InputError(
                f"{dotted(keys)} is a function, which only agent, extract, setup, teardown, validate and the entries "
                "of the lists graders and metrics can be. A prompt or a target is a template over the task's columns."
            )
        if id(function) not in self._references:
            with within(dotted(keys)):
                generated = as_file(function, exported_secrets())
            self.files[generated.file.path] = generated.file.data
            self._references[id(function)] = generated.reference
        reference = self._references[id(function)]
        if _GRADER.fullmatch(path):
            return {"kind": "python", "function": reference}
        return {"python": reference} if _EXTRACTOR.fullmatch(path) else reference
