"""Finds the hosted models and judges that a run of `reuse_from` has under another section name.

Behind a `base_url` the name is in every key, so that run's work doesn't count until `renamed_from` gives the name. Each
such edit is tried on a copy of the sweep, and advised only if the planner then owes less.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from owed_loaders.errors import InputError, count, listing
from owed_runner.checkpoint.run import Run
from owed_runner.grading.checks import Check
from owed_runner.models.loading import check_renames
from owed_runner.models.model import Model
from owed_runner.planning.cells import Cell, ResolvedSweep
from owed_runner.planning.describe import cell_plans
from owed_runner.planning.options import Options
from owed_runner.planning.plan import CellState, Work, plan, states_in
from owed_runner.planning.refuse import how_to_keep
from owed_runner.planning.renames import matrix_label
from owed_runner.records.keys import Positions
from owed_runner.solvers import solver_for
from owed_runner.sweep.section import dotted

_MOST_NAMES_TRIED = 5


class _Name(NamedTuple):
    """What another run calls a hosted model."""

    name: str
    """The name in that run's keys, which may itself come from `renamed_from`."""
    section: str
    base_url: str | None
    """None for a judge, whose URL no attempt records."""


class _Edit(NamedTuple):
    """A name that would save some of a model's answers, or some of a judge's grades."""

    model: Model
    other: _Name
    as_judge: bool
    saved: int
    runs: list[str]
    """The runs that the answers or the grades would come from."""
    lost: int
    """How many answers or grades count under the model's present name, and would stop counting."""

    @property
    def has_moved(self) -> bool:
        return self.other.base_url not in (None, self.model.infrastructure["base_url"])


def advice_on_names(work: Work, resolved: ResolvedSweep, run: Run, options: Options) -> list[str]:
    """A warning for each `renamed_from` that would reduce the work owed. All the edits can be made together."""
    if not (run.reused and work.any):
        return []
    names = _names_in(run.reused)
    edits: list[_Edit] = []
    for as_judge in (False, True):  # A judge's grades are found only once the answers are.
        tried = _NameSearch(resolved, run, options, as_judge).edits(names, {each.model.server for each in edits})
        chosen: dict[str, str] = {}
        for edit in sorted(tried, key=lambda each: (each.has_moved, -each.saved)):
            if edit.model.server not in chosen and _may_be_named(resolved, chosen, edit.model, edit.other.name):
                chosen[edit.model.server] = edit.other.name
                edits.append(edit)
        resolved = _with_names(resolved, chosen) if chosen else resolved
    refused = _refused_servers(resolved, run, options) if edits else set()
    return [_advice(each, each.model.server in refused, not edits[0].as_judge) for each in edits]


def _names_in(runs: Sequence[Run]) -> dict[str, dict[str, _Name]]:
    """For each hosted `model` of these runs, the names that it has had, latest first."""
    found: dict[str, dict[str, _Name]] = {}
    cells = [cell for run in runs for cell in run.attempts.cells]
    for cell in cells:
        if (name := cell.recipe.get("name")) and name not in (own := found.setdefault(cell.recipe["model"], {})):
            section = matrix_label(cell.recipe.get("sampling", ())).sub("", cell.model)
            own[name] = _Name(name, section, cell.infrastructure.get("base_url"))
    for judge in (check.grader.get("model", {}) for cell in cells for check in cell.checks.values()):
        if name := judge.get("name"):
            found.setdefault(judge["model"], {}).setdefault(name, _Name(name, name, None))
    return found


class _NameSearch:
    """Tries other names, either for the models that are tested or for the judges."""

    def __init__(self, resolved: ResolvedSweep, run: Run, options: Options, as_judge: bool) -> None:
        self._resolved, self._run, self._options, self._as_judge = resolved, run, options, as_judge

    def edits(self, names: Mapping[str, Mapping[str, _Name]], settled: set[str]) -> Iterator[_Edit]:
        """The edits that would leave less owed, both of what is selected and of the whole sweep."""
        by_server = self._cells_by_server()
        tried = [
            (model, other, by_server[server], _renamed(by_server[server], {server: other.name}))
            for server, model in self._resolved.servers.items()
            if model.section.base_url and server in by_server and server not in settled
            for other in self._likely_names(model, names.get(model.section.model, {}))
        ]
        if not tried:
            return
        every = list(dict.fromkeys(cell for *_, cells, renamed in tried for cell in (*cells, *renamed)))
        states = {cell: state.whole for cell, state in zip(every, states_in(self._run, every), strict=True)}
        selected = set(self._options.select(self._resolved))
        for model, other, cells, renamed in tried:
            before, after = ([states[cell] for cell in each] for each in (cells, renamed))
            wanted_before, wanted_after = (
                [
                    state.limited(self._options.limit)
                    for state, cell in zip(each, cells, strict=True)
                    if cell in selected
                ]
                for each in (before, after)
            )
            saved = self._owed(wanted_before, model) - self._owed(wanted_after, model)
            if saved <= 0 or self._owed(before, model) <= self._owed(after, model):
                continue
            if runs := self._sources(self._records(wanted_after, model)):
                yield _Edit(model, other, self._as_judge, saved, runs, len(self._records(before, model)))

    def _cells_by_server(self) -> dict[str, list[Cell]]:
        found: dict[str, list[Cell]] = {}
        for cell in self._resolved.cells:
            for server in _judges_of(cell) if self._as_judge else [cell.solver.server]:
                found.setdefault(server, []).append(cell)
        return found

    def _likely_names(self, model: Model, names: Mapping[str, _Name]) -> list[_Name]:
        """The other names to try for this model.

        Two servers may both call their model "default". So if a name or a URL identifies this one, names from other
        URLs are not tried.
        """
        url, own = model.infrastructure["base_url"], model.identity["name"]
        is_known = own in names or any(each.base_url == url for each in names.values())
        likely = [
            each for each in names.values() if each.name != own and (not is_known or each.base_url in (url, None))
        ]
        return sorted(likely, key=lambda each: each.base_url != url)[:_MOST_NAMES_TRIED]

    def _owed(self, states: Sequence[CellState], model: Model) -> int:
        cells = plan(states, self._options.retry_failed).cells
        if not self._as_judge:
            return sum(each.to_infer for each in cells)
        return sum(int(each.ungraded[_judged_by(each.cell, model)].sum()) for each in cells)

    def _records(self, states: Sequence[CellState], model: Model) -> Positions:
        """The replies, or the judge's grades, that count for these cells."""
        found = [np.zeros(0, np.int64)]
        for state in states:
            rows = _judged_by(state.cell, model)
            replies = np.where(state.replied, state.answers, state.sources)
            found.append(state.grades[rows][state.has_grade[rows]] if self._as_judge else replies[replies >= 0])
        return np.unique(np.concatenate(found))

    def _sources(self, records: Positions) -> list[str]:
        """The runs of `reuse_from` that these records are in."""
        checkpoint = self._run.checkpoint
        one_of_each_segment = records[np.unique(checkpoint.index.segment[records], return_index=True)[1]]
        sources = {ref.source for ref in checkpoint.refs(one_of_each_segment)}
        return [other.location for number, other in enumerate(self._run.reused, 1) if number in sources]


