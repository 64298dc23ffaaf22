"""The types that plug-ins are given, return and raise."""

import contextlib
import json
import os
import shutil
import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from owed_runner.plugins.model_client import ModelClient


class TrialFolder:
    """A trial's folder as a grader sees it. It is kept as bytes, and written to disk only if its path is asked for."""

    def __init__(
        self,
        files: Mapping[str, bytes] = {},
        executable: Collection[str] = (),
        empty: Collection[str] = (),
        at: Path | None = None,
    ):
        """`empty` lists empty folders. `at` is a folder that already holds the files, to use in place of a copy."""
        self.files, self._executable, self._empty, self._path = files, executable, empty, at

    def path(self) -> Path:
        if self._path is None:
            from owed_runner.processes.child import scratch_folder

            self._path = scratch_folder("trial")
            weakref.finalize(self, shutil.rmtree, self._path, ignore_errors=True)
            for name, data in self.files.items():
                write_into(self._path, name, data, name in self._executable)
            for name in self._empty:
                with contextlib.suppress(OSError):  # A hidden file has that name.
                    os.makedirs(self._path / name, exist_ok=True)
        return self._path


def write_into(folder: Path, name: str, data: bytes, executable: bool) -> None:
    """Write a file under `folder`, making its parent folders."""
    path = folder / name
    os.makedirs(path.parent, exist_ok=True)
    path.write_bytes(data)
    if executable:
        path.chmod(0o755)


@dataclass(frozen=True, slots=True)
class Grade:
    """A grader's verdict. A plug-in gives `score`, `passed`, or both, and the other follows.

    The score is within the grader's range, which is 0 to 1 by default. A built-in grader must set `score`.
    """

    score: float | None = None
    passed: bool | None = None
    reason: str | None = None


@dataclass(frozen=True)
class ToolCall:
    """The model's request to call one tool."""

    id: str
    name: str
    raw_arguments: str
    extra_content: Any = field(default=None, repr=False, hash=False)
    """What the provider needs back with this call, such as Gemini's thought signature."""

    @property
    def arguments(self) -> Any:
        """The arguments, parsed. Raises ValueError if the model did not write JSON."""
        return json.loads(self.raw_arguments)


@dataclass(slots=True)  # Freezing it would cost more than most grades do, so each grader gets its own copy.
class Trial:
    """One task, one model, one repeat.

    A grader sees only what its key covers, so `id`, `status`, `passed` and `grades` are set for metrics alone.
    """

    output: str
    extracted: str | None = None
    target: str | None = None
    task: Mapping[str, Any] = field(default_factory=dict)
    prompt: str = ""
    repeat: int = 0
    reasoning: str | None = None
    truncated: bool = False
    id: str | int | None = None
    status: str = "ok"
    passed: bool | None = None
    grades: Mapping[str, Grade] = field(default_factory=dict)
    other_targets: tuple[str, ...] = ()
    transcript: Sequence[Mapping[str, Any]] = ()
    """The whole conversation of a benchmark with `turns`, or an agent's messages with its model, in order."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The files that an agent wrote or changed."""
    hidden: Mapping[str, bytes] = field(default_factory=dict)
    """The task's files that only graders see."""
    folder: TrialFolder = field(default_factory=TrialFolder, repr=False, compare=False)
    tool_calls: tuple[ToolCall, ...] = ()
    """Those of the reply whose text is `output`. Earlier replies' calls, and an agent's, are in `transcript`."""

    @property
    def workdir(self) -> Path:
        """A copy of the trial's folder as the agent left it, with the hidden files laid over it."""
        return self.folder.path()

    @property
    def targets(self) -> tuple[str, ...]:
        """Every accepted target. `target` is the first."""
        return () if self.target is None else (self.target, *self.other_targets)


@dataclass(frozen=True, slots=True)
class Job:
    """All that an agent is given."""

    prompt: str
    workdir: Path
    model: "ModelClient | None" = None
    system: str | None = None
    messages: list[dict[str, Any]] = field(default_factory=list)
    """The system message, the examples and the prompt, as a plain model would be sent them."""
    repeat: int = 0


@dataclass(frozen=True, slots=True)
class Workspace:
    """What `setup` and `teardown` are given."""

    workdir: Path
    prompt: str
    task: Mapping[str, Any]
    """The columns of the row that the answer's key covers."""


class CallFailed(Exception):
    """The model can't answer this request: it is too long, or was filtered."""


class InfraError(Exception):
    """Raised by a plug-in whose surroundings failed. Its work stays owed and does not count against the model."""


INFRA_EXCEPTIONS = frozenset({"InfraError", "ConnectionError", "MemoryError"})
"""The exceptions of a plug-in that count as a fault of the infrastructure, besides those that a sweep lists."""
