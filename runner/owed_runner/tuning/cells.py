"""A tuning's work as cells: a candidate on some examples, or the proposer on some prompts."""

import dataclasses
import os
import pickle
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from owed_loaders.rows import Json
from owed_runner.agents.protocol import TrialLimits, TrialSpec
from owed_runner.checkpoint.task_lists import TaskList
from owed_runner.grading.checks import ANY_ANSWER_PASSES
from owed_runner.grading.sweep_sandbox import SweepSandbox, build_sandbox
from owed_runner.models.request import Message
from owed_runner.planning.benchmarks import Benchmark
from owed_runner.planning.cells import Cell
from owed_runner.plugins.api import INFRA_EXCEPTIONS
from owed_runner.plugins.code import Code
from owed_runner.plugins.files import File
from owed_runner.processes.sandbox import Limits
from owed_runner.records import keys
from owed_runner.solvers import solver_for
from owed_runner.solvers.base import Plugin, Solver, SolverIdentity
from owed_runner.solvers.in_worker import InWorkerSolver
from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.section import within
from owed_runner.tasks.lines import Lines
from owed_runner.tasks.rendered import Rendered, read_rendered
from owed_runner.tasks.source import TaskSource
from owed_runner.tasks.table import Tasks
from owed_runner.tuning import script_agent
from owed_runner.tuning.core.evaluator import Artifact, Prompt
from owed_runner.tuning.study import Study, with_benchmark

_PROPOSALS = "proposals"


class ScriptSolver(InWorkerSolver):
    """Runs a candidate script on each example, in a sandbox. `script_agent.py` is the agent that does it."""

    name = "script"

    def __init__(self, source: TaskSource, sandbox: SweepSandbox, sandbox_limits: Limits) -> None:
        self.source, self.sandbox, self._sandbox_limits = source, sandbox, sandbox_limits

    @cached_property
    def identity(self) -> SolverIdentity:
        script: Json = {"version": 1, **dataclasses.asdict(self._sandbox_limits), **self.sandbox.identity}
        options: dict[str, Json] = {"script": script}
        if setup := self.source.setup:
            options["setup"] = setup.code.identity
        return SolverIdentity({"model": self.name}, {}, options)

    @cached_property
    def spec(self) -> TrialSpec:
        settings = File(script_agent.SETTINGS.name, pickle.dumps((self.sandbox, self._sandbox_limits)))
        agent = Code("solve", File("script_agent.py", Path(script_agent.__file__).read_bytes()), (), (settings,))
        setup, teardown = self.source.setup, self.source.teardown
        return TrialSpec(self.name, agent, setup=setup, teardown=teardown, infra_exceptions=INFRA_EXCEPTIONS)

    @property
    def limits(self) -> TrialLimits:
        """One script runs on each core, since a script's time limit is in seconds on the clock."""
        return TrialLimits(self.name, os.cpu_count() or 1, max_infra_retries=2)

    def plugins(self) -> Sequence[Plugin]:
        assert self.spec.agent is not None
        return [Plugin("tune.kind", self.spec.agent, "trial"), *super().plugins()]


class Cells:
    """Makes the cell for each step of the loop."""

    def __init__(self, study: Study) -> None:
        self._study, sweep, section = study, study.resolved.sweep, study.benchmark.section
        self._benchmark = dataclasses.replace(study.benchmark, section=section.model_copy(update={"repeats": 1}))
        source = study.benchmark.source
        self.solver: Solver
        """What a candidate is tried with."""
        if study.model:
            self.solver = solver_for(study.model, source)
        else:
            with within(sweep.label):
                sandbox = build_sandbox(section.sandbox or sweep.section.sandbox, None, sweep.folder)
            source.folder.used |= {file.path: file for file in sandbox.files}  # This puts them in the bundle.
            self.solver = ScriptSolver(source, sandbox, Limits(section.timeout or Limits.seconds))
        # The proposer's benchmark shares nothing with the real one: no files, no setup and no sampling.
        blank = BenchmarkSection(
            source=_PROPOSALS, prompt=_PROPOSALS, validate=None, timeout=study.tune.proposer_timeout
        )
        self._blank = TaskSource(with_benchmark(sweep, _PROPOSALS, blank), _PROPOSALS)
        self._proposer = solver_for(study.proposer, self._blank)

    def proposing(self, prompts: Sequence[Prompt]) -> Cell:
        """The proposer on these prompts, each as a task."""
        rendered = [Rendered((Message("user", each.text),), None) for each in prompts]
        asked = keys.column(keys.digest([each.label, each.text]) for each in prompts)
        tasks = _tasks([b"{}"] * len(prompts), rendered, asked, asked)
        return Cell(
            self._proposer,
            Benchmark(_PROPOSALS, self._blank.section, self._blank, tasks, [ANY_ANSWER_PASSES], []),
        )

    def trying(self, artifact: Artifact, positions: Sequence[int]) -> Cell:
        """The cell of a candidate on these tasks.

        The candidate's text is inserted after the templates are rendered, so that it is never read as a template.
        """
        whole = self._study.tasks
        rendered = [self._with_candidate(artifact.text, task) for task in positions]
        asked = keys.column(each.request_digest() for each in rendered)
        against = whole.grading_digests[np.array(positions, np.int64)]
        tasks = _tasks(map(whole.rows.__getitem__, positions), rendered, asked, against)
        benchmark = dataclasses.replace(self._benchmark, name=artifact.name, tasks=tasks, metrics=[])
        return Cell(self.solver, benchmark)

    def _with_candidate(self, text: str, task: int) -> Rendered:
        """A task with the candidate at the start of its system message."""
        own = read_rendered(self._study.tasks.rendered[task])
        rest = own.messages
        if isinstance(self.solver, ScriptSolver):
            rest = (Message("user", self._study.inputs[task].input),)
        elif own.system is not None:
            text, rest = f"{text}\n{own.system}", rest[1:]
        return msgspec.structs.replace(own, messages=(Message("system", text), *rest))


def _tasks(rows: Iterable[bytes], rendered: Sequence[Rendered], asked: keys.Keys, against: keys.Keys) -> Tasks:
    row_lines, rendered_lines = Lines(), Lines()
    for row, each in zip(rows, rendered, strict=True):
        row_lines.append(msgspec.Raw(row))
        rendered_lines.append(each)
    listed = TaskList(keys.numbered(asked), asked, against, asked, against)
    return Tasks(row_lines, rendered_lines, listed, against, None, None, None, [])
