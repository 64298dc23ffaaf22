"""Finds the ways in which a held-out example could reach the proposer from outside the loop.

The loop's own prompts can't show one. But the job's description or an agent's files could quote one, and a dev example
could be a near copy of one. `examples_of` reads from each task what is needed to recognise these, and `LeakCheck` looks
for them.
"""

import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import msgspec

from owed_loaders.rows import Json
from owed_runner.models.model import Model
from owed_runner.models.request import as_text
from owed_runner.planning.benchmarks import Benchmark
from owed_runner.records import keys
from owed_runner.sweep.tune import TuneSection
from owed_runner.tasks.rendered import Rendered
from owed_runner.tasks.table import Tasks
from owed_runner.tuning.core.examples import Example, Splits

_SHORTEST_QUOTE = 12
"""In characters. A shorter piece could occur in any text by chance."""
_WORDS_OF_A_SENTENCE, _LENGTH_OF_A_SENTENCE = 4, 40
_MOST_OCCURRENCES = 3
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/nrt])+')
_WORD = re.compile("[a-z0-9]{2}")
_LOOSE_SPACE = re.compile(r"(?<!\w) | (?!\w)")


def examples_of(tasks: Tasks, rendered: Sequence[Rendered], columns: Collection[str]) -> Iterator[Example]:
    """Make an example of each task. `columns` are those that the templates use.

    A system message counts as part of the input only if it differs between tasks.
    """
    shared = len({each.system for each in rendered}) == 1 and rendered[0].system is not None
    for task, each in enumerate(rendered):
        identity, expected = (column[task].tobytes() for column in (tasks.digests.prompt, tasks.digests.target))
        row, text = tasks.row(task), as_text(each.messages[shared:])
        shown = _normalised(text)
        values = tuple(v for name in sorted(columns) for v in _texts(row.get(name)) if _normalised(v) in shown)
        yield Example(
            task, text, each.targets, identity, expected, keys.digest(row), values, _loose_identity(each, values)
        )


