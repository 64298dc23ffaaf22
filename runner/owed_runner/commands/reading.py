"""What the commands that only read a run share: opening its results, and keeping outputs from overwriting inputs."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from owed_loaders.errors import InputError
from owed_runner.checkpoint.run import Run
from owed_runner.lifecycle.opening import Target, opened
from owed_runner.lm_eval.source import LmEvalSource
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.options import Options
from owed_runner.planning.past import until_regraded, upgrade_warnings
from owed_runner.planning.plan import CellState, states_in

log = logging.getLogger("owed")


@dataclass(frozen=True)
class RunResults:
    """A run, its sweep, and the state of each of the sweep's cells in the checkpoint."""

    resolved: ResolvedSweep
    run: Run
    states: list[CellState]

    def selected(self, options: Options) -> list[CellState]:
        """The cells that `--model` and `--benchmark` select, cut to `--limit`."""
        cells = set(options.select(self.resolved))
        return [each.limited(options.limit) for each in self.states if each.cell in cells]

    def current(self, options: Options) -> list[CellState]:
        """Like `selected`, but a family's retired checkpoint is among them only if `--model` gives its own name."""
        return [
            each
            for each in self.selected(options)
            if not each.cell.is_retired
            or not {each.cell.model_name, each.cell.solver.server}.isdisjoint(options.models)
        ]


@contextlib.contextmanager
def open_results(target: Target) -> Iterator[RunResults]:
    """Open a run for reading.

    The sweep is the file as it is now if the target names one, and else the run's latest bundle. For `RUN@N` it is the
    bundle of that attempt.
    """
    target = target.with_attempt()
    with opened(dataclasses.replace(target, resume=target.names_a_run or target.as_of is not None)) as (resolved, run):
        resolved = until_regraded(resolved, run)
        for warning in (*resolved.warnings, *upgrade_warnings(resolved.cells, run)):
            log.warning("%s", warning)
        yield RunResults(resolved, run, states_in(run, resolved.cells))


def check_is_no_input(output: Path, resolved: ResolvedSweep) -> None:
    """Refuse an output path that would overwrite the sweep file, or a file that its benchmarks or models read."""
    sweep = resolved.sweep
    inputs: dict[str | Path, str] = {sweep.path.name: "the sweep file"}
    for name, benchmark in resolved.benchmarks.items():
        section = benchmark.section
        paths = [section.source, section.patches, section.fewshot.source if section.fewshot else None]
        paths += benchmark.source.folder.used
        if isinstance(benchmark.source, LmEvalSource):
            paths += [file.path for file in benchmark.source.snapshot.header.files]
        paths += [file.path for code in benchmark.code for file in code.files]
        inputs |= dict.fromkeys(filter(None, paths), f"an input of the benchmark {name}")
    for name, model in resolved.models.items():
        agent = model.agent.files if model.agent else ()
        inputs |= dict.fromkeys((file.path for file in (*model.files, *agent)), f"an input of the model {name}")
    real = Path(os.path.realpath(output))
    for path, what in inputs.items():
        # A source can also be a folder or a glob.
        named = Path(os.path.realpath(sweep.folder / os.path.expanduser(path)))
        if real == named or (real.exists() and (real.parent == named or real.match(str(named)))):
            raise InputError(f"{output} is {what}, and would be lost. Choose another name.")
