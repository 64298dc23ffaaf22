"""Noticing that a plug-in looked for a file which it names, which the sweep's folder has, and which its copy lacks.

Code that globs, tests whether a file exists, or swallows the error would otherwise go on without it, and be believed.
"""

import json
import os
import sys
from typing import Any

LEFT_OUT = "OWED_LEFT_OUT"
"""The environment variable that lists those files and folders."""
_EVENTS = {"open", "os.listdir", "os.scandir"}


class Tripwire:
    def __init__(self) -> None:
        """It watches only where there is something to watch for."""
        self._names: list[str] = json.loads(os.environ.pop(LEFT_OUT, "[]"))
        self._home, self._missed, self._stat = os.getcwd(), list[str](), os.stat
        if self._names:
            sys.addaudithook(self._audit)
            os.stat = self._watched_stat  # It raises no audit event.
            for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
                abilities.add(os.stat)

    def advice(self) -> str | None:
        if not self._missed:
            return None
        return f"it looked for {self._missed[0]}, which its identity doesn't cover: list this one in depends_on"

    def _watched_stat(self, path: Any, **options: Any) -> os.stat_result:
        try:
            return self._stat(path, **options)
        except FileNotFoundError:
            self._note(path)
            raise

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen" and arguments[2] is None:
            for word in arguments[1]:
                self._note(word)
        elif event in _EVENTS and not (event == "open" and arguments[2] & os.O_CREAT):
            self._note(arguments[0])

    def _note(self, path: object) -> None:
        if not isinstance(path, str | os.PathLike) or "\0" in str(path) or not str(path):
            return
        # A trial's current folder stands for the copy too.
        for relative in {os.path.relpath(path, base) for base in (self._home, self._current)}:
            if any(f"{relative}/".startswith(f"{name}/") for name in self._names) and not os.access(path, os.F_OK):
                self._missed.append(relative)

    @property
    def _current(self) -> str:
        here = os.getcwd()
        return here if os.path.dirname(here) == os.path.dirname(self._home) else self._home
