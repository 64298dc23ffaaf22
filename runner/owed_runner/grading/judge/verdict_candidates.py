"""Finds each PASS or FAIL in a judge's prose, and ranks it by how surely it is the verdict on the whole answer.

A judge often marks each criterion of the rubric too. What tells those marks from the verdict is the label, the words
before it, and the heading or list item that it stands under.
"""

import re
from enum import IntEnum
from typing import NamedTuple

from owed_runner.grading.hypothetical import NEGATION, is_hypothetical
from owed_runner.grading.patterns import lazy_pattern

PASSING = {"pass", "passed", "passes", "correct", "yes", "true"}
FAILING = {"fail", "failed", "fails", "incorrect", "no", "false"}


class Rank(IntEnum):
    """How surely a PASS or FAIL is the verdict on the whole answer."""

    CRITERION = 1
    """As in "Tone result: PASS". It is never the verdict."""
    RESULT = 2
    """A bare "PASS", or "Result: PASS"."""
    UNDER_A_HEADING = 3
    """A "Verdict: PASS" that may be about one criterion only."""
    OVERALL_RESULT = 4
    """As in "Overall: PASS"."""
    VERDICT = 5
    OVERALL_VERDICT = 6


class Candidate(NamedTuple):
    """One PASS or FAIL in the judge's own words."""

    passes: bool
    rank: Rank
    start: int
    end: int
    is_a_line: bool
    """Whether it begins a line."""
    opens_the_reply: bool
    is_as_instructed: bool
    """Whether its label is VERDICT in capitals."""


_WORD = r"pass(?:e[ds])?|fail(?:ed|s)?"
_MARK = r"(?:[^\w\n?]|_|\\boxed)"
_NOT_A_MAYBE = (
    r"(?![^\W_]|-\w| {0,4}(?:[?/]|\| ?(?:pass|fail)|"
    r"(?:or|if|unless|when|only|would|requires|means|seems|might|may|so far)\b"
    r"|, (?:or|if|maybe|perhaps|assuming|provided)\b))"
)
_LABELLED = lazy_pattern(
    rf"(?<![a-z])(?:(?P<verdict>verdict)(?P<scope> (?:for|on) [^:\n]{{1,40}}?| \([^()\n]{{1,40}}\))?"
    rf"(?:(?: is)?(?: therefore| thus)?(?:{_MARK}|\n){{1,16}}?(?:a )?(?P<word>{_WORD})"
    rf"|\"?[:=>]{_MARK}{{0,8}}(?P<other>(?:in)?correct|yes|no|true|false)(?! \w))"
    rf"|(?:judge?ment|decision|result|grade|conclusion|final answer|overall|assessment|outcome)\"?:"
    rf"(?:{_MARK}|\n){{0,8}}(?P<loose>{_WORD})(?! \w)){_NOT_A_MAYBE}",
    re.IGNORECASE,
)
_ALONE = lazy_pattern(
    rf"^{_MARK}{{0,12}}(?P<word>{_WORD}|(?:in)?correct){_MARK}{{0,12}}$", re.IGNORECASE | re.MULTILINE
)
_OPENS = lazy_pattern(
    rf"{_MARK}{{0,8}}(?P<word>PASS|FAIL|Pass|Fail)(?:ED|ed)?{_NOT_A_MAYBE}\]?(?=[.,:!]| [-\u2013\u2014(]| because)"
)
_CLOSES = lazy_pattern(rf"(?<=[.!] ){_MARK}{{0,4}}(?P<word>PASS|FAIL){_MARK}{{0,6}}\Z")

_NOT_ITS_OWN = lazy_pattern(
    r"(?:\b(?:if|whether|says?|said|writes?|wrote|contains?|includes?|outputs?|claims?|demands?|with|or)"
    rf"|{NEGATION})\b(?: \w+){{0,4}}[:,]? \W{{0,3}}\Z",
    re.IGNORECASE,
)
_TENTATIVE = lazy_pattern(
    r"\b(?:so far|for now|at first|initial(?:ly)?|preliminary|provisional|tentative(?:ly)?|draft|maybe|perhaps|probably"
    r"|leaning|tempted)\b",
    re.IGNORECASE,
)
_OVERALL = lazy_pattern(r"\b(?:overall|final)\b", re.IGNORECASE)
_ABOUT_THE_WHOLE = lazy_pattern(
    r"(?:\b(?:overall|final(?:ly)?|the|my|our|a|an|this|is|here|so|therefore|thus|hence|then|in|end|conclusion|summary"
    r"|verdict|result|judge?ment|decision|grade|grading|reason(?:ing)?|rationale|analysis|explanation|review|evaluation"
    r"|assessment|answer|response|revised|corrected|updated|I|give|of|on|for|whole|all"
    r"|reference|grader|judge|s|rubric)\b|[\W_])*+",
    re.IGNORECASE,
)
_ITEM = lazy_pattern(
    r"\W{0,4}(?:criteri|requirement|check|point|step)\w{0,4} ?#?\d|\s{0,8}(?:[-*\u2022|]|\d{1,2}[.)]) ", re.I
)
_HEADING = lazy_pattern(r"[^\w\n]{0,4}((?:(?!(?:is|are|was)\b)[\w'/()-]++ ?){1,5}+)(?::|\Z)")
_NAMES_THE_LINE = lazy_pattern(r"[^\w\n]{0,4}((?:[\w'/]++ ?){1,3}+)[-,|(=>\u2013\u2014\u2192]++ ?\Z")
_RESTRICTED = lazy_pattern(r"(?:\A|[.!?] )(?:For|On|Regarding|As for|As to) (?![^.]*(?:reason|balance|whole))[^.]*+\Z")
_IN_A_JSON_LIST = lazy_pattern(r"(?:\[|\},)\s{0,20}\{[^{}]*+\Z")
_LINES_UNDER_A_HEADING = 4
_NEAR = 600


