"""A tuning's work as cells: a candidate on some examples, or the proposer on some prompts."""

import dataclasses
import os
import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from owed_loaders.rows import Json
from owed_runner.agents.protocol import TrialSpec
from owed_runner.checkpoint.task_lists import TaskList
from owed_runner.grading.checks import ANY_ANSWER_PASSES
from owed_runner.grading.sandbox_setup import SweepSandbox, build_sandbox
from owed_runner.models.model import Model
from owed_runner.models.request import Message
from owed_runner.planning.cells import Benchmark, Cell
from owed_runner.plugins.api import INFRA_EXCEPTIONS
from owed_runner.plugins.code import Code
from owed_runner.plugins.files import File
from owed_runner.processes.sandbox import Limits
from owed_runner.records import keys
from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.section import within
from owed_runner.tasks.lines import Lines
from owed_runner.tasks.rendered import Rendered, read_rendered
from owed_runner.tasks.source import TaskSource
from owed_runner.tasks.table import Tasks
from owed_runner.tuning import script_agent
from owed_runner.tuning.core.evaluator import Artifact, Prompt
from owed_runner.tuning.study import Study, with_benchmark

_SCRIPT, _PROPOSALS = "script", "proposals"


@dataclass(frozen=True)
class ScriptRunner:
    sandbox: SweepSandbox
    limits: Limits

    @property
    def identity(self) -> dict[str, Json]:
        return {"version": 1, **dataclasses.asdict(self.limits), **self.sandbox.identity}

    @cached_property
    def code(self) -> Code:
        settings = File(script_agent.SETTINGS.name, pickle.dumps((self.sandbox, self.limits)))
        return Code("solve", File("script_agent.py", Path(script_agent.__file__).read_bytes()), (), (settings,))


@dataclass(frozen=True, eq=False)
class _ScriptCell(Cell):
    runner: ScriptRunner

    @cached_property
    def kit(self) -> TrialSpec:
        source = self.benchmark.source
        return TrialSpec(
            _SCRIPT, self.runner.code, False, source.setup, source.teardown, infra_exceptions=INFRA_EXCEPTIONS
        )

    @cached_property
    def manner(self) -> dict[str, Json]:
        setup = self.benchmark.source.setup
        return {_SCRIPT: self.runner.identity} | ({"setup": setup.code.identity} if setup else {})


class Cells:
    def __init__(self, study: Study) -> None:
        self._study, sweep, section = study, study.resolved.sweep, study.benchmark.section
        self._benchmark = dataclasses.replace(study.benchmark, section=section.model_copy(update={"repeats": 1}))
        self.runner: ScriptRunner | None = None
        if study.model is None:
            with within(sweep.label):
                sandbox = build_sandbox(section.sandbox or sweep.section.sandbox, None, sweep.folder)
            study.benchmark.source.folder.used |= {file.path: file for file in sandbox.files}  # For the bundle.
            self.runner = ScriptRunner(sandbox, Limits(section.timeout or Limits.seconds))
        # One script to a core, since its limit is in seconds on the clock.
        stand_in = ModelSection.model_construct(model=_SCRIPT, concurrency=os.cpu_count() or 1, max_infra_retries=2)
        self._model = study.model or Model(_SCRIPT, stand_in, _SCRIPT, "the script", sweep.folder)
        # The proposer's benchmark shares nothing with the real one: no files, no setup and no sampling.
        blank = BenchmarkSection(
            source=_PROPOSALS, prompt=_PROPOSALS, validate=None, timeout=study.tune.proposer_timeout
        )
        self._blank = TaskSource(with_benchmark(sweep, _PROPOSALS, blank), _PROPOSALS)

    def proposing(self, prompts: Sequence[Prompt]) -> Cell:
        rendered = [Rendered((Message("user", each.text),), None) for each in prompts]
        asked = keys.column(keys.digest([each.label, each.text]) for each in prompts)
        tasks = _tasks([b"{}"] * len(prompts), rendered, asked, asked)
        return Cell(
            self._study.proposer,
            Benchmark(_PROPOSALS, self._blank.section, self._blank, tasks, [ANY_ANSWER_PASSES], []),
        )

    def trying(self, artifact: Artifact, positions: Sequence[int]) -> Cell:
        """The candidate is put in after the templates are rendered, so that it stays text."""
        whole = self._study.tasks
        rendered = [self._asked(artifact.text, task) for task in positions]
        asked = keys.column(each.request_digest() for each in rendered)
        against = whole.grading_digests[np.array(positions, np.int64)]
        tasks = _tasks(map(whole.rows.__getitem__, positions), rendered, asked, against)
        benchmark = dataclasses.replace(self._benchmark, name=artifact.name, tasks=tasks, metrics=[])
        return _ScriptCell(self._model, benchmark, self.runner) if self.runner else Cell(self._model, benchmark)

    def _asked(self, text: str, task: int) -> Rendered:
        own = read_rendered(self._study.tasks.rendered[task])
        rest = own.messages
        if self.runner:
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
