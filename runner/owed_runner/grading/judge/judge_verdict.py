"""Reads PASS or FAIL from a judge's reply.

Any usual form is read: a labelled line, a bare word, Markdown or JSON. verdict_candidates.py finds and ranks what the
prose says, and this file decides. A verdict that is quoted is not read. Nor is one that the judge may have copied from
the graded text, so an answer can't forge its own pass.
"""

import json
import re
from collections.abc import Sequence

from owed_runner.grading.fences import blocks
from owed_runner.grading.judge.verdict_candidates import FAILING, PASSING, Candidate, Rank, candidates, spelled_out
from owed_runner.grading.markup import plain_text
from owed_runner.grading.patterns import lazy_pattern

_FIELD = lazy_pattern(
    r"(?:(?:final|overall)[_ ]?)?(?:verdict|judge?ment|decision|result|grade|pass|passed|correct)|overall",
    re.IGNORECASE,
)
_QUOTED = lazy_pattern(
    r"^[ \t]*+>.*+|(?<=\w)[:,]? (?:\"[^\"\n]{12,200}\"|“[^”\n]{12,200}”|`[^`\n]{12,200}`|'[^'\n]{12,200}')", re.M
)
_VERDICT_WORD = lazy_pattern(r"verdict|\b(?:pass|fail|(?:in)?correct)", re.IGNORECASE)
_BARE = lazy_pattern(r"[^\w{]{0,12}(?:(?:final )?verdict\W{0,8})?\w{1,12}\W{0,12}", re.IGNORECASE)
_SECOND_THOUGHTS = lazy_pattern(
    r"(?:\A|[.!?\n])\W{0,4}(?:but |oh,? |no, )?(?:wait|hmm+|hold on|correction|scratch that|on reflection"
    r"|actually,? (?:no\b|[\w' ]{1,20} (?:wrong|incorrect|not)\b)"
    r"|on second thought|(?:let me|I should|I need to) (?:re-?\w+|double))",
    re.IGNORECASE,
)
_STILL_WEIGHING = lazy_pattern(
    r"(?:\A|[.!?\n])\W{0,4}(?:but|however|(?:al)?though|yet|unless|or|let me|now|on the other)\b", re.I
)


def read_verdict(text: str, truncated: bool = False, graded: str = "") -> bool | None:
    """Return True for a pass, False for a fail, or None if the reply has no clear verdict.

    `truncated` says that the reply ran out of tokens, and `graded` is the text that the judge was grading.
    """
    text = _without_echoes(text, graded).strip()
    if verdicts := _json_verdicts(text):
        return verdicts.pop() if len(verdicts) == 1 else None
    fenced = list(blocks(text)) if text.endswith("```") else []
    if len(fenced) == 1 and text.startswith("```"):
        return read_verdict(fenced[0].text, truncated, graded) if "```" not in fenced[0].text else None
    in_prose = _prose_verdict(_own_words(text), truncated, graded)
    last = fenced[-1].text if fenced else text[text.rfind("\n{") + 1 :]
    if last in graded or not (verdicts := _json_verdicts(last)):
        return in_prose
    return verdicts.pop() if len(verdicts) == 1 and in_prose in (None, *verdicts) else None


def _without_echoes(text: str, graded: str) -> str:
    """Blank out each copied piece of the graded text that holds a verdict.

    A piece that is only a bare verdict stays, since the judge may well say the same itself.
    """
    if not _VERDICT_WORD.search(graded):
        return text
    for piece in dict.fromkeys(map(str.strip, [graded, *graded.split("\n")])):
        if piece in text and _VERDICT_WORD.search(piece) and not _BARE.fullmatch(piece):
            text = text.replace(piece, "… said the answer …")
    return text


def _own_words(text: str) -> str:
    """Remove quotations, fenced blocks and markup."""
    return plain_text(_QUOTED.sub(" …", " … ".join(re.split("`{3,}", text)[::2]))).strip()


def _json_verdicts(text: str) -> set[bool]:
    """If the text is a JSON object, return the verdicts in its fields."""
    try:
        table = json.loads(text) if text.startswith("{") else None
    except (ValueError, RecursionError):
        return set()
    words = {str(value).strip().lower() for key, value in (table or {}).items() if _FIELD.fullmatch(key)}
    return {word in PASSING for word in words & (PASSING | FAILING)}


def _prose_verdict(text: str, truncated: bool, graded: str) -> bool | None:
    found = candidates(text)
    verdict = _weigh([each for each in found if each.rank > Rank.CRITERION], text)
    if verdict is None or (truncated and not _is_finished(verdict, text)):
        return None
    if verdict.passes in spelled_out(plain_text(graded)):
        # It may be the graded text's own verdict, so nothing may speak against it or introduce it as a quotation.
        is_introduced = text[: text.rfind("\n", 0, verdict.end) + 1].rstrip().endswith(":")
        if is_introduced or any(each.passes != verdict.passes and each.rank > Rank.CRITERION for each in found):
            return None
    return verdict.passes


def _weigh(found: Sequence[Candidate], text: str) -> Candidate | None:
    """Return the candidate that is the judge's verdict. That is the last of the highest rank, unless it is in doubt."""
    if not found:
        return None
    best = max(reversed(found), key=lambda each: each.rank)
    last = found[-1]
    if _SECOND_THOUGHTS.search(text[best.end :]):
        is_revised = last.start > best.start and not _SECOND_THOUGHTS.search(text[last.end :])
        return last if is_revised and (last.rank >= Rank.UNDER_A_HEADING or last.passes == best.passes) else None
    rivals = [each for each in found if each.passes != best.passes]
    if equals := [each for each in rivals if each.rank == best.rank]:
        # Only a verdict that ends the reply, as instructed, settles it.
        is_less_formal = not (best.is_a_line or best.is_as_instructed) and any(each.is_a_line for each in equals)
        return best if best.rank >= Rank.VERDICT and _ends_the_reply(best, text) and not is_less_formal else None
    is_contested = last in rivals and last.is_a_line and _ends_the_reply(last, text)
    if is_contested and (last.rank >= Rank.OVERALL_RESULT or (last.is_as_instructed and best.rank == Rank.VERDICT)):
        return None
    return best


def _ends_the_reply(candidate: Candidate, text: str) -> bool:
    return not re.search(r"[^\W_]", re.sub(r"</\w+>", "", text[candidate.end :]))


def _is_finished(verdict: Candidate, text: str) -> bool:
    """Whether a reply that was cut off had given its verdict, and was at most explaining it."""
    rest = text[verdict.end :]
    is_complete = re.match(r"[^\w\n]{0,4}(?:\n|\Z)|\",|[\"\]]?(?:[.:]| [-\u2013\u2014(]| because)|</", rest)
    is_last_sentence = text.endswith(". ", 0, verdict.start) and not rest.strip(".")
    is_set_apart = verdict.rank >= Rank.VERDICT and (verdict.is_a_line or is_last_sentence)
    return bool(is_complete) and (verdict.opens_the_reply or is_set_apart) and not _STILL_WEIGHING.search(rest)
