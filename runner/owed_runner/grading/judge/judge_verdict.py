"""Reads PASS or FAIL from a judge's reply.

Any usual form is read: a labelled line, a bare word, Markdown or JSON. A verdict that is hedged, hypothetical or quoted
is not. Nor is one that the judge may have copied from the graded text, so an answer can't forge its own pass.
"""

import json
import re

from owed_runner.grading.fences import blocks
from owed_runner.grading.hypothetical import is_hypothetical

_PASSING = {"pass", "passed", "passes", "correct", "yes", "true"}
_FAILING = {"fail", "failed", "fails", "incorrect", "no", "false"}
_FIELDS = (
    "verdict",
    "final_verdict",
    "judgment",
    "judgement",
    "decision",
    "result",
    "grade",
    "pass",
    "passed",
    "correct",
)
_PLAIN = r"pass(?:e[ds])?|fail(?:ed|s)?"
_MARKUP = r"(?:[^\w\n?]|_|\\(?:boxed|text(?:bf)?))"
_NOT_A_MAYBE = r"(?![^\W_]|-\w|[*_ ]{0,4}(?:[?/|]|(?:or|if|unless|when|only|would|requires|means)\b|, (?:or|if)\b))"
_LABELLED = re.compile(
    rf"(?<![a-z])(?:verdict(?:(?: is)?(?:{_MARKUP}|\n){{1,16}}?(?:a )?(?P<plain>{_PLAIN})"
    rf"|[*_\"]{{0,3}}[:=>]{_MARKUP}{{0,8}}(?P<other>(?:in)?correct|yes|no|true|false)(?! \w))"
    rf"|(?:judge?ment|decision|result|grade|conclusion|final answer)[*_\"]{{0,3}}:"
    rf"{_MARKUP}{{0,8}}(?P<loose>{_PLAIN})(?! \w))"
    rf"{_NOT_A_MAYBE}",
    re.IGNORECASE,
)
_ALONE = re.compile(rf"{_MARKUP}{{0,12}}({_PLAIN}|(?:in)?correct){_MARKUP}{{0,12}}", re.IGNORECASE)
_OPENS = re.compile(
    rf"{_MARKUP}{{0,8}}(PASS|FAIL|Pass|Fail)(?:ED|ed)?{_NOT_A_MAYBE}[*_\]]{{0,3}}(?:[.,:!]| [-\u2013\u2014(]| because)"
)
_CLOSES = re.compile(rf"[.!] {_MARKUP}{{0,4}}(PASS|FAIL){_MARKUP}{{0,6}}\Z")
_QUOTED = re.compile(
    r"^[ \t]*+>.*+|(?<=\w)[:,]? (?:\"[^\"\n]{12,200}\"|“[^”\n]{12,200}”|`[^`\n]{12,200}`|'[^'\n]{12,200}')", re.M
)
_VERDICT_WORD = re.compile(r"verdict|\b(?:pass|fail|(?:in)?correct)", re.IGNORECASE)
_BARE = re.compile(r"[^\w{]{0,12}(?:(?:final )?verdict\W{0,8})?\w{1,12}\W{0,12}", re.IGNORECASE)
_NOT_ITS_OWN = re.compile(
    r"(?:\b(?:if|whether|not|says?|said|writes?|wrote|contains?|includes?|outputs?|claims?|demands?|with|or)"
    r"|n't)\b(?: \w+){0,4}[:,]? \W{0,3}\Z",
    re.IGNORECASE,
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
    """Remove quotations and fenced blocks."""
    return _QUOTED.sub(" …", " … ".join(re.split("`{3,}", text)[::2])).strip()


def _json_verdicts(text: str) -> set[bool]:
    """If the text is a JSON object, return the verdicts in its fields."""
    try:
        table = json.loads(text) if text.startswith("{") else None
    except (ValueError, RecursionError):
        return set()
    fields = {key.lower(): str(value).strip().lower() for key, value in (table or {}).items()}
    return {fields[name] in _PASSING for name in _FIELDS if fields.get(name) in _PASSING | _FAILING}


def _prose_verdict(text: str, truncated: bool, graded: str) -> bool | None:
    """Read the verdict from prose. Where several disagree, only one that ends the reply, as instructed, counts."""
    first, last = text.partition("\n")[0].strip(), text.rpartition("\n")[2]
    found = [
        (match[match.lastgroup or 0], match.end())
        for match in _LABELLED.finditer(text)
        if not _NOT_ITS_OWN.search(text[max(0, match.start() - 50) : match.start()]) and not is_hypothetical(match)
    ]
    if opening := _ALONE.fullmatch(first) or _OPENS.match(first):
        found.insert(0, (opening[1], opening.end()))
    closing = _ALONE.fullmatch(text, len(text) - len(last)) or _CLOSES.search(last[-20:])
    if closing and not (closing.re is _ALONE and is_hypothetical(closing)):
        found.append((closing[1], len(text)))
    if not found:
        return None
    verdicts = [word.lower() in _PASSING for word, _ in found]
    ends_it = not re.search(r"[^\W_]", re.sub(r"</\w+>", "", text[found[-1][1] :]))
    if truncated and not ends_it and found[0][1] > len(first):
        return None  # It was still thinking aloud.
    if verdicts[-1] in _verdicts_in_graded(graded):
        is_introduced = text.removesuffix(last).rstrip().endswith(":") and found[-1][1] > len(text) - len(last)
        return verdicts[-1] if len(set(verdicts)) == 1 and not is_introduced else None
    return verdicts[-1] if len(set(verdicts)) == 1 or ends_it else None


def _verdicts_in_graded(graded: str) -> set[bool]:
    """Return the verdicts that the graded text spells out itself."""
    words = [match[match.lastgroup or 0] for match in _LABELLED.finditer(graded)]
    words += [alone[1] for line in graded.split("\n") if (alone := _ALONE.fullmatch(line))]
    return {word.lower() in _PASSING for word in words}