def candidates(text: str) -> list[Candidate]:
    """Every PASS or FAIL in plain text that is not hedged, hypothetical or someone else's, in the order of the text."""
    labelled = [
        match
        for match in _LABELLED.finditer(text)
        if not _NOT_ITS_OWN.search(text[max(0, match.start() - 50) : match.start()]) and not is_hypothetical(match)
    ]
    last_line = text.rfind("\n") + 1
    opening = _ALONE.match(text) or _OPENS.match(text)
    closing = _ALONE.match(text, last_line) or _CLOSES.search(text, max(last_line, len(text) - 20))
    bare = [opening, None if closing and closing.start() == last_line and is_hypothetical(closing) else closing]
    found: list[Candidate] = []
    for match in sorted([*labelled, *filter(None, bare)], key=re.Match.start):
        previous_end = found[-1].end if found else 0
        if match.start() >= previous_end:
            found.append(_candidate(match, text[max(previous_end, match.start() - _NEAR) : match.start()], bool(found)))
    return found


def spelled_out(text: str) -> set[bool]:
    """The verdicts that a text holds, whatever stands around them."""
    return {_passes(match) for pattern in (_LABELLED, _ALONE) for match in pattern.finditer(text)}


def _passes(match: re.Match[str]) -> bool:
    return match[match.lastgroup or 0].lower() in PASSING


def _candidate(match: re.Match[str], before: str, follows_another: bool) -> Candidate:
    """`before` is the text since the previous candidate."""
    line = before.rpartition("\n")[2]
    is_a_line = _is_about_the_whole(line) and ("\n" in before or not follows_another)
    opens_the_reply = not follows_another and _is_about_the_whole(before)
    is_as_instructed = match.groupdict().get("verdict") == "VERDICT"
    rank = _rank(match, before.replace("_", " "), is_as_instructed)
    return Candidate(_passes(match), rank, match.start(), match.end(), is_a_line, opens_the_reply, is_as_instructed)


def _rank(match: re.Match[str], before: str, is_as_instructed: bool) -> Rank:
    parts = match.groupdict()
    sentence = re.split(r"[.!?] |\n", before)[-1]
    clause = re.split(r"[,;:\u2013\u2014\u2192]| - |\b(?:so|therefore|thus|hence)\b", sentence, flags=re.IGNORECASE)[-1]
    is_tentative = _TENTATIVE.search(clause) or _TENTATIVE.match(sentence)
    # A word just before the label says whose it is: "the verdict", but "tone verdict" and "verdict for tone".
    is_qualified = not _is_about_the_whole(" ".join(re.split(r"\b(?:[Tt]he|[Mm]y) ", clause)[-1].split()[-2:]))
    if is_tentative or not _is_about_the_whole(parts.get("scope") or "") or _IN_A_JSON_LIST.search(before):
        return Rank.CRITERION
    if is_qualified:
        return Rank.UNDER_A_HEADING if is_as_instructed and len(clause.split()) > 2 else Rank.CRITERION
    if _OVERALL.search(clause + match[0]):
        return Rank.OVERALL_VERDICT if parts.get("verdict") else Rank.OVERALL_RESULT
    if parts.get("verdict"):
        return Rank.UNDER_A_HEADING if _is_under_a_heading(before) else Rank.VERDICT
    # A blank line is enough to set a mere result apart from what is above it.
    return Rank.CRITERION if _is_under_a_heading(before.rpartition("\n\n")[2]) else Rank.RESULT


def _is_under_a_heading(before: str) -> bool:
    """Whether the nearest heading or list item above is about something less than the whole answer."""
    *above, line = before.split("\n")
    if _RESTRICTED.search(line) or ((name := _NAMES_THE_LINE.match(line)) and not _is_about_the_whole(name[1])):
        return True
    for each in [line, *[each for each in reversed(above) if each.strip(" .")][:_LINES_UNDER_A_HEADING]]:
        if _ITEM.match(each):  # A list ends at a blank line, and a section doesn't.
            return each in before.rpartition("\n\n")[2]
        if (heading := _HEADING.match(each)) and (each is not line or ":" in heading[0]):
            return not _is_about_the_whole(heading[1])
    return False


def _is_about_the_whole(words: str) -> bool:
    return _ABOUT_THE_WHOLE.fullmatch(words) is not None
