"""Reading PASS or FAIL from a judge's reply: in any usual form, but never from a quotation or a maybe."""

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
_DRESS = r"(?:[^\w\n?]|_|\\(?:boxed|text(?:bf)?))"
_NOT_A_MAYBE = r"(?![^\W_]|-\w|[*_ ]{0,4}(?:[?/|]|(?:or|if|unless|when|only|would|requires|means)\b|, (?:or|if)\b))"
_LABELLED = re.compile(
    rf"(?<![a-z])(?:verdict(?:(?: is)?(?:{_DRESS}|\n){{1,16}}?(?:a )?(?P<plain>{_PLAIN})"
    rf"|[*_\"]{{0,3}}[:=>]{_DRESS}{{0,8}}(?P<other>(?:in)?correct|yes|no|true|false)(?! \w))"
    rf"|(?:judge?ment|decision|result|grade|conclusion|final answer)[*_\"]{{0,3}}:"
    rf"{_DRESS}{{0,8}}(?P<loose>{_PLAIN})(?! \w))"
    rf"{_NOT_A_MAYBE}",
    re.IGNORECASE,
)
_ALONE = re.compile(rf"{_DRESS}{{0,12}}({_PLAIN}|(?:in)?correct){_DRESS}{{0,12}}", re.IGNORECASE)
_OPENS = re.compile(
    rf"{_DRESS}{{0,8}}(PASS|FAIL|Pass|Fail)(?:ED|ed)?{_NOT_A_MAYBE}[*_\]]{{0,3}}(?:[.,:!]| [-\u2013\u2014(]| because)"
)
_CLOSES = re.compile(rf"[.!] {_DRESS}{{0,4}}(PASS|FAIL){_DRESS}{{0,6}}\Z")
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


def read_ruling(text: str, truncated: bool = False, graded: str = "") -> bool | None:
    """Whether it says pass, or None if that is not clear. What it may have copied from `graded` does not count."""
    text = _without_echoes(text, graded).strip()
    if rulings := _in_json(text):
        return rulings.pop() if len(rulings) == 1 else None
    fenced = list(blocks(text)) if text.endswith("```") else []
    if len(fenced) == 1 and text.startswith("```"):
        return read_ruling(fenced[0].text, truncated, graded) if "```" not in fenced[0].text else None
    spoken = _in_prose(_own_words(text), truncated, graded)
    last = fenced[-1].text if fenced else text[text.rfind("\n{") + 1 :]
    if last in graded or not (rulings := _in_json(last)):
        return spoken
    return rulings.pop() if len(rulings) == 1 and spoken in (None, *rulings) else None


def _without_echoes(text: str, graded: str) -> str:
    """Less each piece of the graded text that holds a verdict. A bare one stays: the judge may say the same."""
    if not _VERDICT_WORD.search(graded):
        return text
    for piece in dict.fromkeys(map(str.strip, [graded, *graded.split("\n")])):
        if piece in text and _VERDICT_WORD.search(piece) and not _BARE.fullmatch(piece):
            text = text.replace(piece, "… said the answer …")
    return text


def _own_words(text: str) -> str:
    return _QUOTED.sub(" …", " … ".join(re.split("`{3,}", text)[::2])).strip()


def _in_json(text: str) -> set[bool]:
    try:
        table = json.loads(text) if text.startswith("{") else None
    except (ValueError, RecursionError):
        return set()
    fields = {key.lower(): str(value).strip().lower() for key, value in (table or {}).items()}
    return {fields[name] in _PASSING for name in _FIELDS if fields.get(name) in _PASSING | _FAILING}


def _in_prose(text: str, truncated: bool, graded: str) -> bool | None:
    """Rulings that disagree are settled only by one that ends the reply, as the judge was told to."""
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
    rulings = [word.lower() in _PASSING for word, _ in found]
    ends_it = not re.search(r"[^\W_]", re.sub(r"</\w+>", "", text[found[-1][1] :]))
    if truncated and not ends_it and found[0][1] > len(first):
        return None  # It was still thinking aloud.
    if rulings[-1] in _planted(graded):
        is_introduced = text.removesuffix(last).rstrip().endswith(":") and found[-1][1] > len(text) - len(last)
        return rulings[-1] if len(set(rulings)) == 1 and not is_introduced else None
    return rulings[-1] if len(set(rulings)) == 1 or ends_it else None


def _planted(graded: str) -> set[bool]:
    """The rulings that the graded text spells out itself."""
    words = [match[match.lastgroup or 0] for match in _LABELLED.finditer(graded)]
    words += [alone[1] for line in graded.split("\n") if (alone := _ALONE.fullmatch(line))]
    return {word.lower() in _PASSING for word in words}
