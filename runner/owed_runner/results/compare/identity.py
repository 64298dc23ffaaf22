"""Describes what produced a cell's results (recipe, graders and infrastructure), and how two cells differ in it."""

import json
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from owed_runner.checkpoint.attempts import AttemptEntry, CellEntry, CheckEntry, Description
from owed_runner.planning import changes
from owed_runner.planning.cells import Cell
from owed_runner.planning.changes import same
from owed_runner.planning.plan import CellState
from owed_runner.sweep.scale import Scale, scale_in


class Identity(msgspec.Struct, frozen=True):
    """What a cell's results depend on, besides its tasks. A baselines file stores it."""

    recipe: Description
    repeats: int
    checks: dict[str, CheckEntry]

    @property
    def grader_scales(self) -> dict[str, Scale]:
        return {name: scale_in(check.grader) for name, check in self.checks.items()}


def identity_of(cell: Cell) -> Identity:
    """A cell's identity, passed through JSON so that it compares equal to one that was read from a file."""
    identity = Identity(cell.entry.recipe, cell.repeats, cell.entry.checks)
    return msgspec.json.decode(msgspec.json.encode(identity), type=Identity)


def identity_differences(a: Identity, b: Identity) -> list[str]:
    """Each change from `a` to `b`, in words."""
    before, after = (CellEntry("", "", "", "", each.recipe, "", each.repeats, each.checks, {}, {}) for each in (a, b))
    found = [*changes.recipe_changes(before, after), *changes.extractor_changes(before, after)]
    found += changes.grader_changes(before, after)
    return found + [f"repeats {a.repeats} → {b.repeats}"] * (a.repeats != b.repeats)


def infrastructure_of(state: CellState, attempts: Sequence[AttemptEntry]) -> Description:
    """The infrastructure that the attempts which made a cell's results recorded, whatever the sweep says now.

    A setting on which those attempts disagree is given as `{"mixed": [...]}`. The keys of the sweep's
    `[infrastructure]` table have the prefix `infrastructure.`.
    """
    index, scored = state.index, state.scored
    keys = {
        state.cell.key.hex(),
        *(each.key.hex() for selection in state.selections.values() for each in selection.variants),
    }
    answered = set(np.unique(index.attempt[state.answers[scored]]).tolist())
    graded = set(np.unique(index.attempt[state.grades[:, state.graded]]).tolist())
    if (first := next((each for each in reversed(attempts) if each.last_cell_with(keys)), None)) is None:
        return {}
    numbers = {first.number, *answered, *graded}
    wanted = [each for each in attempts if each.number in numbers]
    models = {
        each.number: cell.infrastructure | each.observed.get(state.cell.solver.server, {})
        for each in wanted
        if (cell := each.last_cell_with(keys))
    }
    tables = {each.number: dict(_flat(each.infrastructure, "infrastructure.")) for each in wanted}
    # Records from another run belong to no attempt of this one, so the first attempt that had the cell stands in.
    of_model = [models.get(number, models[first.number]) for number in answered]
    of_sweep = [tables.get(number, tables[first.number]) for number in answered | graded]
    return _merged(of_model) | _merged(of_sweep)


def infrastructure_differences(a: Description, b: Description) -> list[str]:
    """Each setting that differs from `a` to `b`, in words."""
    differing = [key for key in sorted(a.keys() | b.keys()) if not same(a.get(key), b.get(key))]
    return [f"{key} {_shown(a.get(key))} → {_shown(b.get(key))}" for key in differing]


def _flat(table: Description, prefix: str) -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _merged(tables: Sequence[Description]) -> Description:
    """Combine several attempts' settings, and drop those that are unset in all."""
    merged: Description = {}
    for key in sorted({key for table in tables for key in table}):
        values = {json.dumps(table.get(key), sort_keys=True): table.get(key) for table in tables}
        value = {"mixed": [values[text] for text in sorted(values)]} if len(values) > 1 else values.popitem()[1]
        if value is not None and value != []:
            merged[key] = value
    return merged


def _shown(value: object) -> str:
    if isinstance(value, dict) and isinstance(values := value.get("mixed"), list):
        return " and ".join(map(_shown, values))
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)
