"""The reaper: a process that kills this process's trees and removes its folders if it dies first, even by SIGKILL.

An owner has one reaper, started on first use, and sends it the whole list of what to clean up at each change. Only the
owner holds the other end of that pipe, so the input ends however the owner dies. Until then the reaper is a shell,
which costs next to nothing. It becomes Python, and runs this module, only if the last list was not empty.

A parent-death signal would not do: it reaches the command alone, and leaves an engine's workers holding their GPUs.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence

from owed_runner.processes.tree import MARK, ProcessTree, kill_in_order

_GRACE = 3.0
# It runs in the background of a shell that exits at once. As an orphan in a session of its own, it is in no tree that
# the owner is in, and Ray does not kill it along with a worker's children.
_SCRIPT = """
trap '' TERM INT HUP
exec 3<&0
( while read -r line; do last=$line; done; [ -z "$last" ] || exec "$@" "$last" ) <&3 &
"""


class _Reaper:
    """The owner's end: what is to be cleaned up, and the pipe to the reaper."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._watched: list[ProcessTree | str] = []
        self._pipe: int | None = None

    def watch(self, target: ProcessTree | str) -> None:
        """Kill this tree, or remove this folder, if this process dies."""
        with self._lock:
            self._watched.append(target)
            self._send()

    def forget(self, target: ProcessTree | str) -> None:
        """Undo `watch`, once the owner has cleaned up by itself."""
        with self._lock:
            if target in self._watched:
                self._watched.remove(target)
                self._send()

    def reset_after_fork(self) -> None:
        """A fork owns none of its parent's trees, and its copy of the pipe would hide the parent's death."""
        self._lock, self._watched = threading.Lock(), []
        self._close()

    def _send(self) -> None:
        trees = [(each.leader, each.mark, each.started) for each in self._watched if isinstance(each, ProcessTree)]
        folders = [each for each in self._watched if isinstance(each, str)]
        line = json.dumps([trees, folders]) if self._watched else ""
        try:
            self._write(line)
        except BrokenPipeError:  # Someone has killed the reaper, so start another.
            self._close()
            self._write(line)

    def _write(self, line: str) -> None:
        if self._pipe is None:
            self._pipe = _start()
        with open(self._pipe, "w", closefd=False) as pipe:
            print(line, file=pipe)

    def _close(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe is not None:
            os.close(pipe)


_REAPER = _Reaper()
os.register_at_fork(after_in_child=_REAPER.reset_after_fork)
watch, forget = _REAPER.watch, _REAPER.forget


@contextlib.contextmanager
def reaper(folder: str) -> Iterator[Callable[[int], None]]:
    """Give a function that takes a session's leader. Those trees and the folder go when the block or this process ends.

    The embedded Ray needs this: after a SIGKILL of the driver, its workers would stay for seconds, and its agents for
    a minute.
    """
    trees: list[ProcessTree] = []

    def watch_session(leader: int) -> None:
        trees.append(tree := ProcessTree(leader))
        watch(tree)

    watch(folder)
    try:
        yield watch_session
    finally:
        _clean_up(trees, [folder])
        for tree in trees:
            forget(tree)
        forget(folder)


def _start() -> int:
    """Start a reaper, and return the descriptor to write to."""
    its_end, our_end = os.pipe()
    with open(its_end, "rb") as lists:
        subprocess.run(
            ["/bin/sh", "-c", _SCRIPT, "owed-reaper", sys.executable, "-P", "-m", __name__],
            env={name: value for name, value in os.environ.items() if name != MARK},
            stdin=lists,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    return our_end


def _clean_up(trees: Sequence[ProcessTree], folders: Sequence[str]) -> None:
    kill_in_order(trees, _GRACE)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _trees, _folders = json.loads(sys.argv[1])
    _clean_up([ProcessTree(*fields) for fields in _trees], _folders)
