"""Finds the rating or the preference that a judge's reply states.

Each place where a value stands is ranked by the words that lead up to it. The best rank decides, and only if all its
statements agree and none is hedged. What is hypothetical, reported or copied from the graded text is passed over.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, TypeAlias

from owed_runner.grading.hypothetical import NEGATION, is_hypothetical
from owed_runner.grading.markup import plain_text
from owed_runner.grading.patterns import lazy_pattern
from owed_runner.models.reasoning import split_reasoning

ValueOf: TypeAlias = Callable[[re.Match[str]], float | None]
_NEAR = 200
"""How many characters before a value are read."""
_LONGEST_FIELD = 24
"""A longer text in a JSON object is an explanation."""
_HEDGES = r"maybe|perhaps|probably|possibly|likely|about|around|roughly|approx\w*|between|either|at (?:least|most)"
_GAP = r"[\s\"'“\[({]*+"
_EARLIER_SENTENCES = lazy_pattern(r"\A.*(?:[.!?]\s|\n)", re.DOTALL)
_HEDGED_BEFORE = lazy_pattern(
    rf"(?:(?:\b(?:{_HEDGES}|or|than|over|under|above|below)|\d\W* (?:and|to))(?: an?)?|[~≈≥≤]){_GAP}\Z", re.IGNORECASE
)
_DESCRIBED_AFTER = lazy_pattern(
    r"\]\] (?:is|was|seems|loses)\b(?!(?: (?:the|my|much|clearly|slightly|final))* "
    r"(?:better|best|winner|preferred|superior|rating|score|verdict))"
)
_OPENS_AN_ITEM = lazy_pattern(r"(?<![^\n])\w{1,2}[.)] \w")
_NOT_ITS_OWN = lazy_pattern(
    rf"(?:(?:{NEGATION}|\b(?:rather than|instead of))(?: [\w']+){{0,3}}"
    r"|\b(?:says?|said|writes?|wrote|claim(?:s|ed)?|demands?|requests?|asks? for|ends with|itself|format|example"
    r"|e\.g\.|such as)(?: [\w']+){0,2}[:,]?)[ \"'“\[(]*\Z",
    re.IGNORECASE,
)
_CONDITION_AFTER = lazy_pattern(r"[\"'”\])]* (?:if|unless|would|means)\b")
_CLOSES_THE_CLAUSE = lazy_pattern(
    r"[\"'”\])} ]*(?:[.!\n(<\[]|[-\u2013\u2014] |\Z|,? ?(?:because|since|as|due|given|overall|answer|response)\b)"
)
_CRITERION = lazy_pattern(r"\W*\w+(?: \w+){0,2} ?[:|]\W*")
_FINAL = lazy_pattern(r"\b(?:final|overall|total)\b", re.IGNORECASE)
_ONLY_FILLER = lazy_pattern(
    r"(?:\W|\b(?:my|the|a|an|so|thus|therefore|hence|final|overall|total)\b)*+|.*[,;] (?:\w+ )?", re.IGNORECASE
)


class Rank(IntEnum):
    """How clearly a statement is the judge's conclusion."""

    PROSE = 0
    """Such as "I give it 8", or one criterion's "Style: 8/10". One of them must be placed like a conclusion."""
    LABELLED = 1
    """Such as "Rating: 8"."""
    MARKED = 2
    """In double brackets, or labelled as final."""
    MARKED_TWICE = 3


class _Statement(NamedTuple):
    value: float | None
    """None if it is hedged, or no value that the judge may give."""
    rank: Rank
    is_sentence: bool
    """Whether its sentence holds nothing else, and is neither a quotation nor introduced like one."""
    is_closing_sentence: bool
    may_conclude: bool
    """Whether it is in the first line or the last, with no criterion's name before it."""


