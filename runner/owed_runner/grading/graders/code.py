"""A program made of the answer and the task's tests runs to its end, in a sandbox."""

import dataclasses
import re
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import AliasChoices, Field

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.grading import harness
from owed_runner.grading.deadline import map_within
from owed_runner.grading.graders.base import PASSED, Case, Grader, GraderContext, Step
from owed_runner.grading.program import Program, assemble
from owed_runner.grading.sandbox_setup import build_sandbox
from owed_runner.grading.template import TrialTemplate
from owed_runner.plugins.api import Grade
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import PluginFailure
from owed_runner.processes.sandbox import Limits, ProgramResult, SandboxError, launcher
from owed_runner.sweep.section import Count, SandboxChoice, Section, Text

_HARNESS = Path(harness.__file__).read_text()
_HARNESS_FRAMES = re.compile(r'  File "(?:<frozen runpy>|[^"\n]*\b(?:main|runpy)\.py)", line .*\n(?:    .*\n)*')
_KEPT_OF_STDERR = 1500


class _Options(Section):
    program: Text
    sandbox: SandboxChoice | None = None
    python: Text | None = None
    memory_mb: int = Field(Limits.memory_mb, ge=32, le=1 << 30)
    output_mb: float = Field(Limits.output_mb, ge=0.001)
    disk_mb: int = Field(Limits.disk_mb, ge=1, le=1 << 30)
    processes: Count = Field(Limits.processes, le=1 << 20, validation_alias=AliasChoices("processes", "max_processes"))


class RunsCode(Grader):
    timeout = Limits.seconds
    reads_files = True

    def __init__(self, context: GraderContext) -> None:
        options, sweep = context.options(_Options), context.sweep
        self._template = TrialTemplate(options.program, f"{context.place}.program", sees_answer=True)
        # A program may test an agent's files and ignore its answer. Without the models, an agent can't be ruled out.
        may_have_agent = context.models is None or any(model.section.agent for model in context.models.values())
        if not (self._template.uses_answer or context.benchmark.files or may_have_agent):
            raise InputError("program never uses the answer. Put {{ extracted }} in it, before the tests.")
        choice = options.sandbox or context.benchmark.sandbox or sweep.section.sandbox
        self._sandbox = build_sandbox(choice, options.python, sweep.folder)
        seconds = context.given("timeout", self.timeout)
        self._limits = Limits(seconds, options.memory_mb, options.output_mb, options.processes, options.disk_mb)
        self.templates, self.files = [self._template], self._sandbox.files

    @property
    def identity(self) -> dict[str, Json]:
        """A program that exceeds a limit has failed for good, so the limits are part of it."""
        limits: dict[str, Json] = dataclasses.asdict(self._limits)
        return {"kind": "code", "version": 1, "program": self._template.text, **limits, **self._sandbox.identity}

    def preflight(self) -> str | None:
        return self._sandbox.preflight()

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]:
        programs = map_within(lambda case: assemble(self._template, case.trial), cases, timeout)
        return [
            program if isinstance(program, PluginFailure) else self._run(program, case.trial.folder.files)
            for program, case in zip(programs, cases, strict=True)
        ]

    def _run(self, program: Program, beside: Mapping[str, bytes]) -> Step:
        proof = secrets.token_hex(16).encode()
        files = {harness.PUT_ASIDE if name == launcher.MAIN else name: data for name, data in beside.items()}
        files[harness.PROGRAM] = program.text.encode()
        try:
            ran = self._sandbox.run(_HARNESS, self._limits, proof, files)
        except SandboxError as error:
            return PluginFailure(f"its sandbox can't start: {error}", raised=("InfraError",))
        if (fault := _fault(ran, proof, program)) is None:
            return PASSED
        last_words = _HARNESS_FRAMES.sub("", ran.stderr[-4 * _KEPT_OF_STDERR :].decode(errors="replace"))
        return Grade(0.0, reason=f"{fault}\n{last_words[-_KEPT_OF_STDERR:]}".strip())


def _fault(ran: ProgramResult, proof: bytes, program: Program) -> str | None:
    if ran.exceeded:
        return ran.exceeded
    if ran.exit:
        return f"it exited with code {ran.exit}" if ran.exit > 0 else f"it was killed by signal {-ran.exit}"
    ending = re.search(proof + rb"(?:end|exit([ \d]*))\n", ran.stdout)
    if ending and (ending[1] is None or program.exits_by_design([int(line) for line in ending[1].split()])):
        return None
    return "it exited before its tests had run"