def _texts(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value.strip()
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _loose_identity(task: Rendered, values: Sequence[str]) -> bytes:
    """Digest a task so that white space around its values makes no difference.

    A template can put that white space anywhere in a message, so the messages lose all but the spaces between words.
    The values are digested too, so that white space inside them still counts.
    """
    messages = tuple(
        msgspec.structs.replace(each, content=_LOOSE_SPACE.sub("", " ".join(each.content.split())))
        if isinstance(each.content, str)
        else each
        for each in task.messages
    )
    asked = msgspec.structs.replace(task, messages=messages).request_digest()
    return keys.digest([asked.hex(), list(values), [each.strip() for each in task.targets], task.hidden or {}])


class Quotes:
    """Finds which examples a text quotes.

    An example is recognised by its whole input, by its input without the start and end that all inputs share, or by a
    value of its row. A piece that more than a few examples have identifies none of them.
    """

    def __init__(self, examples: Sequence[Example]) -> None:
        inputs = [_normalised(each.input) for each in examples]
        start, end = (_common_prefix_length(texts) for texts in (inputs, [each[::-1] for each in inputs]))
        values = [set(map(_normalised, each.values)) for each in examples]
        wholes = [{text, _word_slice(text, start, len(text) - end)} for text in inputs]
        occurrences = Counter(piece for own, whole in zip(values, wholes, strict=True) for piece in own | whole)
        few = min(_MOST_OCCURRENCES, max(1, len(examples) // 10))
        self._pieces: dict[int, list[str]] = {}
        for example, own, whole in zip(examples, values, wholes, strict=True):
            pieces = whole | set(_identifying([each for each in own if occurrences[each] <= few]))
            self._pieces[example.task] = [
                each for each in pieces if len(each) >= _SHORTEST_QUOTE and occurrences[each] <= few
            ]

    def tasks_in(self, text: str) -> set[int]:
        """The tasks that the text quotes, either as they are or escaped as in JSON or CSV."""
        unescaped = _ESCAPES.sub(lambda found: str(json.loads(f'"{found[0]}"')), text)
        forms = set(map(_normalised, {text, unescaped, text.replace('""', '"')}))
        return {
            task for task, pieces in self._pieces.items() if any(_contains_words(f, p) for f in forms for p in pieces)
        }


def _normalised(text: str) -> str:
    """Fold case and white space, so that neither hides a quote."""
    return " ".join(text.casefold().split())


def _identifying(values: Sequence[str]) -> Iterator[str]:
    """The values that can identify a task: its longest, and any sentence.

    A short term, like a topic or an option, gives nothing away.
    """
    longest = max(map(len, values), default=0)
    for value in values:
        if len(value) >= min(longest, _LENGTH_OF_A_SENTENCE) or len(value.split()) >= _WORDS_OF_A_SENTENCE:
            yield value


def _common_prefix_length(texts: Sequence[str]) -> int:
    pairs = zip(min(texts), max(texts), strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _word_slice(text: str, start: int, end: int) -> str:
    """`text[start:end]`, widened to whole words."""
    while _is_in_a_word(text, start):
        start -= 1
    while _is_in_a_word(text, end):
        end += 1
    return text[start:end].strip()


def _contains_words(text: str, piece: str) -> bool:
    """Whether the piece occurs as whole words, so that "the sum of 1 and 2" is not found in "the sum of 1 and 23"."""
    at = -1
    while (at := text.find(piece, at + 1)) >= 0:
        if not _is_in_a_word(text, at) and not _is_in_a_word(text, at + len(piece)):
            return True
    return False


def _is_in_a_word(text: str, at: int) -> bool:
    return at > 0 and bool(_WORD.match(text, at - 1))


class LeakCheck:
    """Checks what a tuning gives its proposer for held-out examples. `folder` is the sweep's."""

    def __init__(self, folder: Path, tune: TuneSection, benchmark: Benchmark, examples: Sequence[Example]) -> None:
        self._folder, self._tune, self._benchmark, self._examples = folder, tune, benchmark, examples
        section = benchmark.section
        self._sources = [(folder / each).resolve() for each in (section.source, section.patches) if each]
        self.quotes = Quotes(examples)

    def quoted_whole(self, text: str) -> set[int]:
        """The tasks whose whole input is in the text.

        Tunings of format 1 count only these as quoted, and their split depends on it.
        """
        wholes = ((each.task, each.input.strip()) for each in self._examples)
        return {task for task, whole in wholes if len(whole) >= _SHORTEST_QUOTE and whole in text}

    def leaks(self, description: str, proposer: Model, splits: Splits) -> Iterator[str]:
        """A message for each way in which validation or test examples would reach the proposer."""
        held_out = {each.task for each in splits.validation} | {each.task for each in splits.test}
        own = self._benchmark.source.folder.confined(self._tune.description)
        if self._is_source(own, description):
            yield f'tune.description "{self._tune.description}" holds the benchmark\'s tasks. State only the job in it.'
        elif quoted := self.quotes.tasks_in(description) & held_out:
            yield f"tune.description quotes {len(quoted):,} of the validation and test examples."
        task_files = self._benchmark.source.folder.used.keys() - {own}
        for file in proposer.agent.depends_on if proposer.agent else ():  # An agent runs beside a copy of these.
            text = file.data.decode(errors="replace")
            if file.path in task_files or self._is_source(file.path, text) or self.quotes.tasks_in(text) & held_out:
                yield (
                    f"{proposer.field('depends_on')} would hand the proposer {file.path}, which holds validation "
                    "or test examples. Leave it out."
                )
        in_dev = {each.loose_identity for each in self._examples if each.task not in held_out}
        if near_duplicates := sum(each.task in held_out and each.loose_identity in in_dev for each in self._examples):
            yield f"{near_duplicates:,} of the validation and test examples differ from one in dev only by white space."

    def _is_source(self, name: str, text: str) -> bool:
        """Whether a file is the benchmark's source or a copy of it.

        That gives away even tasks too short to be recognised by a quote.
        """
        path = (self._folder / name).resolve()
        return any(path.is_relative_to(e) or path.match(str(e)) or _has_same_words(e, text) for e in self._sources)


def _has_same_words(path: Path, text: str) -> bool:
    # Comparing sizes first avoids reading a large source. A character takes up to four bytes.
    if not text.strip() or not path.is_file() or path.stat().st_size > 8 * len(text):
        return False
    return path.read_bytes().decode(errors="replace").split() == text.split()
