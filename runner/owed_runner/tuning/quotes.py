"""Which examples a text quotes."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from owed_runner.tuning.examples import Unsplit

SHORTEST = 12
"""A shorter piece could stand in any text by chance."""
_WORDS_OF_A_SENTENCE, _LENGTH_OF_A_SENTENCE = 4, 40
_MOST_SHARERS = 3
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/nrt])+')
_WORD = re.compile("[a-z0-9]{2}")


class Quotes:
    """An example is told by its whole input, by that less what all inputs share, or by a value of its row."""

    def __init__(self, examples: Sequence[Unsplit]) -> None:
        inputs = [plain(each.input) for each in examples]
        start, end = (_shared_start(texts) for texts in (inputs, [each[::-1] for each in inputs]))
        values = [set(map(plain, each.values)) for each in examples]
        wholes = [{text, _between(text, start, len(text) - end)} for text in inputs]
        sharers = Counter(piece for own, whole in zip(values, wholes, strict=True) for piece in own | whole)
        few = min(_MOST_SHARERS, max(1, len(examples) // 10))
        self._pieces: dict[int, list[str]] = {}
        for example, own, whole in zip(examples, values, wholes, strict=True):
            pieces = whole | set(_telling([each for each in own if sharers[each] <= few]))
            self._pieces[example.task] = [each for each in pieces if len(each) >= SHORTEST and sharers[each] <= few]

    def within(self, text: str) -> set[int]:
        """The tasks that it quotes: as they are, or escaped as JSON or CSV would."""
        unescaped = _ESCAPES.sub(lambda found: str(json.loads(f'"{found[0]}"')), text)
        forms = set(map(plain, {text, unescaped, text.replace('""', '"')}))
        return {task for task, pieces in self._pieces.items() if any(_holds(f, p) for f in forms for p in pieces)}


def plain(text: str) -> str:
    """Neither case nor the breaks of its lines hide a quote."""
    return " ".join(text.casefold().split())


def _telling(values: Sequence[str]) -> Iterator[str]:
    """A term beside the question, like a topic or an option, gives nothing away."""
    longest = max(map(len, values), default=0)
    for value in values:
        if len(value) >= min(longest, _LENGTH_OF_A_SENTENCE) or len(value.split()) >= _WORDS_OF_A_SENTENCE:
            yield value


def _shared_start(texts: Sequence[str]) -> int:
    pairs = zip(min(texts), max(texts), strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _between(text: str, start: int, end: int) -> str:
    """Widened to whole words."""
    while _is_in_a_word(text, start):
        start -= 1
    while _is_in_a_word(text, end):
        end += 1
    return text[start:end].strip()


def _holds(text: str, piece: str) -> bool:
    """As whole words: a sum of 1 and 23 is no sum of 1 and 2."""
    at = -1
    while (at := text.find(piece, at + 1)) >= 0:
        if not _is_in_a_word(text, at) and not _is_in_a_word(text, at + len(piece)):
            return True
    return False


def _is_in_a_word(text: str, at: int) -> bool:
    return at > 0 and bool(_WORD.match(text, at - 1))
