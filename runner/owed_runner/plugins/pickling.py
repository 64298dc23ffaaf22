"""Pickles a function with all that it reads, so that equal code and values give equal bytes in any process.

cloudpickle knows how to take functions and classes apart, but its bytes also hold file names, line numbers, random ids
and the order of sets. `FunctionPickler` leaves those out. Installed packages are referred to by name, and everything
else is copied, so the pickle is the whole of the user's part.
"""

import contextlib
import dis
import functools
import importlib.machinery
import io
import os
import pickle
import re
import sys
import sysconfig
import types
import typing
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from owed_runner.plugins.imports import OWN_PACKAGES

MOST_BYTES = 64_000_000
_PROTOCOL = 4
_PythonPickler: Any = pickle._Pickler
"""The base is the pure Python pickler, since the one that is written in C has no hook for sets or strings."""
_PLAIN: dict[type, str] = {kind: kind.__name__ for kind in (bool, float, bytes, str, tuple, list, dict, type)}
_PLAIN |= {types.NoneType: "none", int: "long", types.FunctionType: "global"}
_CLASS_ID = re.compile("[0-9a-f]{32}")
"""The random id that cloudpickle gives each class that it copies."""
_CACHED_FUNCTION = type(functools.cache(len))
_MODULE_PLACE = ("__file__", "__path__", "__cached__", "__spec__", "__loader__")
_EVALUATORS = frozenset({"eval", "exec", "query"})
"""pandas' `query` reads a variable as `@name`."""
_ON_THE_FIRST_LINE = bytes([0x80 | 13 << 3, 0])
"""An entry of a code object's line table: one instruction, on the line of the one before it, with no columns."""


class CannotPickle(Exception):
    """A value has no faithful copy. The message says why."""


