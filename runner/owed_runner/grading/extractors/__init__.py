"""Extractors take from a reply the part that is graded.

base.py has the `Extractor` protocol and its implementations. Most built-in extractors are a plain function (boxed.py,
code_block.py, likeliest.py, and `last_number` in ../numbers/), which `NAMED` gives a name and a version. choice/ also
reads the task's options. A sweep can supply a regular expression or a Python function of its own. fallback.py lets a
model read what is left.
"""

from owed_loaders.errors import InputError, suggest
from owed_runner.grading import numbers
from owed_runner.grading.extractors.base import (
    Extractor,
    PythonExtractor,
    RegexExtractor,
    ReplyExtractor,
    TextExtractor,
)
from owed_runner.grading.extractors.boxed import boxed
from owed_runner.grading.extractors.choice import ChoiceExtractor
from owed_runner.grading.extractors.code_block import code_block
from owed_runner.grading.extractors.likeliest import likeliest, likeliest_per_character
from owed_runner.grading.extractors.tool_calls import tool_calls
from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.grading_sections import ExtractSection

NAMED: dict[str, Extractor] = {
    extractor.kind: extractor
    for extractor in (
        TextExtractor("whole", 1, str),
        TextExtractor("last_number", 2, numbers.last_number),
        TextExtractor("boxed", 2, boxed),
        ChoiceExtractor(),
        TextExtractor("code_block", 2, code_block),
        ReplyExtractor("likeliest", 1, likeliest),
        ReplyExtractor("likeliest_per_character", 1, likeliest_per_character),
        ReplyExtractor("tool_calls", 1, tool_calls),
    )
}


def build_extractor(section: ExtractSection | None, sweep: Sweep, benchmark: BenchmarkSection) -> Extractor:
    """Build the extractor that an `extract` key describes. With none, the whole reply is graded."""
    if section is None:
        return NAMED["whole"]
    if section.regex:
        return RegexExtractor(section.regex, section.match or "last")
    if section.python:
        return PythonExtractor(sweep.load_code(section.python, section.depends_on))
    kind = section.kind or ""
    if kind not in NAMED:
        raise InputError(f'"{kind}" is not a known extractor. {suggest(kind, NAMED)}')
    if kind == "choice" and benchmark.choices:
        return ChoiceExtractor(benchmark.pick({"choices", "shuffle"}))
    return NAMED[kind]
