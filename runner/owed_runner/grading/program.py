"""A program made of a template and an answer, and which of its lines are the template's own."""

import itertools
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from owed_runner.grading.template import TrialTemplate
from owed_runner.plugins.api import Trial

_FUTURE = re.compile(r"^from __future__ import [\w, ]+$\n?", re.M)
_LINE_END = re.compile(r"\r\n?|\n")
_EXITS = re.compile(r"\b(?:exit|quit|SystemExit|main)\b")
_LONGEST_MENDED = 100_000


@dataclass(frozen=True)
class Program:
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
    return Program(text, len(lines) - shared + 1)


def _mended(template: TrialTemplate, trial: Trial, answer: str) -> Iterator[str]:
    if futures := _FUTURE.findall(answer):
        yield "\n".join([*futures, template.render_trial(trial, _FUTURE.sub("", answer))])
    if not answer[:1].isspace():
        # A function's body, from which a server has stripped the first indentation, or a fence all of it.
        yield template.render_trial(trial, f"    {answer}")
        yield template.render_trial(trial, textwrap.indent(answer, "    "))


def compiles(text: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(text, "program", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