class FunctionPickler(_PythonPickler):  # type: ignore[misc]
    """Pickles one value. `secrets` maps the keys that must not be stored to their names."""

    dispatch_table = cloudpickle.Pickler.dispatch_table
    dispatch = types.MappingProxyType({kind: getattr(_PythonPickler, f"save_{name}") for kind, name in _PLAIN.items()})
    """Python's own table. Importing dill, as `datasets` does, changes the one that this class would inherit."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._output = _LimitedBuffer()
        super().__init__(self._output, _PROTOCOL)
        self._secrets = secrets
        self._cloudpickle = cloudpickle.Pickler(io.BytesIO(), _PROTOCOL)
        self._texts: dict[str, str] = {}
        self._variables: dict[int, str] = {}
        self.code: list[types.CodeType] = []
        """All the code that was copied, nested functions included."""
        self.strings: set[str] = set()
        """The strings and paths that the code has as constants or in variables."""
        self.failed_in: list[str] = []
        """After an error: the variables that hold the value, from the innermost."""

    @property
    def texts(self) -> Collection[str]:
        """Every string in the pickle, however deep in a value it lies, and every name."""
        return self._texts.keys()

    def dumps(self, value: object) -> bytes:
        self.dump(value)
        return self._output.getvalue()

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        try:
            if type(obj) is str:
                super().save(self._texts.get(obj) or self._first_seen(obj))
            else:
                super().save(obj)
        except Exception:
            if (variable := self._variables.get(id(obj))) and variable not in self.failed_in:
                self.failed_in.append(variable)
            raise

    def memoize(self, obj: Any) -> None:
        """Whether two equal tuples are one object is an accident of the compiler, so they are written out each time."""
        if type(obj) not in (tuple, bytes):
            super().memoize(obj)

    def save_global(self, obj: Any, name: str | None = None) -> None:
        module = getattr(obj, "__module__", None)
        if module and not is_installed(module):
            raise CannotPickle(f"a {type(obj).__name__} is only saved by its name, which says nothing of its code")
        super().save_global(obj, name)

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if issubclass(kind, set | frozenset) and kind.__reduce__ in (set.__reduce__, frozenset.__reduce__):
            return kind, (sorted(obj, key=self._sort_key),), obj.__getstate__()
        if kind is functools.cached_property:
            return kind, (obj.func,), {"attrname": obj.attrname}
        if kind in (types.MethodType, types.BuiltinMethodType) and (module := _library_that_exports(obj)):
            return getattr, (module, obj.__name__)
        if kind is types.CodeType:
            return self._reduce_code(obj)
        if kind is _CACHED_FUNCTION and not is_installed(obj.__module__):
            return functools.cache, (obj.__wrapped__,)
        if obj is os.environ:
            return getattr, (os, "environ")
        if issubclass(kind, io.IOBase) and kind not in (io.StringIO, io.BytesIO):
            raise CannotPickle("it is an open file")
        if issubclass(kind, types.ModuleType):
            return self._reduce_module(obj)
        if kind is types.FunctionType:
            return self._reduce_function(obj)
        if issubclass(kind, type) or kind is typing.TypeVar:
            return self._reduce_class(obj)
        return NotImplemented

    def _first_seen(self, text: str) -> str:
        """The first string equal to this one, so that equal strings are saved as one object. Refuses a secret."""
        for secret, name in self._secrets.items():
            if secret in text:
                raise CannotPickle(f"it holds the value of {name}, and no key is ever stored")
        return self._texts.setdefault(text, text)

    def _sort_key(self, item: object) -> bytes:
        return ascii(item).encode() if type(item) in (str, int) else FunctionPickler(self._secrets).dumps(item)

    def _reduce_code(self, code: types.CodeType) -> Any:
        steps = {(each.opname, each.argval) for each in dis.get_instructions(code) if type(each.argval) is str}
        if steps & {("LOAD_GLOBAL", "globals"), ("IMPORT_NAME", "__main__")}:
            raise CannotPickle(f"{code.co_name} calls globals() or imports __main__, so nothing says what it reads")
        self.code.append(code)
        self.strings.update(_strings_in(code.co_consts))
        lines = _ON_THE_FIRST_LINE * (len(code.co_code) // 2)
        nowhere = code.replace(co_filename=f"<{code.co_name}>", co_firstlineno=1, co_linetable=lines)
        return self.dispatch_table[types.CodeType](nowhere)

    def _reduce_module(self, module: types.ModuleType) -> Any:
        if module.__name__ == "__main__":
            raise CannotPickle("it is the whole module __main__")
        with _copied_unless_installed(module.__name__):
            build, (name, *contents) = self.dispatch_table[types.ModuleType](module)
        if not contents:
            return build, (name,)
        variables = {key: value for key, value in contents[0].items() if key not in _MODULE_PLACE}
        self._note(variables)
        # The variables go in as the module's state, since they may refer back to the module.
        return build, (name, {}), variables

    def _reduce_function(self, function: types.FunctionType) -> Any:
        with _copied_unless_installed(function.__module__):
            reduced = self._cloudpickle.reducer_override(function)
        if reduced is not NotImplemented:
            for namespace in (each for each in reduced[1] if isinstance(each, dict)):
                for key in _MODULE_PLACE:
                    namespace.pop(key, None)
            read = {
                name: function.__globals__[name]
                for name in _names_in(function.__code__)
                if name in function.__globals__
            }
            # cloudpickle finds only those that the bytecode loads as globals.
            reduced[2][1]["__globals__"].update(read)
            self._note(read | _closure_and_defaults(function))
        return reduced

    def _reduce_class(self, cls: Any) -> Any:
        with _copied_unless_installed(cls.__module__):
            reduce = self._cloudpickle.reducer_override if isinstance(cls, type) else self.dispatch_table[type(cls)]
            reduced = reduce(cls)
        if reduced is NotImplemented:
            return reduced
        build, arguments, *state = reduced
        if state:  # Pickling an instance adds `__slotnames__` to its class.
            for key in ("__slotnames__", "__firstlineno__"):
                state[0][0].pop(key, None)
        without_id = [None if isinstance(each, str) and _CLASS_ID.fullmatch(each) else each for each in arguments]
        return build, tuple(without_id), *state

    def _note(self, variables: Mapping[str, object]) -> None:
        self._variables |= {id(value): name for name, value in variables.items()}
        self.strings.update(_strings_in(tuple(variables.values())))


class _LimitedBuffer(io.BytesIO):
    def write(self, data: Any, /) -> int:
        if self.tell() + len(data) > MOST_BYTES:
            raise CannotPickle(f"it takes the function past the limit of {MOST_BYTES:,} bytes")
        return super().write(data)


def is_installed(module_name: str | None) -> bool:
    """Whether a module comes from Python, owed or an installed package, and so is the same in every process."""
    package = (module_name or "").partition(".")[0]
    if package == "__main__" or package not in sys.modules:
        return False
    module = sys.modules[package]
    place = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    if package in OWN_PACKAGES or place is None:
        return package in OWN_PACKAGES or package in sys.stdlib_module_names
    is_machine_code = place.endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES))  # That can't be copied.
    return is_machine_code or _is_in_a_library(place)


@functools.cache
def _is_in_a_library(place: str) -> bool:
    path = Path(place)
    return path.is_relative_to(sysconfig.get_path("stdlib")) or bool({"site-packages", "dist-packages"} & {*path.parts})


@contextlib.contextmanager
def _copied_unless_installed(module_name: str | None) -> Iterator[None]:
    """Have cloudpickle copy from this module unless it is installed.

    By default it copies only from `__main__`, so an edit to a helper module would go unseen.
    """
    module = sys.modules.get(module_name or "")
    if module is None or is_installed(module_name) or module.__name__ in cloudpickle.list_registry_pickle_by_value():
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _library_that_exports(method: Any) -> types.ModuleType | None:
    """The installed module that exports this bound method, if any.

    `random.choice`, for example, is a method of a hidden generator, whose state is not the user's to copy.
    """
    name = type(method.__self__).__module__
    module = sys.modules.get(name) if name != "builtins" and is_installed(name) else None
    return module if getattr(module, getattr(method, "__name__", ""), None) is method else None


def _closure_and_defaults(function: types.FunctionType) -> dict[str, object]:
    code, found = function.__code__, dict(function.__kwdefaults__ or {})
    found |= zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            found[name] = cell.cell_contents
    return found


def _names_in(code: types.CodeType) -> Iterator[str]:
    """The names that it may look up among its globals, also in a class's body and in text that it evaluates."""
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    if _EVALUATORS.intersection(code.co_names):
        for text in _strings_in(code.co_consts):
            yield from re.findall(r"@(\w+)" if "query" in code.co_names else r"\w+", text)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner)


def _strings_in(values: tuple[object, ...] | frozenset[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str | Path):
            yield str(value)
        elif isinstance(value, tuple | frozenset):
            yield from _strings_in(value)
