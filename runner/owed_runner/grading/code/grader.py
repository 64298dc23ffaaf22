"""The `code` grader: it builds a program from the answer and the task's tests, and runs it in a sandbox."""

import ast
import dataclasses
import itertools
import re
import secrets
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from pydantic import AliasChoices, Field

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.grading.code import harness
from owed_runner.grading.deadline import map_with_timeout
from owed_runner.grading.extractors.code_spans import compiles, parsed
from owed_runner.grading.graders.base import PASSED, Case, Grader, GraderContext, Step, TrialTemplate
from owed_runner.grading.sweep_sandbox import build_sandbox
from owed_runner.plugins.api import Grade, Trial
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import PluginFailure
from owed_runner.processes.sandbox import Limits, ProgramResult, SandboxError, launcher
from owed_runner.sweep.section import Count, SandboxChoice, Section, Text

_HARNESS = Path(harness.__file__).read_text()
_HARNESS_FRAMES = re.compile(r'  File "(?:<frozen runpy>|[^"\n]*\b(?:main|runpy)\.py)", line .*\n(?:    .*\n)*')
_KEPT_OF_STDERR = 1500
_FUTURE = re.compile(r"^from __future__ import [\w, ]+$\n?", re.M)
_LINE_END = re.compile(r"\r\n?|\n")
_EXITS = re.compile(r"\b(?:exit|quit|SystemExit|main)\b")
_BARE_MAIN = re.compile(r"(?<![\w.])main\b")
_IMPORTS_MAIN = re.compile(r"\bimport .*\bmain\b")
_DEFINITION = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LONGEST_REPAIRED = 100_000


class _Options(Section):
    program: Text
    sandbox: SandboxChoice | None = None
    python: Text | None = None
    memory_mb: int = Field(Limits.memory_mb, ge=32, le=1 << 30)
    output_mb: float = Field(Limits.output_mb, ge=0.001)
    disk_mb: int = Field(Limits.disk_mb, ge=1, le=1 << 30)
    processes: Count = Field(Limits.processes, le=1 << 20, validation_alias=AliasChoices("processes", "max_processes"))


class _Program(msgspec.Struct, frozen=True):
    """A program's source, and where in it the answer ends."""

    text: str
    tests_from: int
    """The number of the first line after the answer, where the template's tests start."""
    answer_names_main: bool
    """If so, a `main` that the tests call without importing it is the answer's, and not `unittest`'s."""

    def is_exit_of_tests(self, running: Sequence[int]) -> bool:
        """Whether an exit came from the tests themselves, as that of `unittest.main()` does.

        `running` holds the numbers of the lines that were on the stack, outermost first.
        """
        lines = _LINE_END.split(self.text)
        in_tests = bool(running) and all(self.tests_from <= number <= len(lines) for number in running)
        if not in_tests:
            return False
        line = lines[running[-1] - 1]
        if self.answer_names_main and not any(map(_IMPORTS_MAIN.search, lines[self.tests_from - 1 :])):
            line = _BARE_MAIN.sub("", line)
        return _EXITS.search(line) is not None


