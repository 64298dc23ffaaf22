"""The evidence in a reply's layout: an option on a line of its own, or ticked in a list of the options.

A reply that goes through the options also puts each on a line, so most of this is about telling the two apart.
"""

import re
from collections.abc import Iterator

from owed_runner.grading.extractors.choice.candidates import Candidate, Rank
from owed_runner.grading.extractors.choice.mentions import (
    LETTER,
    Mention,
    Options,
    is_abbreviation,
    option_at,
    option_named,
)
from owed_runner.grading.extractors.choice.sentences import CLOSING, NEAR, WRONG, sentence_before
from owed_runner.grading.extractors.choice.vocabulary import any_word
from owed_runner.grading.patterns import lazy_pattern

_DASH = r"[-\u2013\u2014]"
_ITEM = lazy_pattern(
    rf"^[-*\u2022>\d. ]{{0,5}}(?:{any_word('option')} ?)?[(\[]?(?P<letter>(?![ivx]){LETTER})(?:[).:\]\u3001]| {_DASH})"
    r"(?P<rest>.*)",
    re.MULTILINE,
)
_LONE_LETTER = lazy_pattern(r"\W{0,9}[A-Z]\W{0,9}")
_NOTHING_MORE = lazy_pattern(rf"(?:{CLOSING}|[\s.!*|\u3002\u0964]|{any_word('is_')}|- correct|</\w+>){{0,12}}")
_NO_WORDS = lazy_pattern(rf"\W*+(?:{any_word('option')}\W*+)?")
_EXPLAINS = lazy_pattern(r",? (?:because|since)\b|\. [A-Z]")
_IS_THE_ONE = lazy_pattern(r" is the [^.?!\n]{1,80}\.?\Z")
_JUDGEMENT = rf"(?:\A|[:.(\u2192]|{_DASH}) ?(?:(?:this|that) is (?:the )?)?"
_TICKED = lazy_pattern(rf"{_JUDGEMENT}(?:correct|right)(?: answer)?(?:[.!),:]|\Z| {_DASH})", re.IGNORECASE)
_CROSSED = lazy_pattern(
    rf"\w\)? ?(?:[:(\u2192]|{_DASH} |is ) ?(?:this is )?(?:wrong|incorrect|no\.?\Z|not (?:correct|right))",
    re.IGNORECASE,
)
SURVEY = lazy_pattern(
    r"\b(?:options|choices|answers|alternatives|statements|candidates|possibilities|each|every|one by one|in turn"
    r"|step by step|let's|let us|let me|analy[sz]\w+|evaluat\w+|consider\w*|first|start\w*|begin\w*)\b",
    re.IGNORECASE,
)
_ANNOUNCEMENT = lazy_pattern(
    r"(?:\w+, )?(?:let's|let us|let me|to find|to determine|we need to|I need to)\b", re.IGNORECASE
)
_BREAKS_OFF = lazy_pattern(r"(?:[:,]|\S (?:a|an|the|is|are|was|that|which|and|or|but|of|to|in|it|because))\Z")
_MOST_WORDS_IN_AN_OPTION = 4


def layout(text: str, options: Options, truncated: bool) -> Iterator[Candidate | None]:
    """The evidence of the first line, the last line, and the items of a list of the options."""
    items = list(_ITEM.finditer(text))
    for item in items:
        mention = option_at(text, item.start("letter"), options)
        if mention and _TICKED.search(item["rest"]) and not _CROSSED.search(item["rest"]):
            yield Candidate(mention.letter, Rank.CHOSEN, item.start(), mention.end)
    first, last = text.partition("\n")[0], text.rpartition("\n")[2]
    last_start = len(text) - len(last)
    if (mention := option_named(first, 0, options)) and not _heads_a_list(text, mention, items):
        yield _read_line(first, 0, mention, is_cut_off=truncated and not last_start)
    if last_start and not truncated and (mention := option_named(last, 0, options)):
        letters = {item["letter"].upper() for item in items if item.start() < last_start}
        if not _continues_a_list(text[:last_start].rstrip().rpartition("\n")[2], mention.letter, letters):
            yield _read_line(last, last_start, mention, is_cut_off=False)