@dataclass(frozen=True)
class Wording:
    """How one kind of value is written. The fields are regular expressions, apart from `value_of`."""

    value: str
    """Its group `claim`, if that takes part, makes the value a statement with no label, as the "/10" of "8/10" does."""
    labels: str
    """The nouns that can stand before it, as in "Rating: 8"."""
    phrases: str
    """Other words that announce it, as in "I give it 8"."""
    value_of: ValueOf

    def read(self, reply: str, graded: str) -> float | None:
        """The value that the reply concludes with, or None. `graded` is the text that the judge was shown."""
        reply, graded = plain_text(split_reasoning(reply)[0]), plain_text(graded)
        forged = {each.value for each in self._statements(_with_fields_as_lines(graded), in_graded=True)}
        found = list(self._statements(_with_fields_as_lines(_without_copies(reply, graded) if forged else reply)))
        own = [each for each in found if each.value not in forged]
        if len(own) == len(found):
            return _agreed(found)
        # The judge may come to the value that the graded text claims, but must then end on it and name no other.
        if found[-1].value in forged and found[-1].is_closing_sentence:
            return found[-1].value if len({each.value for each in found}) == 1 else None
        is_plain = any(each.rank > Rank.PROSE for each in own) and not any(
            each.is_sentence for each in found if each not in own
        )
        return _agreed(own) if is_plain else None

    @cached_property
    def _leads_up(self) -> re.Pattern[str]:
        """The words that announce a value, at the end of the text before it."""
        return re.compile(
            rf"(?:\b(?:{self.labels}|overall)(?: is| of| would be)?[\"'\])]*"
            rf"(?P<colon> ?[:=>|\]]| [-\u2013\u2014]|\n)?|\b(?:{self.phrases})|(?P<box>\\boxed))"
            rf"(?:\s*(?:{_HEDGES}|it's|it is|an?)\b)*{_GAP}\Z",
            re.IGNORECASE,
        )

    @cached_property
    def _hedged_after(self) -> re.Pattern[str]:
        """A doubt, a second value or another scale, at the start of the text after a value."""
        joins = rf"[-\u2013~/,]| [-\u2013/] |,? \(?(?:or|to|and|vs\.?|could be|but really|{_HEDGES})(?: maybe| an?)? "
        doubts = rf" ?[?%+]|-?ish|,? \(?(?:{_HEDGES}|I think|I guess)\W*(?:\n|\Z)"
        return re.compile(rf"[\])]*(?:{doubts}|(?:{joins}){_GAP}(?:{self.value})| on a\b[^.\n]{{0,20}}scale)")

    def _statements(self, text: str, in_graded: bool = False) -> Iterator[_Statement]:
        """Each statement of a value in the text.

        With `in_graded`, the text is the answer under review. A value then counts however it is hedged, but not if it
        stands alone, since that is just an answer.
        """
        text = text.strip()
        first_break, last_break = text.find("\n") % (len(text) + 1), text.rfind("\n")
        for match in re.finditer(self.value, text):
            start, end = match.span()
            before = text[max(0, start - _NEAR) : start]
            label = self._leads_up.search(before)
            lead = before[: label.start()] if label else before
            opening = _EARLIER_SENTENCES.sub("", lead, count=1)
            if (rank := _rank(match, label, opening, may_stand_alone=not in_graded)) is None:
                continue
            is_reported = _NOT_ITS_OWN.search(opening) or _CONDITION_AFTER.match(text, end) or is_hypothetical(match)
            if is_reported and not in_graded:
                continue
            is_hedged = (
                self._hedged_after.match(text, end)
                or _HEDGED_BEFORE.search(before)
                or _DESCRIBED_AFTER.match(text, end)
            )
            is_sentence = bool(
                _ONLY_FILLER.fullmatch(opening)
                and _CLOSES_THE_CLAUSE.match(text, end)
                and not re.search(r"[\"“>`]", opening)
                and lead.removesuffix(opening).rstrip()[-1:] in ".!?"
            )
            yield _Statement(
                None if is_hedged and not in_graded else self.value_of(match),
                rank,
                is_sentence,
                is_closing_sentence=is_sentence
                and start > last_break
                and not re.search(r"\w", text[end : end + _NEAR]),
                may_conclude=not first_break <= start <= last_break and not _CRITERION.fullmatch(opening),
            )


