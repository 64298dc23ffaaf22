"""Finds the cell that each of a sweep's cells was before its model or its benchmark was renamed.

A section is renamed when it leaves the sweep and one like it arrives: a model with the same `model` or weights, or a
benchmark with mostly the same tasks. A section that arrives beside one like it is an addition. This decides only what a
plan says and refuses, and never which answers count.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from owed_runner.checkpoint.attempts import CellEntry
from owed_runner.checkpoint.run import Run
from owed_runner.checkpoint.task_lists import NO_ID, TaskList
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.records import keys
from owed_runner.records.keys import Positions

CellName: TypeAlias = tuple[str, str]
"""A cell's model and benchmark."""
_Fields: TypeAlias = frozenset[tuple[str, bytes]]
"""A recipe, as the digest of each of its fields."""


def former_cells(
    resolved: ResolvedSweep, run: Run, recorded: Mapping[CellName, Sequence[CellEntry]]
) -> dict[CellName, CellName]:
    """For each cell that had another name, that name. `recorded` has each cell's entries, latest first.

    Several cells may resemble the same former cell. If one of them has its recipe, only that cell is matched to it, and
    the others are additions. Otherwise all of them are matched to it.
    """
    now = {(cell.model_name, cell.benchmark.name): cell.entry for cell in resolved.current_cells}
    if recorded.keys() <= now.keys():
        return {}
    candidates = _Candidates(resolved, run, now, recorded)
    old_recipe = functools.cache(lambda name: _fields(recorded[name][0]))
    pairs = []
    for name, entry in now.items():
        formers = candidates.of(name)
        recipes = {_fields(each) for each in (entry, *recorded.get(name, ())) if formers}
        for former in formers:
            last, distance = recorded[former][0], min(_distance(old_recipe(former), each) for each in recipes)
            # Of two hosted models that differ only in their names, the URL tells which was which.
            moved = last.infrastructure.get("base_url") != entry.infrastructure.get("base_url")
            pairs.append((distance, moved, last.tasks != entry.tasks, name, former))
    found: dict[CellName, CellName] = {}
    taken: set[CellName] = set()
    for (recipe_changed, *_), _, _, name, former in sorted(pairs):
        if name not in found and former not in taken:
            found[name] = former
            if not recipe_changed:
                taken.add(former)
    return found


def matrix_label(sampled: Iterable[str]) -> re.Pattern[str]:
    """Matches the combination at the end of a model's name, if its matrix varies some of these sampling keys."""
    return re.compile(rf"/(?:{'|'.join(map(re.escape, sampled))})=.*", re.DOTALL)


def _fields(entry: CellEntry) -> _Fields:
    return frozenset((key, keys.settings_digest(value)) for key, value in entry.recipe.items())


def _distance(before: _Fields, after: _Fields) -> tuple[int, bool]:
    """How far apart two recipes are. The name of a hosted model counts least, since a bare rename changes it."""
    differing = {key for key, _ in before ^ after}
    return len(differing - {"name"}), "name" in differing