def opens_a_list(text: str, cue_end: int, mention: Mention) -> bool:
    """Whether an option on a line below its cue is only the first item of a list, or of one that is cut off."""
    if "\n" not in text[cue_end : mention.start]:
        return False
    line, _, rest = text[mention.start : mention.start + 4 * NEAR].partition("\n")
    following = _ITEM.match(rest.lstrip("\n") if mention.letter == "A" else rest)
    if following:
        return following["letter"] > mention.letter
    is_announced = _ANNOUNCEMENT.match(sentence_before(text, cue_end - 1))
    return not rest and bool(_BREAKS_OFF.search(line[-NEAR:]) or (is_announced and mention.letter == "A"))


def _read_line(line: str, start: int, mention: Mention, is_cut_off: bool) -> Candidate | None:
    """Read a line that names an option, and at most goes on to give its text or a reason."""
    before, rest = line[: mention.start], line[mention.end :]
    candidate = Candidate(mention.letter, Rank.CHOSEN, start, start + mention.end)
    if mention.follows_a_value:
        is_short = len(before.split()) <= _MOST_WORDS_IN_AN_OPTION and not is_abbreviation(line, mention)
        return candidate if is_short and _NOTHING_MORE.fullmatch(rest) else None
    if _NOTHING_MORE.fullmatch(rest):
        is_alone = not mention.has_text and _NO_WORDS.fullmatch(before)
        return candidate._replace(rank=Rank.LABELLED) if is_alone else candidate
    if mention.has_text and not start and _IS_THE_ONE.match(rest) and not WRONG.search(rest):
        return candidate._replace(rank=Rank.IMPLIED)
    is_explained = _EXPLAINS.match(rest) and _NO_WORDS.fullmatch(before)
    if not (_ITEM.match(line) or is_explained) or _CROSSED.search(rest[:NEAR].removeprefix(". ").split(". ")[0]):
        return None
    is_long = len(rest.split()) > _MOST_WORDS_IN_AN_OPTION
    if is_long and line[mention.start].islower() and not mention.has_text:  # It answers part (a) of the question.
        return None
    breaks_off = _BREAKS_OFF.search(rest[-NEAR:]) is not None
    if mention.letter != "A":
        return None if breaks_off and start else candidate
    # The options are gone through from the first one on, so a line about A has more to prove.
    is_unfinished = breaks_off or (is_long and (is_cut_off or (start and not rest.endswith("."))))
    return None if (is_unfinished and "because" not in rest) or re.search(r"\s\(?B[).] ", rest) else candidate


def _heads_a_list(text: str, mention: Mention, items: list[re.Match[str]]) -> bool:
    """Whether the first line is an item like those below it, and not an answer that they then explain."""
    first, second, *_ = f"{text}\n".split("\n", 2)
    if _LONE_LETTER.fullmatch(first):
        return _LONE_LETTER.fullmatch(second) is not None
    following = next((item for item in items if item.start()), None)
    if not following or following["letter"].upper() == mention.letter:
        return False
    return mention.letter == "A" or following.start() == len(first) + 1


def _continues_a_list(line_before: str, letter: str, listed: set[str]) -> bool:
    """Whether the last line is an item of a list of the options, perhaps the only one before the reply broke off."""
    if listed:
        item = _ITEM.match(line_before)
        return letter not in listed or (item is not None and ord(item["letter"].upper()) + 1 == ord(letter or " "))
    if _LONE_LETTER.fullmatch(line_before) or (line_before.endswith(":") and WRONG.search(line_before)):
        return letter not in line_before or line_before.endswith(":")
    if re.search(r"\b(?:is|be|so|therefore|thus|hence):\Z", line_before, re.IGNORECASE):
        return False
    return letter == "A" and bool(line_before.endswith(":") or SURVEY.search(re.split(r"[.!?] ", line_before)[-1]))
