"""A program made of a template and an answer, and which of its lines are the template's own."""

import ast
import itertools
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence

import msgspec

from owed_runner.grading.template import TrialTemplate
from owed_runner.plugins.api import Trial

_FUTURE = re.compile(r"^from __future__ import [\w, ]+$\n?", re.M)
_LINE_END = re.compile(r"\r\n?|\n")
_EXITS = re.compile(r"\b(?:exit|quit|SystemExit|main)\b")
_DEFINITION = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LONGEST_MENDED = 100_000


class Program(msgspec.Struct, frozen=True):
    text: str
    tests_from: int
    """The number of the first line after the answer."""

    def exits_by_design(self, running: Sequence[int]) -> bool:
        """Whether these lines, outermost first, are the tests' own exit, such as `unittest.main()`."""
        lines = _LINE_END.split(self.text)
        in_tests = bool(running) and all(self.tests_from <= number <= len(lines) for number in running)
        return in_tests and _EXITS.search(lines[running[-1] - 1]) is not None


def assemble(template: TrialTemplate, trial: Trial) -> Program:
    """As it is written, unless that can't compile for a reason that is only how the answer was pasted in."""
    answer = trial.extracted or ""
    text = template.render_trial(trial, answer)
    if len(answer) < _LONGEST_MENDED and not compiles(text):
        text = next(filter(compiles, _mended(template, trial, answer)), text)
    lines, others = (_LINE_END.split(each) for each in (text, template.render_trial(trial, "\0")))
    pairs = zip(reversed(lines), reversed(others), strict=False)
    shared = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
    if "__main__" in answer and compiles(text):
        text = _without_demonstration(text, answer, len(lines) - shared)
    return Program(text, len(lines) - shared + 1)


def _without_demonstration(text: str, answer: str, ends: int) -> str:
    """Turns off the answer's `__main__` block, if the tests call its functions themselves."""
    lines, body = _LINE_END.split(text), parsed(text).body
    defined = {each.name for each in body if isinstance(each, _DEFINITION) and each.lineno <= ends}
    if defined.isdisjoint(re.findall(r"\w+", "\n".join(lines[ends:]))):
        return text
    starts = ends - len(_LINE_END.findall(answer))
    for each in body:
        if isinstance(each, ast.If) and starts <= each.lineno <= ends and "'__main__'" in ast.unparse(each.test):
            lines[each.lineno - 1] = lines[each.lineno - 1].replace("__name__", '"answer"', 1)
    return "\n".join(lines)


def _mended(template: TrialTemplate, trial: Trial, answer: str) -> Iterator[str]:
    if futures := _FUTURE.findall(answer):
        yield "\n".join([*futures, template.render_trial(trial, _FUTURE.sub("", answer))])
    if not answer[:1].isspace():
        # A function's body, from which a server has stripped the first indentation, or a fence all of it.
        yield template.render_trial(trial, f"    {answer}")
        yield template.render_trial(trial, textwrap.indent(answer, "    "))


def parsed(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def compiles(text: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(text, "program", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