class _Candidates:
    """The recorded cells that a cell may have been, by the former names of its model and of its benchmark."""

    def __init__(
        self,
        resolved: ResolvedSweep,
        run: Run,
        now: Mapping[CellName, CellEntry],
        recorded: Mapping[CellName, Sequence[CellEntry]],
    ) -> None:
        self._run, self._now, self._recorded = run, now, recorded
        self._tasks = {each.tasks.digests.digest: each.tasks.digests for each in resolved.benchmarks.values()}
        attempts = run.attempts.entries
        oldest_first = [entry for _, cells in reversed(run.attempts.last_seen) for entry in cells]
        # A section that no attempt has selected is known only as it is now.
        entries = [*now.values(), *oldest_first]
        sampled = {key for entry in entries for key in entry.recipe.get("sampling", ())}
        self._server = functools.cache(functools.partial(matrix_label(sampled).sub, ""))
        """Gives a model's name without its combination of a matrix."""
        self._servers = _former_names(
            {self._server(entry.model): entry for entry in now.values()},
            {self._server(entry.model): entry for entry in entries},
            [set(resolved.servers), *(set(map(self._server, each.sweep_models)) for each in attempts)],
            _same_model,
        )
        self._benchmarks = _former_names(
            {entry.benchmark: entry for entry in now.values()},
            {entry.benchmark: entry for entry in entries},
            [set(resolved.benchmarks), *(set(each.sweep_benchmarks) for each in attempts)],
            self._same_tasks,
        )
        self._gone: dict[tuple[str, str], list[CellName]] = {}
        """The recorded cells that have left the sweep, by server and benchmark."""
        for model, benchmark in recorded:
            if (model, benchmark) not in now:
                self._gone.setdefault((self._server(model), benchmark), []).append((model, benchmark))

    def of(self, name: CellName) -> list[CellName]:
        """The cell's possible former names. After several renames, only the latest that an attempt recorded."""
        if len(found := list(self._under_any_name(*name))) < 2:
            return found
        latest = min((self._age.get(each, 0) for each in found), default=0)
        return [each for each in found if self._age.get(each, 0) == latest]

    def _under_any_name(self, model: str, benchmark: str) -> Iterator[CellName]:
        server, key = self._server(model), self._now[model, benchmark].key
        servers, benchmarks = [server, *self._servers[server]], [benchmark, *self._benchmarks[benchmark]]
        for old_server, old_benchmark in itertools.product(servers, benchmarks):
            counterpart = (old_server + model.removeprefix(server), old_benchmark)
            if counterpart in self._recorded and counterpart not in self._now:
                yield counterpart
                continue
            # The matrix was edited. In a section that keeps its name, a new combination is an addition.
            for each in self._gone.get((old_server, old_benchmark), ()):
                still_exists = (server + each[0].removeprefix(old_server), benchmark) in self._now
                if not still_exists and (old_server != server or self._recorded[each][0].key == key):
                    yield each

    @functools.cached_property
    def _age(self) -> dict[CellName, int]:
        """For each cell, how many attempts ago it was last in the sweep."""
        attempts = reversed(list(enumerate(self._run.attempts.entries)))
        return {name: age for age, attempt in attempts for name in attempt.sweep_cells}

    def _same_tasks(self, before: CellEntry, now: CellEntry) -> bool:
        """Whether at least half the tasks of the smaller benchmark are in the other, by their rows or their prompts."""
        if before.tasks == now.tasks:
            return True
        old, new = self._tasks.get(before.tasks) or self._run.task_lists.get(before.tasks), self._tasks[now.tasks]
        if old is None:
            return before.source == now.source
        shared = int(((keys.find(new.row, old.row) >= 0) | (keys.find(new.key, old.key) >= 0)).sum())
        if before.source == now.source:
            # A new column changes every row. Unrelated benchmarks share ids and letters, so a target counts only once.
            paired = _pairs(new, old)
            shared = max(shared, len(np.unique(new.target[(paired >= 0) & (new.target == old.target[paired])])))
        return shared > 0 and 2 * shared >= min(len(old), len(new))


def _pairs(new: TaskList, old: TaskList) -> Positions:
    """For each new task, the position of the old task with its id, or -1.

    If either list has no ids, tasks are paired by position.
    """
    if NO_ID in (new.id[0].tobytes(), old.id[0].tobytes()):
        return np.where((positions := np.arange(len(new))) < len(old), positions, -1)
    return keys.find(new.id, old.id)


def _former_names(
    current: Mapping[str, CellEntry],
    latest: Mapping[str, CellEntry],
    sweeps: Sequence[set[str]],
    alike: Callable[[CellEntry, CellEntry], bool],
) -> dict[str, list[str]]:
    """For each current section, the similar sections that left the sweep before it was added.

    A section gets none, and is an addition, if another similar section was in the sweep after those left and before it
    was added.

    `current` and `latest` give a cell of each section, as it is now and as it was last recorded. `sweeps` has the names
    of the sections: first those of today, and then those of each attempt, latest first.
    """
    left_before: dict[int, list[str]] = {}
    former = {}
    for name, entry in current.items():
        arrived = next((age for age, names in enumerate(sweeps) if name not in names), len(sweeps))
        if arrived not in left_before:
            left = set().union(*sweeps[arrived:]).difference(*sweeps[:arrived])
            left_before[arrived] = sorted(left & latest.keys())
        former[name] = found = [each for each in left_before[arrived] if alike(latest[each], entry)]
        if not found or sweeps[arrived] - sweeps[arrived - 1] - latest.keys():
            continue  # A section that no attempt selected left as this one came, and may be a step in the renaming.
        between = set().union(*itertools.takewhile(set(found).isdisjoint, sweeps[arrived:]))
        if any(alike(latest[each], entry) for each in between & latest.keys()):
            former[name] = []
    return former


def _same_model(before: CellEntry, now: CellEntry) -> bool:
    """Whether two cells test the same thing, however it is served, sampled and prompted."""
    both = before.recipe.keys() & now.recipe.keys()
    fields = {"weights"} if "weights" in both else {"model", *(both & {"revision"})}
    return all(before.recipe.get(field) == now.recipe.get(field) for field in fields) and _same_agent(before, now)


def _same_agent(before: CellEntry, now: CellEntry) -> bool:
    """An agent stays the same if its file is edited or moved, and not if both happen."""
    old, new = before.recipe.get("agent"), now.recipe.get("agent")
    if not old or not new:
        return not old and not new
    same_file = before.agent_file in (None, now.agent_file)
    return bool(old["function"] == new["function"] and (same_file or old["code"] == new["code"]))
