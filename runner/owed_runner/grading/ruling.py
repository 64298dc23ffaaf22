"""Reading PASS or FAIL from a judge's reply: in any usual form, but never from a quotation or a maybe."""

import json
import re

from owed_runner.grading.fences import blocks

_PASSING = {"pass", "passed", "passes", "correct", "yes", "true"}
_FAILING = {"fail", "failed", "fails", "incorrect", "no", "false"}
_FIELDS = ("verdict", "final_verdict", "judgment", "judgement", "decision", "result", "grade", "pass", "passed", "correct")
_PLAIN = r"pass(?:e[ds])?|fail(?:ed|s)?"
_DRESS = r"(?:[^\w\n?]|_|\\(?:boxed|text(?:bf)?))"
_NOT_A_MAYBE = r"(?![^\W_]|-\w|[*_ ]{0,4}(?:[?/|]|(?:or|if|unless|when|only|would|requires|means)\b|, (?:or|if)\b))"
_LABELLED = re.compile(
    rf"(?<![a-z])(?:verdict(?:(?: is)?(?:{_DRESS}|\n){{1,16}}?(?:a )?(?P<plain>{_PLAIN})"
    rf"|[*_\"]{{0,3}}[:=>]{_DRESS}{{0,8}}(?P<other>(?:in)?correct|yes|no|true|false)(?! \w))"
    rf"|(?:judge?ment|decision|result|grade|conclusion|final answer)[*_\"]{{0,3}}:{_DRESS}{{0,8}}(?P<loose>{_PLAIN})(?! \w))"
    rf"{_NOT_A_MAYBE}",
    re.IGNORECASE,
)
_ALONE = re.compile(rf"{_DRESS}{{0,12}}({_PLAIN}|(?:in)?correct){_DRESS}{{0,12}}", re.IGNORECASE)
_OPENS = re.compile(rf"{_DRESS}{{0,8}}(PASS|FAIL|Pass|Fail)(?:ED|ed)?{_NOT_A_MAYBE}[*_\]]{{0,3}}(?:[.,:!]| [-\u2013\u2014(]| because)")
_CLOSES = re.compile(rf"[.!] {_DRESS}{{0,4}}(PASS|FAIL){_DRESS}{{0,6}}\Z")
_QUOTED = re.compile(r"^[ \t]*+>.*+|(?<=\w)[:,]? (?:\"[^\"\n]{12,200}\"|“[^”\n]{12,200}”|`[^`\n]{12,200}`|'[^'\n]{12,200}')", re.M)
_NOT_ITS_OWN = re.compile(
    r"(?:\b(?:if|whether|not|says?|said|writes?|wrote|contains?|includes?|outputs?|claims?|demands?|with|or)"
    r"|n't)\b(?: \w+){0,4}[:,]? \W{0,3}\Z",
    re.IGNORECASE,
)


def read_ruling(text: str, truncated: bool = False) -> bool | None:
    """Whether it says pass, or None if that is not clear."""
    text = text.strip()
    fenced = list(blocks(text))
    for candidate in (text, *(block.text for block in fenced[-1:] if text.endswith("```"))):
        if (ruling := _in_json(candidate)) is not None:
            return ruling if candidate is text or _in_prose(_own_words(text), truncated) in (None, ruling) else None
    if len(fenced) == 1 and text.startswith("```") and text.endswith("```"):
        return _in_prose(fenced[0].text, truncated)
    return _in_prose(_own_words(text), truncated)


def _own_words(text: str) -> str:
    return _QUOTED.sub(" …", " … ".join(re.split("`{3,}", text)[::2])).strip()


def _in_json(text: str) -> bool | None:
    try:
        table = json.loads(text) if text.startswith("{") else None
    except (ValueError, RecursionError):
        return None
    fields = {key.lower(): str(value).strip().lower() for key, value in (table or {}).items()}
    rulings = {fields[name] in _PASSING for name in _FIELDS if fields.get(name) in _PASSING | _FAILING}
    return rulings.pop() if len(rulings) == 1 else None


def _in_prose(text: str, truncated: bool) -> bool | None:
    """Rulings that disagree are settled only by one that ends the reply, as the judge was told to."""
    first, last = text.partition("\n")[0].strip(), text.rpartition("\n")[2]
    found = [
        (match[match.lastgroup or 0], match.end())
        for match in _LABELLED.finditer(text)
        if not _NOT_ITS_OWN.search(text[max(0, match.start() - 50) : match.start()])
    ]
    if opening := _ALONE.fullmatch(first) or _OPENS.match(first):
        found.insert(0, (opening[1], opening.end()))
    if closing := _ALONE.fullmatch(last) or _CLOSES.search(last[-20:]):
        found.append((closing[1], len(text)))
    if not found:
        return None
    rulings = [word.lower() in _PASSING for word, _ in found]
    ends_it = not re.search(r"[^\W_]", re.sub(r"</\w+>", "", text[found[-1][1] :]))
    if truncated and not ends_it and found[0][1] > len(first):
        return None  # It was still thinking aloud.
    is_introduced = text.removesuffix(last).rstrip().endswith(":") and "verdict" in last.lower()
    return rulings[-1] if len(set(rulings)) == 1 or (ends_it and not is_introduced) else None