def _rank(value: re.Match[str], label: re.Match[str] | None, opening: str, may_stand_alone: bool) -> Rank | None:
    """The rank of a value, or None if it is not stated as a result.

    `opening` is the value's sentence up to its label, or up to the value if it has no label.
    """
    text, (start, end) = value.string, value.span()
    if _OPENS_AN_ITEM.match(text, start):
        return None
    in_brackets = text[max(0, start - 4) : start].rstrip().endswith("[[")
    if label and (label["box"] or (label["colon"] and _ONLY_FILLER.fullmatch(opening))):
        return Rank(Rank.LABELLED + bool(_FINAL.search(opening[-12:] + label[0])) + in_brackets)
    closes = _CLOSES_THE_CLAUSE.match(text, end)
    if in_brackets:  # The last of two in one sentence, as in "[[A]] beats [[B]]", must not outrank the first.
        return Rank.MARKED if closes and not re.search(r"\]\],? \w", opening) else Rank.LABELLED
    if closes and (label or value["claim"]):
        return Rank.PROSE
    is_alone = not re.search(r"[\w:]", opening + text[end : end + _NEAR].partition("\n")[0])
    goes_on = text[max(0, start - _NEAR) : start].rstrip()[-1:].isalnum()
    return Rank.PROSE if is_alone and may_stand_alone and not goes_on else None


def _agreed(found: Sequence[_Statement]) -> float | None:
    rank = max((each.rank for each in found), default=None)
    best = [each for each in found if each.rank == rank]
    if rank == Rank.PROSE and not any(each.may_conclude for each in best):
        return None
    return best[0].value if len({each.value for each in best}) == 1 else None


def _with_fields_as_lines(text: str) -> str:
    """If the text holds a JSON object, write the short fields of that as labelled lines, and drop its others."""
    start, end = text.find("{"), text.rfind("}") + 1
    try:
        fields = json.loads(text[start:end]) if 0 <= start < end else {}
    except (ValueError, RecursionError):
        return text
    lines = [
        f"{name.replace('_', ' ')}: {value}"
        for name, value in fields.items()
        if not isinstance(value, dict | list) and len(str(value)) <= _LONGEST_FIELD
    ]
    return "\n".join([text[:start], *lines, text[end:]]) if lines else text


def _without_copies(reply: str, graded: str) -> str:
    """Blank out what the reply repeats of the graded text: all of it, or a line that is longer than a bare verdict."""
    if len(reply.split()) > 1 and reply.strip() in graded:
        return ""
    for piece in dict.fromkeys(map(str.strip, [graded, *graded.split("\n")])):
        if len(piece.split()) > 2:
            reply = reply.replace(piece, "…")
    return reply


def read_by_pattern(pattern: str, value_of: ValueOf, reply: str, graded: str) -> float | None:
    """The value of the last match of a sweep's pattern, unless that may have been copied from the graded text."""
    reply = split_reasoning(reply)[0].strip()
    # Any text has a "B" or an "8" in it somewhere, so only a match with more to it can be a forgery.
    forged = {value_of(each) for each in re.finditer(pattern, graded) if not each[0].strip().isalnum()}
    reply = _without_copies(reply, graded) if forged else reply
    matches = [each for each in re.finditer(pattern, reply) if each[0]]
    if not matches:
        return None
    if (value := value_of(matches[-1])) not in forged:
        return value
    others = {value_of(each) for each in matches} - forged
    before = reply[: matches[-1].start()]
    is_quoted = re.search(r"[\"“>`]", before.rpartition("\n")[2]) or _NOT_ITS_OWN.search(before[-_NEAR:])
    return None if others or is_quoted or re.search(r"\w", reply[matches[-1].end() :]) else value
