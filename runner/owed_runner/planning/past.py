"""Adjusts a resolved sweep for its run's history.

It adds a family's earlier checkpoints, gives stored grades the graders of their time, and finds outdated copies.
"""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from owed_loaders.errors import count, listing
from owed_runner.checkpoint.attempts import CheckEntry, Description
from owed_runner.checkpoint.run import Run
from owed_runner.grading.checks import SEES_TOOL_CALLS, Check
from owed_runner.grading.extractors.choice import READS_OPTIONS
from owed_runner.models.family import EarlierMembers
from owed_runner.planning.benchmarks import Benchmark
from owed_runner.planning.cells import Cell, ResolvedSweep
from owed_runner.planning.changes import same
from owed_runner.planning.plan import states_in
from owed_runner.sweep.schema import PinSection


def earlier_members(run: Run) -> EarlierMembers:
    """The checkpoints of families that the run's attempts have had."""
    entries = run.attempts.entries
    pins = {(pin["family"], pin["model"]): pin for each in entries[::-1] for pin in each.pins if pin.get("family")}
    names = set().union(*(each.sweep_models for each in entries)) if pins else set()
    last: dict[str, list[str]] = {}
    for pattern in {pattern for pattern, _ in pins}:
        of_attempts = ([pin["model"] for pin in each.pins if pin.get("family") == pattern] for each in entries)
        last[pattern] = next(filter(None, of_attempts))
    return EarlierMembers([PinSection(**pin) for pin in pins.values()], names, last)


def with_stored_checkpoints(resolved: ResolvedSweep, run: Run) -> ResolvedSweep:
    """Drop the cells of retired checkpoints that never had an answer to today's tasks, since none will be bought."""
    if not (retired := [cell for cell in resolved.cells if cell.is_retired]):
        return resolved
    empty = {
        each.cell
        for each in (state.whole for state in states_in(run, retired))
        if not (each.replied | each.failed_for_good | each.index.discards.touched(each.answer_keys)).any()
    }
    cells = [cell for cell in resolved.cells if cell not in empty]
    shown = {cell.model_name for cell in cells}
    models = {name: model for name, model in resolved.models.items() if not model.is_retired or name in shown}
    lost = list(_lost_curves([cell for cell in retired if cell in empty], run))
    return dataclasses.replace(resolved, models=models, cells=cells, warnings=lost)


def _lost_curves(empty: list[Cell], run: Run) -> Iterator[str]:
    """A warning for each benchmark on which these cells were once run, with other settings or tasks."""
    wanted = {(cell.model_name, cell.benchmark.name): cell for cell in empty}
    by_benchmark: dict[str, dict[str, int]] = {}
    for number, entries in run.attempts.last_seen if wanted else ():
        for entry in entries:
            cell = wanted.get((entry.model, entry.benchmark))
            if cell and (entry.key, entry.tasks) != (cell.entry.key, cell.entry.tasks):
                by_benchmark.setdefault(entry.benchmark, {}).setdefault(entry.model, number)
    for benchmark, attempts in by_benchmark.items():
        yield (
            f"{benchmark} leaves out {listing(attempts, 5)}, which the family no longer runs, since the prompts, "
            f"settings or weights have changed. {run.store.location}@{max(attempts.values())} has the earlier scores."
        )


def as_graded_then(resolved: ResolvedSweep, run: Run) -> ResolvedSweep:
    """Give each check the identity that it had at the run's latest attempt, even if an upgrade has changed it since.

    An attempt records only the cells that it selected. For the other benchmarks, an earlier attempt's record serves
    if it differs from the sweep only in the versions of built-ins.
    """
    return _with_recorded_checks(resolved, run, resolved.sweep.bundle)


def until_regraded(resolved: ResolvedSweep, run: Run) -> ResolvedSweep:
    """For reading a run: keep the grades of the built-ins that an upgrade has changed, until an attempt replaces them.

    The planner never sees this, so it owes those grades. `upgrade_warnings` says which they are.
    """
    return resolved if run.as_of is not None else _with_recorded_checks(resolved, run, None)


def upgrade_warnings(cells: Iterable[Cell], run: Run) -> list[str]:
    """A warning that names the benchmarks in which `until_regraded` has kept old grades, if there are any."""
    benchmarks = dict.fromkeys(cell.benchmark for cell in cells) if run.as_of is None else {}
    if not (names := [each.name for each in benchmarks if any(check.recorded for check in each.checks)]):
        return []
    return [
        f"the grades of {listing(names, 5)} come from built-in graders or extractors that an upgrade has since "
        "corrected. `owed run` grades the stored answers again."
    ]


def _with_recorded_checks(resolved: ResolvedSweep, run: Run, bundle: str | None) -> ResolvedSweep:
    """Give each check the identity that was last recorded for it.

    If that attempt ran `bundle`, the recorded identity always applies. Otherwise it applies only if it differs from the
    current one in nothing but its version.
    """
    benchmarks = {name: _benchmark_as_graded(each, run, bundle) for name, each in resolved.benchmarks.items()}
    if all(each is resolved.benchmarks[name] for name, each in benchmarks.items()):
        return resolved
    cells = [dataclasses.replace(cell, benchmark=benchmarks[cell.benchmark.name]) for cell in resolved.cells]
    return dataclasses.replace(resolved, benchmarks=benchmarks, cells=cells)


def _benchmark_as_graded(benchmark: Benchmark, run: Run, bundle: str | None) -> Benchmark:
    for attempt in run.attempts.entries:
        if entry := next((cell for cell in attempt.cells if cell.benchmark == benchmark.name), None):
            is_this_sweep = attempt.bundle == bundle
            checks = [_check_as(entry.checks.get(each.name), each, is_this_sweep) for each in benchmark.checks]
            return benchmark if checks == list(benchmark.checks) else dataclasses.replace(benchmark, checks=checks)
    return benchmark


def _check_as(entry: CheckEntry | None, check: Check, is_this_sweep: bool) -> Check:
    if entry is None:
        return check
    recorded = entry.extractor, entry.grader
    pairs = list(zip(recorded, (check.extractor_identity, check.grader_identity), strict=True))
    if all(same(then, now) for then, now in pairs):
        return check
    if is_this_sweep or all(same(_unversioned(then), _unversioned(now)) for then, now in pairs):
        return dataclasses.replace(check, recorded=recorded)
    return check


def _unversioned(identity: Description) -> Description:
    return {name: value for name, value in identity.items() if name not in ("version", SEES_TOOL_CALLS, READS_OPTIONS)}


def discarded_at_their_source(run: Run) -> Iterator[str]:
    """A warning for each run in `reuse_from` that has discarded answers since this run copied them."""
    index = run.checkpoint.index
    for other in (each for each in run.reused if each.checkpoint.discards):
        copies = np.flatnonzero((index.attempt == 0) & index.is_answer & ~index.is_reused)
        table = {name: getattr(index, name)[copies] for name in ("key", "attempt", "digest")}
        (current,) = other.checkpoint.index.find([table["key"]])  # That run may have drawn the same reply again.
        is_replaced = (current < 0) | (other.checkpoint.index.digest[current] != table["digest"])
        if found := int((other.checkpoint.discards.hides(table, is_reused=True) & is_replaced).sum()):
            yield (
                f"{other.location} has discarded {count(found, 'answer')} of which this run holds copies, which "
                "still count. Discard them here too, by --since and --until or --served-model. --attempt 0 takes "
                "every copy."
            )
