"""Splits a reply into sentences and clauses, and says what their words do to a statement that is made in them."""

import re

from owed_runner.grading.extractors.choice.vocabulary import any_word
from owed_runner.grading.patterns import lazy_pattern

NEAR = 160
"""How many characters around a statement are read, so that a long reply takes linear time."""
_FIRST_CUES, _LAST_CUES = 20, 100
CLOSING = r"[)\]}>\"'\u300b\u300d\u300f\u3011$]"
FULL_STOP = r"[\n.!\u3002\u0964]"
WRONG = lazy_pattern(any_word("wrong"))
CLAUSE_START = lazy_pattern(
    rf"[,;:\u3001\u060c\u2013\u2014]| - |\b(?:but|though|and|that|why)\b|{any_word('therefore')}"
)

_SENTENCE_START = lazy_pattern(r"(?<!\be\.g)(?<!\bi\.e)[.!?][\"')]? |[\n\u3002\u0964]")
_SENTENCE_END = lazy_pattern(
    r"(?<!\b[A-Za-z])\.(?!\S| \(\w+ [A-J]\)\.?(?:\n|\Z))|(?<=\b[A-Z])\.(?= [A-Z]\w+,? \w)"
    r"|[!?](?!\"? [a-z])|[\n\u3002\u0964]|\.?\Z"
)
_CONCLUSION = lazy_pattern(any_word("therefore"))
_FIRM = lazy_pattern(
    rf"(?:{any_word('filler', 'therefore', 'right', 'is_', 'option', 'answer', 'choose', 'wait')}|\b[Aa] \Z|[\W\d_])*+"
)
_ENDS_A_SENTENCE = lazy_pattern(rf"{CLOSING}{{0,3}}(?: ?{any_word('is_', 'filler')}){{0,2}} ?(?:\Z|{FULL_STOP})")


def cues_in(text: str, pattern: re.Pattern[str]) -> list[re.Match[str]]:
    """A pattern's matches. If there are very many, as in a reply that loops, only the first and last few are kept."""
    found = list(pattern.finditer(text))
    del found[_FIRST_CUES:-_LAST_CUES]
    return found


def sentence_before(text: str, end: int) -> str:
    """The part of a sentence that comes before `end`."""
    return _SENTENCE_START.split(text[max(0, end - NEAR) : end])[-1]


def sentence_end(text: str, start: int) -> int:
    """Where the sentence ends. The full stop of "B. Lima" or "i.e." doesn't end one."""
    found = _SENTENCE_END.search(text, start, start + 2 * NEAR)
    return found.start() if found else len(text)


def ends_a_sentence(text: str, at: int) -> bool:
    """Whether only a full stop follows, or the verb that some languages put last."""
    return _ENDS_A_SENTENCE.match(text, at) is not None


def since_conclusion(words: str) -> str:
    """The words after the last "so" or "therefore", which leaves behind the reasons that came before it."""
    return _CONCLUSION.split(words)[-1]


def last_clause(words: str) -> str:
    """The words after the last comma, "but" or "so"."""
    return re.split(r"\bbut\b|[;\u3001]|,(?!\d)", since_conclusion(words))[-1]


def is_firm(words: str) -> bool:
    """Whether all the words are known to leave a statement as firm as it is."""
    return _FIRM.fullmatch(words) is not None
