"""Notes all that this process reads while lm-eval builds a snapshot.

That gives the inputs of the cache's entry, and tells which files are the user's own and so must go into the bundle. A
build that reads what can't be fingerprinted, such as a URL or another program's output, is not cached.
"""

import contextlib
import os
import sys
import sysconfig
import tempfile
import traceback
from collections.abc import Iterable, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FrameType
from typing import Any

import yaml

import owed_loaders
import owed_runner
from owed_runner.lm_eval import cache
from owed_runner.lm_eval.cache import Input, Kind
from owed_runner.lm_eval.worker.index import PACKAGE, TASKS, is_packaged_task_code
from owed_runner.lm_eval.worker.module_state import module_files

_UNTRACEABLE = {"socket.connect", "subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"}
_READING_DATA = {"download", "test_docs", "validation_docs", "training_docs", "fewshot_docs"}
_NOT_FILES = ("/proc/", "/sys/", "/dev/")


class DependencyRecorder:
    """Records the files that lm-eval reads. Its hooks can't be removed, so a process must make only one."""

    def __init__(self, own_folders: Iterable[str]) -> None:
        """The user's own files are code that is not installed, what that opens, and all beneath `own_folders`."""
        self._own_folders = _prefixes(own_folders)
        self._installed = _prefixes(_installed_folders())
        self._standard = tuple(
            f"{sysconfig.get_path('stdlib')}/{name}{end}" for name in sys.stdlib_module_names for end in (".py", "/")
        )
        self._ignored = (*_NOT_FILES, *_prefixes([tempfile.gettempdir(), cache.folder()]))
        self._inputs: dict[tuple[Kind, str], Input] = {}
        self._is_paused = False
        self.is_complete = True
        self.own_files: set[Path] = set()
        for path in sys.path:
            self.note("listing", path)
        self.note("tree", str(TASKS))
        self._hook()

    def note(self, kind: Kind, name: str) -> Input:
        if (kind, name) not in self._inputs:
            with self.paused():
                self._inputs[kind, name] = Input.of(kind, name)
        return self._inputs[kind, name]

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For work whose inputs the caller notes by itself."""
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    def finish(self) -> list[Input] | None:
        """Stop watching. Gives the inputs, or None if not all of them are known."""
        self._is_paused = True
        for path in module_files():
            self.note("path", path)
        return list(self._inputs.values()) if self.is_complete else None

    def is_task_file(self, path: str) -> bool:
        return is_packaged_task_code(Path(path)) or not os.path.realpath(path).startswith(self._installed)

    def _hook(self) -> None:
        stat, load, get_code = os.stat, yaml.load, SourceFileLoader.get_code
        variables: Any = type(os.environ)
        get_variable = variables.__getitem__

        def watched_stat(path: Any, **options: Any) -> os.stat_result:  # os.stat raises no audit event.
            self._on_path("path", path)
            return stat(path, **options)

        def watched_load(stream: Any, Loader: Any) -> Any:  # A YAML file may include one with any name, anywhere.
            if isinstance(name := getattr(stream, "name", None), str) and not name.startswith(self._installed):
                self.own_files.add(Path(os.path.abspath(name)))
            return load(stream, Loader)

        def fresh_code(loader: Any, name: str) -> Any:  # Cached bytecode misses an edit within the same second.
            if os.path.realpath(loader.path).startswith(self._installed):
                return get_code(loader, name)
            self.own_files.add(Path(os.path.abspath(loader.path)))
            return loader.source_to_code(loader.get_data(loader.path), loader.path)

        def watched_variable(environment: Any, name: Any) -> Any:
            if not self._is_paused and isinstance(name, str) and self._is_task_code(sys._getframe(1)):
                self.note("variable", name)
            return get_variable(environment, name)

        os.stat, yaml.load, variables.__getitem__ = watched_stat, watched_load, watched_variable
        SourceFileLoader.get_code = fresh_code  # type: ignore[method-assign,assignment]
        for supported in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            supported.add(watched_stat)
        sys.addaudithook(self._on_event)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._is_paused:
            return
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_CREAT):
            path = self._on_path("path", arguments[0])
            if path and self._is_for_grading(path, sys._getframe(1)) and os.path.isfile(path):
                self.own_files.add(Path(path))
        elif event in ("os.listdir", "os.scandir"):
            self._on_path("listing", arguments[0] or ".")
        elif event in _UNTRACEABLE and not self._is_library_starting(sys._getframe(1)):
            self.is_complete = False

    def _on_path(self, kind: Kind, given: Any) -> str | None:
        """Note a path, and give it back in full, unless it is installed software or scratch space."""
        if self._is_paused or not isinstance(given, str | bytes | os.PathLike):
            return None
        path = os.path.abspath(os.fsdecode(given))
        if f"{path}/".startswith(self._ignored) or "/__pycache__" in path:
            return None
        self.note(kind, path)
        return None if path.startswith(self._installed) else path

    def _is_for_grading(self, path: str, frame: FrameType | None) -> bool:
        """Whether a file that is being opened is the user's own, and no part of the data, which the snapshot holds."""
        stack = [each.f_code for each, _ in traceback.walk_stack(frame)]
        if any(code.co_name in _READING_DATA for code in stack) and not path.endswith(".py"):
            return False
        callers = (code.co_filename for code in stack if not code.co_filename.startswith(("<", *self._standard)))
        return path.startswith(self._own_folders) or not next(callers, "").startswith(self._installed)

    def _is_task_code(self, frame: FrameType | None) -> bool:
        """Whether the nearest caller outside Python's frozen modules, such as `os`, is lm-eval's or the user's."""
        while frame and frame.f_code.co_filename.startswith("<frozen"):
            frame = frame.f_back
        path = frame.f_code.co_filename if frame else ""
        return path.startswith(f"{PACKAGE}/") or not path.startswith(self._installed)

    def _is_library_starting(self, frame: FrameType | None) -> bool:
        """Whether the module being imported, if any, is a library's. Many run a program to learn about the machine."""
        while frame and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        return frame is not None and frame.f_globals.get("__name__") != "__main__" and not self._is_task_code(frame)


def _installed_folders() -> list[Path | str]:
    """Python's own folders, those that hold installed distributions, and the packages of lm-eval and owed."""
    packages = [str(PACKAGE), *owed_runner.__path__, *owed_loaders.__path__]
    distributions = [path for path in sys.path if os.path.isdir(path) and any(Path(path).glob("*.dist-info"))]
    return [sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), *distributions, *packages]


def _prefixes(folders: Iterable[Path | str]) -> tuple[str, ...]:
    return tuple({os.path.join(form(each), "") for each in folders for form in (os.path.abspath, os.path.realpath)})
