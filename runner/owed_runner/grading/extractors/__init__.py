"""The extractors that a sweep can name."""

from owed_loaders.errors import InputError, suggest
from owed_runner.grading import numbers
from owed_runner.grading.extractors.base import Extractor, ReplyExtractor, TextExtractor
from owed_runner.grading.extractors.boxed import boxed
from owed_runner.grading.extractors.choice import choice
from owed_runner.grading.extractors.code_block import code_block
from owed_runner.grading.extractors.likeliest import likeliest, likeliest_per_character
from owed_runner.grading.extractors.python import PythonExtractor
from owed_runner.grading.extractors.regex import RegexExtractor
from owed_runner.sweep.benchmark_section import ExtractSection
from owed_runner.sweep.file import Sweep

NAMED: dict[str, Extractor] = {
    extractor.kind: extractor
    for extractor in (
        TextExtractor("whole", 1, str),
        TextExtractor("last_number", 1, numbers.last_number),
        TextExtractor("boxed", 1, boxed),
        TextExtractor("choice", 1, choice),
        TextExtractor("code_block", 1, code_block),
        ReplyExtractor("likeliest", 1, likeliest),
        ReplyExtractor("likeliest_per_character", 1, likeliest_per_character),
    )
}


def build_extractor(section: ExtractSection | None, sweep: Sweep) -> Extractor:
    if section is None:
        return NAMED["whole"]
    if section.regex:
        return RegexExtractor(section.regex)
    if section.python:
        return PythonExtractor(sweep.load_code(section.python, section.depends_on))
    kind = section.kind or ""
    if kind not in NAMED:
        raise InputError(f'"{kind}" is not a known extractor. {suggest(kind, NAMED)}')
    return NAMED[kind]
