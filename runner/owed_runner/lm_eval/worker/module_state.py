"""Carries over what a task's code leaves in its modules' variables while it reads its data.

`process_docs` may collect a set of labels, say, which `process_results` then reads. Grading runs in another process,
which reads no data, and would silently find that set empty.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from owed_runner.lm_eval import values
from owed_runner.lm_eval.snapshot import ModuleState
from owed_runner.lm_eval.worker.index import PACKAGE

_DATA = (bool, int, float, str, bytes, tuple, frozenset, list, dict, set, type(None))


class ModuleStates:
    """Compares the variables of the tasks' modules with what they were when those had just been imported."""

    def __init__(self, is_task_code: Callable[[str], bool]) -> None:
        self._is_task_code = is_task_code
        self._seen = set(sys.modules)
        self._at_first: list[tuple[Any, dict[str, Any]]] = []

    def note_new_modules(self) -> None:
        for name in sys.modules.keys() - self._seen:
            if (path := _file_of(sys.modules[name])) and self._is_task_code(path):
                self._at_first.append((sys.modules[name], _variables(sys.modules[name])))
            self._seen.add(name)

    def changes(self) -> ModuleState:
        found: ModuleState = {}
        for module, before in self._at_first:
            for name, value in _variables(module).items():
                if name not in before or before[name] != value:
                    found.setdefault(_label(module), {})[name] = value
        return dict(sorted(found.items()))


def restore(state: ModuleState) -> None:
    """Give the loaded modules those values. A container is filled in place, since another module may hold it too."""
    for module in _modules() if state else ():
        for name, encoded in state.get(_label(module), {}).items():
            value, own = values.decode(encoded), vars(module).get(name)
            if isinstance(own, list) and isinstance(value, list):
                own[:] = value
            elif isinstance(own, dict | set) and isinstance(value, type(own)):
                own.clear()
                own.update(value)
            else:
                setattr(module, name, value)


def module_files() -> list[str]:
    return [path for module in _modules() if (path := _file_of(module))]


def _modules() -> Iterator[Any]:
    return (module for module in list(sys.modules.values()) if _file_of(module))


def _file_of(module: Any) -> str | None:
    """It asks for no attribute, since a lazy module would then import itself."""
    path = getattr(module, "__dict__", {}).get("__file__")
    return path if isinstance(path, str) and os.path.isabs(path) else None


def _label(module: Any) -> str:
    """A name for the module that is the same in the sweep's folder and in a copy of it."""
    path = Path(module.__file__)
    return f"lm_eval:{path.relative_to(PACKAGE)}" if path.is_relative_to(PACKAGE) else os.path.relpath(path)


def _variables(module: Any) -> dict[str, Any]:
    found = {}
    for name, value in list(vars(module).items()):
        if isinstance(value, _DATA) and not name.startswith("__"):
            with contextlib.suppress(Exception):  # It holds what can't be stored, such as a function or a model.
                found[name] = values.encode(value)
    return found