class CodeTests(Grader):
    """Passes an answer whose program runs to its end, or whose tests exit with 0 themselves."""

    options = _Options
    timeout = Limits.seconds
    reads_files = True

    def __init__(self, context: GraderContext) -> None:
        options, sweep = context.options(self.options), context.sweep
        self._template = TrialTemplate(options.program, f"{context.place}.program", sees_answer=True)
        # A program may test an agent's files and ignore its answer. Without the models, an agent can't be ruled out.
        may_have_agent = context.models is None or any(model.section.agent for model in context.models.values())
        if not (self._template.uses_answer or context.benchmark.files or may_have_agent):
            raise InputError("program never uses the answer. Put {{ extracted }} in it, before the tests.")
        choice = options.sandbox or context.benchmark.sandbox or sweep.section.sandbox
        self._sandbox = build_sandbox(choice, options.python, sweep.folder)
        seconds = context.common_option("timeout", self.timeout)
        self._limits = Limits(seconds, options.memory_mb, options.output_mb, options.processes, options.disk_mb)
        self.templates, self.files = [self._template], self._sandbox.files

    @property
    def identity(self) -> dict[str, Json]:
        """It includes the limits, because a program that exceeds one has failed for good."""
        limits: dict[str, Json] = dataclasses.asdict(self._limits)
        return {"kind": "code", "version": 2, "program": self._template.text, **limits, **self._sandbox.identity}

    def preflight(self) -> str | None:
        return self._sandbox.preflight()

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]:
        programs = map_with_timeout(lambda case: _assemble(self._template, case.trial), cases, timeout)
        return [
            program if isinstance(program, PluginFailure) else self._run(program, case.trial.folder.files)
            for program, case in zip(programs, cases, strict=True)
        ]

    def _run(self, program: _Program, trial_files: Mapping[str, bytes]) -> Step:
        token = secrets.token_hex(16).encode()
        files = {harness.RENAMED_MAIN if name == launcher.MAIN else name: data for name, data in trial_files.items()}
        files[harness.PROGRAM] = program.text.encode()
        try:
            result = self._sandbox.run(_HARNESS, self._limits, token, files)
        except SandboxError as error:
            return PluginFailure(f"its sandbox can't start: {error}", raised=("InfraError",))
        if (reason := _failure_reason(result, token, program)) is None:
            return PASSED
        stderr = _HARNESS_FRAMES.sub("", result.stderr[-4 * _KEPT_OF_STDERR :].decode(errors="replace"))
        return Grade(0.0, reason=f"{reason}\n{stderr[-_KEPT_OF_STDERR:]}".strip())


def _assemble(template: TrialTemplate, trial: Trial) -> _Program:
    """Render the program. If it fails to compile only because of how the answer was pasted in, repair that."""
    answer = trial.extracted or ""
    text = template.render_trial(trial, answer)
    if len(answer) < _LONGEST_REPAIRED and not compiles(text):
        text = next(filter(compiles, _repairs(template, trial, answer)), text)
    # The lines that stay the same at the end, whatever the answer is, are the tests.
    lines, others = (_LINE_END.split(each) for each in (text, template.render_trial(trial, "\0")))
    pairs = zip(reversed(lines), reversed(others), strict=False)
    shared = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
    if "__main__" in answer and compiles(text):
        text = _without_main_block(text, answer, len(lines) - shared)
    return _Program(text, len(lines) - shared + 1, _BARE_MAIN.search(answer) is not None)


def _repairs(template: TrialTemplate, trial: Trial, answer: str) -> Iterator[str]:
    """Yield variants of the program, with `from __future__` moved to the top or the answer indented."""
    if futures := _FUTURE.findall(answer):
        yield "\n".join([*futures, template.render_trial(trial, _FUTURE.sub("", answer))])
    if not answer[:1].isspace():
        # It may be a function's body. A server can strip the first line's indentation, and a fence every line's.
        yield template.render_trial(trial, f"    {answer}")
        yield template.render_trial(trial, textwrap.indent(answer, "    "))


def _without_main_block(text: str, answer: str, answer_end: int) -> str:
    """Turn off the answer's `if __name__ == "__main__"` block, if the tests call its functions themselves."""
    lines, body = _LINE_END.split(text), parsed(text).body
    defined = {each.name for each in body if isinstance(each, _DEFINITION) and each.lineno <= answer_end}
    if defined.isdisjoint(re.findall(r"\w+", "\n".join(lines[answer_end:]))):
        return text
    answer_start = answer_end - len(_LINE_END.findall(answer))
    for each in body:
        if (
            isinstance(each, ast.If)
            and answer_start <= each.lineno <= answer_end
            and "'__main__'" in ast.unparse(each.test)
        ):
            lines[each.lineno - 1] = lines[each.lineno - 1].replace("__name__", '"answer"', 1)
    return "\n".join(lines)


def _failure_reason(result: ProgramResult, token: bytes, program: _Program) -> str | None:
    """Say why the program failed, or return None if it passed."""
    if result.exceeded:
        return result.exceeded
    if result.exit:
        return f"it exited with code {result.exit}" if result.exit > 0 else f"it was killed by signal {-result.exit}"
    ending = re.search(token + rb"(?:end|exit([ \d]*))\n", result.stdout)
    if ending and (ending[1] is None or program.is_exit_of_tests([int(line) for line in ending[1].split()])):
        return None
    return "it exited before its tests had run"
