"""Mistakes that leave a template valid. They are sought once for a benchmark, and never for each task."""

import re
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from owed_loaders.rows import Row
from owed_runner.models.request import Message
from owed_runner.records.keys import Keys
from owed_runner.sweep.templates import Template

_SINGLE_BRACES = re.compile(r"(?<![{\w\\^])\{ ?(\w+) ?\}(?!\})")
_EATEN_BACKSLASH = re.compile(r"[\x08\f][a-z]*|\t(?:imes|ext(?:bf|it)?(?=\{)|heta|frac)\b|\r(?:ight|ho|angle)|\nabla\b")
_ESCAPES = {"\b": "b", "\f": "f", "\t": "t", "\r": "r", "\n": "n"}


def in_template(template: Template, sample: Sequence[Row], provided: Sequence[str]) -> Iterator[str]:
    """`provided` are the names that it sees in place of any columns so called."""
    if eaten := _EATEN_BACKSLASH.search(template.text):
        yield (
            f"{template.field} holds a control character where \\{_ESCAPES[eaten[0][0]]}{eaten[0][1:]} was written. "
            "Put the text in 'single quotes', or double each backslash."
        )
    for name in _SINGLE_BRACES.findall(template.text):
        if name not in template.columns and (name in provided or any(name in row for row in sample)):
            yield f"{template.field} has {{{name}}}, which stays as it is. Write {{{{ {name} }}}} for the column."
    for name in sorted(template.looped - set(provided)):
        if any(isinstance(row.get(name), str) and row[name] for row in sample):
            yield (
                f'{template.field} goes through "{name}", which is text, character by character. '
                f'Split it, like {name}.split(";"), or use a source that holds lists.'
            )


def in_target(template: Template, sample: Sequence[Row]) -> Iterator[str]:
    name = template.text.strip()
    if any(name.casefold() == column.casefold() for row in sample for column in row if len(column) > 1 or name in row):
        yield f'{template.field} is the word "{name}" for every task. Write {{{{ {name} }}}} for the column.'


def in_requests(place: str, digests: Keys, rendered: Iterable[bytes]) -> Iterator[str]:
    """`rendered` is every task's request as JSON, where a string's own quotes are escaped and so can't match."""
    if len(digests) > 1 and (digests == digests[0]).all():
        yield f"{place} gives all {len(digests):,} tasks the same request. Name a column, like {{{{ question }}}}."
    before, _, after = msgspec.json.encode(Message("user", "?")).partition(b"?")
    blank = re.compile(re.escape(before) + rb"(?: |\\[nrt])*" + re.escape(after))
    if empty := sum(len(blank.findall(lines)) for lines in rendered):
        yield f"{place}: {empty:,} of the tasks have an empty prompt. Fill them in, or leave them out with where."