def _judges_of(cell: Cell) -> set[str]:
    return {server for check in cell.benchmark.checks for server in check.grader.asks}


def _judged_by(cell: Cell, judge: Model) -> list[bool]:
    return [judge.server in check.grader.asks for check in cell.benchmark.checks]


def _named(model: Model, names: Mapping[str, str]) -> Model:
    if (name := names.get(model.server)) is None:
        return model
    section = model.section.model_copy(update={"renamed_from": None if name == model.server else name})
    return dataclasses.replace(model, section=section)


def _renamed(cells: Sequence[Cell], names: Mapping[str, str]) -> list[Cell]:
    """The cells as they would be if these servers had these names. Their checks can be planned, and must not grade."""
    benchmarks = {
        each: dataclasses.replace(each, checks=[_renamed_check(check, names) for check in each.checks])
        for each in {cell.benchmark for cell in cells}
    }
    return [
        Cell(solver_for(_named(model, names), cell.benchmark.source), benchmarks[cell.benchmark])
        for cell in cells
        if (model := cell.solver.model)
    ]


def _renamed_check(check: Check, names: Mapping[str, str]) -> Check:
    grader = check.grader_identity
    for server in check.grader.asks.keys() & names.keys():
        judge = grader["model"]
        assert isinstance(judge, Mapping)
        recorded = check.extractor_identity, grader | {"model": {**judge, "name": names[server]}}
        return dataclasses.replace(check, recorded=recorded)
    return check


def _with_names(resolved: ResolvedSweep, names: Mapping[str, str]) -> ResolvedSweep:
    models = {name: _named(model, names) for name, model in resolved.models.items()}
    return dataclasses.replace(resolved, models=models, cells=_renamed(resolved.cells, names))


def _may_be_named(resolved: ResolvedSweep, chosen: Mapping[str, str], model: Model, name: str) -> bool:
    """Whether the sweep would still load, which it doesn't if two sections would take each other's answers."""
    names = {**chosen, model.server: name}
    alike = [_named(each, names) for each in resolved.models.values() if each.section.model == model.section.model]
    try:
        check_renames([each for each in alike if each.identity.get("name") == name])
    except InputError:
        return False
    return True


def _refused_servers(resolved: ResolvedSweep, run: Run, options: Options) -> set[str]:
    """The models and judges of the cells that the edited sweep would need `--reinfer` for."""
    states = [each.whole.limited(options.limit) for each in states_in(run, options.select(resolved))]
    work = plan(states, options.retry_failed)
    plans = cell_plans(work, resolved, run, Options(reinfer=options.reinfer))
    cells = [each.cell for each, own in zip(work.cells, plans, strict=True) if own.refused]
    return {server for cell in cells for server in (cell.solver.server, *_judges_of(cell))}


def _advice(edit: _Edit, is_refused: bool, renames_models: bool) -> str:
    model, other, noun = edit.model, edit.other, "grade" if edit.as_judge else "answer"
    found = (
        f"reuse_from has the model of [{dotted(['models', model.origin])}] as [{dotted(['models', other.section])}], "
        f"in {listing(edit.runs)}. Behind a base_url the section's name counts, and that name would give "
        f"{count(edit.saved, noun)} that this plan owes"
    )
    found += ", once the tested models have their names too" * (edit.as_judge and renames_models)
    found += f", though the {edit.lost:,} under the present name would no longer count" * bool(edit.lost)
    condition = f"If the same model was behind {other.base_url}" if edit.has_moved else "To use them"
    return f"{found}. {condition}, {how_to_keep(other.name, model)}{', and add --reinfer' * is_refused}."
