"""An attempt's entry: what it set out to do, and what it did.

A plan compares the sweep with these entries to explain why work is owed. They also name the token limits under which
replies may be found, and the attempts of an earlier release that need an audit. Otherwise they never decide what is
owed, so a damaged one loses no answer. The field names of the classes here are part of the stored format, and a new
field of `CellEntry` goes last. attempts.py reads and writes them.
"""

import re
import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from operator import itemgetter
from typing import Any, TypeAlias

import msgspec

from owed_runner.records.usage import Usage
from owed_runner.sweep.schema import DOLLARS

Description: TypeAlias = dict[str, Any]
"""A JSON object that is only ever hashed, compared and shown. msgspec can't decode into a recursive type."""
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LONGEST_LINE = 200


@dataclass(frozen=True)
class EngineLaunch:
    """An engine that an attempt started, or that a plan would start."""

    model: str
    engine: str
    replicas: int
    gpus: int
    """The number for each replica."""


@dataclass(frozen=True)
class EngineStart:
    """An engine that is not ready yet."""

    since: float
    """When it was started, in seconds since 1970."""
    last_line: str = ""

    def after(self, printed: str) -> "EngineStart":
        """The same start, once the engine has printed some more. Each redrawing of a progress bar is a line."""
        lines = (" ".join(_TERMINAL_CODE.sub("", line).split()) for line in reversed(printed.splitlines()))
        return EngineStart(self.since, next(filter(None, lines), self.last_line)[:_LONGEST_LINE])

    def __str__(self) -> str:
        elapsed = timedelta(seconds=max(0, round(time.time() - self.since)))
        return f"({elapsed} so far)" + f": {self.last_line}" * bool(self.last_line)


class CheckEntry(msgspec.Struct, frozen=True):
    """The identities of one check's extractor and grader."""

    extractor: Description
    grader: Description


class CellEntry(msgspec.Struct, frozen=True, gc=False):
    """One cell as an attempt saw it: its recipe, tasks and checks, and how much was owed."""

    model: str
    benchmark: str
    source: str
    key: str
    """The part that all its answers' keys share, in hex."""
    recipe: Description
    tasks: str
    """The digest of its `TaskList`."""
    repeats: int
    checks: dict[str, CheckEntry]
    metrics: dict[str, Description]
    infrastructure: Description
    source_commit: str | None = None
    group_by: str | None = None
    to_infer: int = 0
    to_grade: int = 0
    reasons: list[str] = []
    agent_file: str | None = None
    """The agent's path. It is in no key, and tells an agent that was renamed and edited from a different agent."""
    score: str | None = None
    suites: dict[str, Description] = {}
    """The suites that its benchmark is a member of."""
    other_keys: list[str] = []
    """The keys that replace `key` for the tasks that have their own sampling."""
    other_limits: list[Description] = []
    """The token limits in those samplings, each as in `{"max_tokens": 256}`."""
    has_stop_when: bool = False


class AttemptEntry(msgspec.Struct, frozen=True, dict=True):
    """The contents of one attempt's file."""

    number: int
    started: str
    bundle: str
    cells: Collection[CellEntry]
    """The cells that the attempt selected."""
    sweep_cells: list[tuple[str, str]]
    """The model and benchmark of every cell, selected or not."""
    pins: list[Description]
    infrastructure: Description
    owed_version: str
    limit: int | None = None
    retry_failed: bool = False
    flags: list[str] | None = None
    """The flags that shaped its plan, each with its value, as in `--limit 300`. The first release recorded none."""
    last_copy: int | None = None
    """`Checkpoint.last_copy` when the attempt began. The first release didn't record it."""
    currency: str = DOLLARS
    checks_replies: bool = False
    """False for an attempt of a release that took some faults for answers. `audit.py` reads its records again."""
    launched: list[EngineLaunch] = []
    usage: dict[str, Usage] = {}
    """Usage by model. It is saved while the attempt runs, and committed_usage.py adds what a kill left out."""
    observed: dict[str, dict[str, str]] = {}
    """By model: the GPU type and the engine's version, where they could be found out."""
    states: dict[str, str] = {}
    starting: dict[str, EngineStart] = {}
    """By model: its engine, while that is starting."""
    ended: str | None = None
    """None while the attempt runs, and if it was killed. The counts below then lag behind its records."""
    stopped: str | None = None
    inferred: int = 0
    graded: int = 0
    judged: int = 0

    @cached_property
    def sweep_models(self) -> frozenset[str]:
        return frozenset(map(itemgetter(0), self.sweep_cells))

    @cached_property
    def sweep_benchmarks(self) -> frozenset[str]:
        return frozenset(map(itemgetter(1), self.sweep_cells))

    def last_cell_with(self, keys: Collection[str]) -> CellEntry | None:
        """The last of its cells that has one of these keys."""
        found = [self._cells_by_key[key] for key in keys if key in self._cells_by_key]
        return max(found)[1] if found else None

    @cached_property
    def _cells_by_key(self) -> dict[str, tuple[int, CellEntry]]:
        return {cell.key: (position, cell) for position, cell in enumerate(self.cells)}
