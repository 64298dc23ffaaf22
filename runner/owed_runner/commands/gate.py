"""`owed gate`, which is also the last step of `owed run --baselines`: gates a run, and writes the result for CI."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from owed_loaders.errors import InputError, suggest
from owed_runner.commands.reading import check_is_no_input, open_results
from owed_runner.display.document import BulletList, as_markdown
from owed_runner.gate.baselines import Baselines, read_baselines
from owed_runner.gate.cells import cell_results_of
from owed_runner.gate.decision import decide_gate
from owed_runner.gate.render import gate_blocks, junit_xml
from owed_runner.gate.result import Gate, GatedSummary, Rules
from owed_runner.lifecycle.opening import Target, opened
from owed_runner.planning.options import Options
from owed_runner.planning.plan import CellState
from owed_runner.planning.suites import Suite
from owed_runner.plugins.isolation import Processes
from owed_runner.results.measures.base import CellData
from owed_runner.results.measures.headline import unset_score_warning
from owed_runner.results.output import check_writable, whole_file, writing
from owed_runner.results.suites import suites_of
from owed_runner.results.summarising import bias_warning
from owed_runner.results.summary import Summary

_LARGEST_STEP_SUMMARY = 900_000
"""In bytes. GitHub drops a step summary of more than 1 MiB."""


@dataclass(frozen=True)
class Outputs:
    """The files to which the gate's result is also written."""

    json_file: Path | None = None
    junit: Path | None = None
    step_summary: Path | None = None

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.json_file, self.junit, self.step_summary) if path]


@dataclass(frozen=True)
class Gatekeeper:
    """A gate whose baselines are read and whose output paths are checked. `gatekeeper` makes one."""

    path: Path
    baselines: Baselines
    rules: Rules
    outputs: Outputs

    def gate(self, target: Target, options: Options) -> Gate:
        """Gate the selected cells of a run, and write the output files."""
        with open_results(target) as found, Processes() as processes:
            for output in self.outputs.paths:
                check_is_no_input(output, found.resolved)
            run, states = found.run, found.current(options)
            results = [
                cell_results_of(CellData(each, run.checkpoint, processes), run.attempts.entries) for each in states
            ]
            suites = _selected_suites(states, found.resolved.sweep.section.with_members(options.benchmarks))
            gate = decide_gate(results, self.baselines, self.rules, run.location, str(self.path), suites)
            unset = dict.fromkeys(filter(None, map(unset_score_warning, states)))
            biased = [f"{each.cell.name}: {bias}" for each in states if (bias := bias_warning(each))]
            cells = {(self.rules.against or cell.model_name, cell.benchmark.name) for cell in found.resolved.cells}
        unused = [
            f"{self.path} has a baseline for {each.model} × {each.benchmark}, which is not in the sweep."
            for each in self.baselines.baselines
            if each.cell not in cells and self.rules.against in (None, each.model)
        ]
        gate = dataclasses.replace(gate, warnings=[*gate.warnings, *unused, *unset, *biased])
        self._write(gate)
        return gate

    def after(self, target: Target, options: Options, run: Callable[[], Summary]) -> GatedSummary:
        """Call `run`, and then gate its results.

        It gates the bundle that ran, so an edit to the sweep in the meantime changes nothing.
        """
        if self.outputs.json_file or self.outputs.junit:
            with opened(target) as (resolved, _):
                for output in self.outputs.paths:
                    check_is_no_input(output, resolved)
        summary = run()
        return GatedSummary(**vars(summary), gate=self.gate(Target(summary.run), options))

    def _write(self, gate: Gate) -> None:
        if path := self.outputs.json_file:
            with whole_file(path) as file:
                file.write(msgspec.json.format(msgspec.json.encode(gate)) + b"\n")
        if path := self.outputs.junit:
            with whole_file(path) as file:
                file.write(junit_xml(gate))
        if path := self.outputs.step_summary:
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                with open(path, "ab") as file:  # Other commands of the step write to it too.
                    file.write(_step_summary(gate))


def gatekeeper(path: Path, rules: Rules, outputs: Outputs) -> Gatekeeper:
    """Read the baselines and check the gate's arguments, so that a run finds mistakes before it buys anything."""
    baselines = read_baselines(path)
    models = dict.fromkeys(each.model for each in baselines.baselines)
    if rules.against is not None and rules.against not in models:
        raise InputError(f"--against {rules.against}: {path} has no such model. {suggest(rules.against, models)}")
    taken = {os.path.realpath(path)}
    for output in outputs.paths:
        check_writable(output)
        if os.path.realpath(output) in taken:
            raise InputError(f"{output} is named twice among the gate's files, and would be lost. Choose another name.")
        taken.add(os.path.realpath(output))
    return Gatekeeper(path, baselines, rules, outputs)


def _selected_suites(states: Sequence[CellState], benchmarks: Sequence[str]) -> list[tuple[str, Suite]]:
    """Each model with its suites. If only some `benchmarks` are selected, all of a suite's must be among them."""
    by_model: dict[str, list[CellState]] = {}
    for state in states:
        by_model.setdefault(state.cell.model_name, []).append(state)
    return [
        (model, suite)
        for model, own in by_model.items()
        for suite in suites_of(state.cell.benchmark for state in own)
        if not benchmarks or suite.terms.keys() <= set(benchmarks)
    ]


def _step_summary(gate: Gate) -> bytes:
    blocks = [*gate_blocks(gate), *([BulletList("Warnings", gate.warnings)] if gate.warnings else [])]
    data = as_markdown(blocks).encode()
    if len(data) > _LARGEST_STEP_SUMMARY:
        data = data[:_LARGEST_STEP_SUMMARY].rpartition(b"\n")[0] + f"\n\nThe rest is in the log. {gate.tally}".encode()
    return b"\n" + data + b"\n"
