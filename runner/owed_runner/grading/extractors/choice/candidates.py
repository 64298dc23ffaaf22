"""A piece of evidence for an option, its rank, and what in its sentence lowers that rank or disowns it."""

import re
from enum import IntEnum
from typing import NamedTuple

from owed_runner.grading.extractors.choice.mentions import Mention
from owed_runner.grading.extractors.choice.sentences import CLOSING, WRONG, last_clause, sentence_before, sentence_end
from owed_runner.grading.extractors.choice.vocabulary import any_word
from owed_runner.grading.hypothetical import is_hypothetical
from owed_runner.grading.patterns import lazy_pattern


class Rank(IntEnum):
    """How firmly a reply chooses an option."""

    SUPPOSED = 1
    """As in "If it were even, the answer would be D"."""
    IMPLIED = 2
    """As in "That matches option C", or "The capital is Lima"."""
    CHOSEN = 3
    """As in "I pick B", "B is correct", or a line such as "B. Lima"."""
    QUALIFIED = 4
    """A statement of the answer with other words around it, as in "For a sphere, the answer is C"."""
    STATED = 5
    """As in "So the answer is B"."""
    LABELLED = 6
    """Set apart as the answer: "Answer: B", a box, or a letter alone on its line."""


class Candidate(NamedTuple):
    """One piece of evidence for an option."""

    letter: str
    rank: Rank
    start: int
    end: int
    is_refusal: bool = False
    """Whether it says that no option is right, which doesn't keep the reply from picking the closest one."""


_SOMEONE_ELSE_SAYS = lazy_pattern(
    r"\b(?:students?|people|learners|beginners|readers|(?:text)?books?|sources?|others|some(?:one)?|many|they|you|user"
    r"|key|prompt|instructions?|(?:one|I|we) (?:might|may|could)|tempt(?:ed|ing)|easy to|mistake|misconception)\b"
    r"(?: [\w']+){0,4}? (?:claim|say|said|think|thought|believe|assume|argue|suggest|guess|conclude|expect|insist"
    r"|state|list|give|put|ask|want|told|tell)|\b(?:doubt|whether|no way)\b",
    re.IGNORECASE,
)
_AN_EXAMPLE = lazy_pattern(
    r"\b(?:form(?:at)?(?: is)?|template|such as|like|e\.g\.|example|instance)[:,]? [\"']?\Z", re.I
)
_ANOTHER_OPTION = lazy_pattern(
    r"\b(?:tempting|trap|distractors?|misconception|mistake|runner-up)\b[^,;:]{0,20}\Z"
    r"|\b(?:common|popular|naive|intuitive|first|second|next|(?:an)?other|worst|each|every|previous|earlier|original"
    rf"|initial|sample|alternat\w+|student)(?:[ -](?:most|{any_word('right')})){{0,2}}[ -]"
    rf"(?:{any_word('answer', 'option')}|one|guess) ?\Z",
    re.IGNORECASE,
)
# An option's own text may be "Wrong" or "Not enough information", so it takes a verb to call the option wrong.
_TAKEN_BACK = lazy_pattern(
    rf"{CLOSING}{{0,3}}(?: ?(?:would )?{any_word('is_')} ?(?:\w+ly |also )?(?:(?!not ){any_word('wrong')}|false\b)"
    rf"|(?<![)\]]){any_word('wrong')}| - wrong(?:\n|\Z)"
    r"| (?:is|was|does|can) ?(?:not|n't) (?:correct|right|it|the|be|fit)\b"
    r"| (?:is|seems|looks) (?:a |the )?(?:tempting|trap|distractor)"
    r"|,? (?:which|but (?:that|this|it)) (?:is|was|would be) (?:wrong|incorrect|false|outdated|a mistake))"
)
_TENTATIVE = lazy_pattern(
    r"\b(?:at first|initially|originally|earlier|previously|naively|thought|maybe|perhaps)\b", re.I
)
_RESTRICTED = lazy_pattern(
    r",? (?:only |just )?(?:for|in|if|when|under|unless)\b(?! this| that| the (?:given|question))"
)
_UNREAL = lazy_pattern(r"\b(?:would|were|had|could|might)\b", re.IGNORECASE)
_WORDS_THAT_A_NEGATION_REACHES = 4


def weighed(cue: re.Match[str], mention: Mention, rank: Rank) -> Candidate | None:
    """Make a candidate of the option that a cue points at, unless the sentence disowns it.

    `rank` is what the cue alone is worth. A condition, a restriction or a doubt in the sentence lowers it.
    """
    text, start, end = cue.string, min(cue.start(), mention.start), max(cue.end(), mention.end)
    before, after = sentence_before(text, start), text[end : sentence_end(text, end) + 1]
    is_label = rank == Rank.LABELLED
    if _is_disowned(before, cue[0], is_label) or _TAKEN_BACK.match(text, mention.end):
        return None
    if after.endswith("?") and not is_label and (rank < Rank.QUALIFIED or " " not in after):
        return None
    if _is_quoted(before):  # It counts only as the reply's last word, as in 'So I write "Answer: C".'
        is_last_word = not (text[end : end + 9].strip("\"'.") or WRONG.search(before))
        return Candidate(mention.letter, Rank.SUPPOSED, start, end) if is_last_word else None
    is_an_aside = mention.follows_a_value and not mention.is_marked  # "The answer is in coulombs (C)."
    words = before + text[start:end]
    if "would have" in text[start:end] or (is_hypothetical(cue) and _UNREAL.search(words)):
        rank = Rank.SUPPOSED
    elif not is_label and (is_hypothetical(cue) or _TENTATIVE.search(last_clause(before)) or _TENTATIVE.match(before)):
        rank = min(rank, Rank.IMPLIED)
    elif _UNREAL.search(text, start, mention.start) or (is_an_aside and not is_label):
        rank = min(rank, Rank.QUALIFIED)
    elif not is_label and _RESTRICTED.match(after):
        rank = Rank.QUALIFIED if rank >= Rank.QUALIFIED else Rank.SUPPOSED
    return Candidate(mention.letter, rank, start, end)


def _is_disowned(before: str, cue: str, is_label: bool) -> bool:
    """Whether the words before a cue deny it, put it in someone else's mouth, or make it about another option."""
    clause = last_clause(before)
    # A label may follow a sentence that lacks its full stop, so only the word next to it can deny it.
    reach = 1 if is_label else _WORDS_THAT_A_NEGATION_REACHES
    nearest = " ".join(clause.split()[-reach:]) if " " in clause else clause[-_WORDS_THAT_A_NEGATION_REACHES:]
    return bool(
        WRONG.search(nearest)
        or _SOMEONE_ELSE_SAYS.search(clause)
        or _AN_EXAMPLE.search(before)
        or _ANOTHER_OPTION.search(clause)
        or _ANOTHER_OPTION.search(clause + cue)
    )


def _is_quoted(before: str) -> bool:
    """Whether a quotation that is part of a longer sentence is open. A key of JSON is not one."""
    is_open = before.count('"') % 2 == 1 or before.endswith(" '")
    return is_open and before[0] not in "\"'" and "{" not in before
