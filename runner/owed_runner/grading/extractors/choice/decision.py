"""Weighs the evidence in a reply, and decides which option it chooses, if any."""

import re
from collections.abc import Sequence

from owed_runner.grading.extractors.choice.candidates import Candidate, Rank
from owed_runner.grading.extractors.choice.evidence import hints, statements
from owed_runner.grading.extractors.choice.lines import layout
from owed_runner.grading.extractors.choice.mentions import NO_SINGLE_OPTION, Options, normalised
from owed_runner.grading.extractors.choice.sentences import NEAR, sentence_end
from owed_runner.grading.extractors.choice.vocabulary import any_word
from owed_runner.grading.patterns import lazy_pattern

_TICK = r"[\u2705\u2713\u2714\u2611]\ufe0f?"
_TICK_AT_THE_START = lazy_pattern(rf"^[-* ]{{0,4}}{_TICK}([ *(]{{0,4}}[A-Z][.)] .*)", re.MULTILINE)
_TICK_AT_THE_END = lazy_pattern(rf"(?<=\S) ?{_TICK}(?=[ *]{{0,4}}$)", re.MULTILINE)
_CROSS = lazy_pattern("[\u274c\u274e\u2717\u2718\U0001f6ab]")
_NEXT_QUESTION = lazy_pattern(r"\n(?:Question|Q)(?: ?\d{1,3})?[:.] ")
_SECOND_THOUGHTS = lazy_pattern(rf"{any_word('wait')}|[.!?\n] ?No[,.!]")
_RETRACTION = lazy_pattern(
    rf"\W{{0,4}}(?:(?:{any_word('wait')}|no)\W{{1,3}}){{1,3}}"
    r"(?:that|this|it)(?:(?:'s| is| was) (?:wrong|incorrect|not right|not correct)| can(?:'t|not) be right)",
    re.IGNORECASE,
)


def chosen_letter(reply: str, option_texts: Sequence[str] = (), truncated: bool = False) -> str | None:
    """Return the chosen letter, or None if the reply chooses no option or several.

    `option_texts` are in the order of their letters, and `truncated` says that the reply ran out of tokens.
    """
    text, options = normalised(_with_marks_as_words(reply)), Options(option_texts)
    answer = None
    if next_question := _NEXT_QUESTION.search(text):  # A base model answers, and then makes up the next question.
        answer = _decide(text[: next_question.start()].rstrip(), options, truncated=False)
    answer = answer or _decide(text, options, truncated)
    return answer.letter or None if answer else None


def _with_marks_as_words(reply: str) -> str:
    """Spell out the ticks and crosses that judge an option, since plain text has no emoji."""
    if reply.isascii():
        return reply
    return _CROSS.sub(" - wrong ", _TICK_AT_THE_END.sub(" - correct", _TICK_AT_THE_START.sub(r"\1 - correct", reply)))


def _decide(text: str, options: Options, truncated: bool) -> Candidate | None:
    """Go through the candidates in the reply's order, and return the one that is the reply's choice at its end."""
    # Most replies end in a firm statement, which overrides all before it. That saves reading a long reasoning.
    reasoning, _, last_line = text.rpartition("\n")
    found = [] if reasoning.rstrip().endswith(":") else list(filter(None, statements(last_line, options)))
    if len(found) == 1 and found[0].rank >= Rank.STATED and len(last_line) - found[0].end <= len(").$"):
        return found[0]
    found = list(filter(None, [*statements(text, options), *hints(text, options), *layout(text, options, truncated)]))
    if truncated:  # A hint in the midst of unfinished reasoning is not yet a choice.
        opening = sentence_end(text, 0)
        found = [each for each in found if each.rank >= (Rank.CHOSEN if each.start <= opening else Rank.QUALIFIED)]
    standing = None
    for candidate in _without_overlaps(found):
        standing = _after(standing, candidate, text) if standing else candidate
    return None if standing and _RETRACTION.match(text, standing.end) else standing


def _without_overlaps(candidates: list[Candidate]) -> list[Candidate]:
    """Sort the candidates. Where several read the same words, keep the one that ranks highest."""
    kept: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda each: (each.start, -each.rank)):
        if not kept or candidate.start >= kept[-1].end:
            kept.append(candidate)
        elif candidate.rank > kept[-1].rank and kept[-1].letter:
            kept[-1] = candidate
    return kept


def _after(standing: Candidate, later: Candidate, text: str) -> Candidate:
    """The reply's choice after the `later` candidate, given that `standing` was its choice until then."""
    if later.letter == standing.letter:
        return standing._replace(rank=max(standing.rank, later.rank), end=later.end)
    came_first = standing.start <= sentence_end(text, 0)
    # A reply that opens with its choice may go on to remark on others. One that opens with A may be listing them.
    rank = Rank.QUALIFIED if came_first and standing.rank == Rank.CHOSEN and standing.letter > "A" else standing.rank
    if later.rank >= Rank.STATED or later.rank > rank or (standing.is_refusal and later.rank > Rank.SUPPOSED):
        return later
    # The weaker the later candidate is, the nearer to it the reply must have said that it is changing its mind.
    reach = {Rank.SUPPOSED: 0, Rank.IMPLIED: NEAR // 4, Rank.CHOSEN: NEAR, Rank.QUALIFIED: 10 * NEAR}[later.rank]
    if reach and _SECOND_THOUGHTS.search(text, max(standing.end, later.start - reach), later.end):
        return later._replace(rank=min(standing.rank, Rank.QUALIFIED))
    # A qualified statement is a remark if the answer was set apart or came first. Otherwise it may be a new conclusion.
    is_settled = standing.rank == Rank.LABELLED or came_first
    if later.rank < standing.rank and (later.rank < Rank.QUALIFIED or is_settled):
        return standing
    return standing._replace(letter=NO_SINGLE_OPTION, end=later.end)
