"""The letter of the one option that a reply chooses. Every pattern looks only a bounded way ahead or back."""

import re

from owed_runner.grading.hypothetical import is_hypothetical
from owed_runner.grading.patterns import later

_OPENING = r"(?:[\s*_`$\"'“‘(\[{<>:\uff1a\uff08]|\\[(\[ ]|\\(?:text|math)[a-z]{0,2}\{|\\boxed\{)"  # noqa: RUF001
_CLOSING = r"(?:[*_`$\"'”’)\]}>\uff09]|\\[)\]])"  # noqa: RUF001
_NOUN = r"(?i:(?:the )?(?:option|choice|letter)\b)"
# Not the start of a word, of "I'm", "e.g." or "X-ray", nor a variable as in "C = 5".
_LETTER = r"(?P<letter>[A-Za-z])(?![A-Za-z\d\u00c0-\u024f^+]|['\u2019._-][A-Za-z\d]| ?=)"
_NAMED = later(rf"{_OPENING}{{0,24}}+(?P<noun>{_NOUN}{_OPENING}{{1,12}}+)?{_LETTER}")

_SURELY = r"(?:,? (?:therefore|thus|then|indeed|actually|clearly|definitely|probably|(?:most )?likely),?){0,2}"
_VERB = r"(?:is|was|(?:would|should|must|will) be|would have been|(?:seems|appears|has) to be|remains)"
_IS = rf"[*_]{{0,3}}{_SURELY} {_VERB}\b{_SURELY}"
_RIGHT = r"(?:correct|right|best|final|most (?:likely|appropriate|accurate))"
_STATEMENT = later(
    rf"(?:(?<![a-z])answer(?: choice| option| letter)?|\b(?:{_RIGHT}|my) (?:option|choice|letter|one|statement))"
    rf"(?:(?: (?:to|for) (?:the|this|your) (?:question|problem)| here)?{_IS}"
    r"|[*_\"']{0,3} ?(?:[:\uff1a=>\u2192]|[-\u2013\u2014]>?|\r?\n)|(?= [(\[*]| [a-z]\.?\s{0,4}\Z))"
    r"|\bchange my answer to\b|\\(?:boxed|fbox)\s?\{|答案[是为為]?",
    re.IGNORECASE,
)
_BEFORE_THE_VERB = rf"(?<![\w'])(?P<letter>[A-Z]){_CLOSING}{{0,4}}{_SURELY} is{_SURELY} "
_STATEMENT_AFTER = later(rf"{_BEFORE_THE_VERB}(?:the|my) (?:answer|{_RIGHT} (?:answer|option|choice))\b")
_HINT = later(r"\b(?:I(?:'d|'ll| would| will)? (?:choose|pick|select|say|go with)|(?:option|choice):)", re.I)
_HINT_AFTER = later(rf"{_BEFORE_THE_VERB}(?:correct|right)\b")

_DENIED = later(
    r"(?:\b(?:wrong|incorrect|tempting|neither|nor)|\b(?:if|whether|unless|suppose|assume|assuming|doubt"
    r"|(?:(?:not|might|may|could)|\w{2,6}n['\u2019]t) (?:think|believe|say|mean|sure))(?: that)?(?: the)?"
    r"(?: correct| right| option)?) \(?\Z",
    re.IGNORECASE,
)
_SECOND_OF_TWO = later(rf"\b[A-Z]{_CLOSING}{{0,4}} ?(?:or|and|/) ?{_OPENING}{{0,4}}\Z")
_WITHDRAWN = later(r"[\s*:]{0,8}(?:cannot|can't|unknown|undetermined|unclear|none|neither|either|both)\b", re.I)
_A_WORD_FOLLOWS = later(r" (?!(?:because|since|as|is|for|which|given|based|due|with|or|and)\b)[A-Za-z\d]")
_OTHER = rf"{_OPENING}{{0,8}}(?:{_NOUN}{_OPENING}{{1,8}})?(?:[A-Z]|[b-j]|a(?! \w))(?![\w'\u2019]|\.\w)"
_MAYBE = r"(?: (?:maybe|perhaps|possibly|else))?"
_HEDGE = later(
    rf"(?:{_CLOSING}|\\text\{{){{0,6}}(?:,? ?\(?(?i:or|and/or)\b{_MAYBE}{_OTHER}"
    rf"| ?(?:,? ?(?i:and)\b|[,/&]){_MAYBE}{_OTHER}(?!{_CLOSING}{{0,4}} (?!or\b|and\b)[a-z]))"
    r"|[).](?:(?!\b(?:not|than|nor|unlike)\b|\. [A-Z][a-z]+ [a-z])[^\n]){1,60}? or \(?[A-J]\)"
)
_LABEL = later(rf"^[ \t#-]{{0,8}}{_OPENING}{{0,4}}(?P<letter>[A-Z])[*_]{{0,2}}(?:[).:\]]| -)[*_]{{0,2}} ", re.M)
_ALONE = later(rf"[#\s]{{0,8}}{_NAMED.pattern}(?:{_CLOSING}|[\s.!\u3002]){{0,12}}")
_CORRECTION = later(r"\b(?:wait|actually|on reflection|on second thoughts?|mistake|correction|final answer)\b", re.I)
_UNREAL = later(r"\b(?:would|were|had)\b", re.I)
_NEAR = 60


def choice(text: str) -> str | None:
    """The last statement of the answer decides. With none, all that hints at a letter must agree."""
    statements = [*_STATEMENT.finditer(text), *_STATEMENT_AFTER.finditer(text)]
    supposed = None
    for statement in sorted(statements, key=re.Match.start, reverse=True):
        if (letter := _stated(statement)) is None:
            continue
        if not _only_supposes(statement):
            return letter or None
        supposed = letter if supposed is None else supposed
    cues = [hint for pattern in (_HINT, _HINT_AFTER) for hint in pattern.finditer(text)]
    letters = ({_stated(cue) for cue in cues if not _only_supposes(cue)} | _set_apart(text)) - {None}
    if not letters:
        letters = set([supposed] if supposed is not None else map(_stated, cues)) - {None}
    return letters.pop() or None if len(letters) == 1 else None


def _only_supposes(cue: re.Match[str]) -> bool:
    """Such a statement counts only where there is no other. "Wait, if we recount…" is a correction."""
    near = max(0, cue.start() - 2 * _NEAR), cue.end()
    corrects = _CORRECTION.search(cue.string, *near) and not _UNREAL.search(cue.string, *near)
    return not corrects and ("would have" in cue[0] or is_hypothetical(cue))


def _stated(cue: re.Match[str]) -> str | None:
    """The letter; or "" if it names several, or says that there is none; or None if it states no answer."""
    text, before = cue.string, cue.string[max(0, cue.start() - _NEAR) : cue.start()]
    if "letter" in cue.re.groupindex:
        return None if _DENIED.search(before) else "" if _SECOND_OF_TWO.search(before) else cue["letter"]
    named = _NAMED.match(text, cue.end())
    if named is None or _is_a_word(named):
        return "" if _WITHDRAWN.match(text, cue.end()) else None
    if _DENIED.search(before) or _opens_a_list(cue, named):
        return None
    return "" if _HEDGE.match(text, named.end()) else named["letter"].upper()


def _is_a_word(named: re.Match[str]) -> bool:
    """As in "a simple one", "A car" and "I think", or the x of an equation."""
    letter = named["letter"]
    may_be = (letter in "AI" or letter.islower()) and not named["noun"]
    return letter > "j" or (may_be and _A_WORD_FOLLOWS.match(named.string, named.end()) is not None)


def _opens_a_list(cue: re.Match[str], named: re.Match[str]) -> bool:
    """As in "Consider each answer:" above the options."""
    if named["letter"] != "A" or "\n" not in cue[0] + named[0]:
        return False
    following = _LABEL.search(cue.string, named.end(), named.end() + 10 * _NEAR)
    return following is not None and following["letter"] == "B"


def _set_apart(text: str) -> set[str | None]:
    """A letter that has the first or last line to itself, or labels it when no other line has another label."""
    lines = text.strip().split("\n")
    labels = {label["letter"] for label in _LABEL.finditer(text)}
    letters: set[str | None] = set()
    for line in (lines[0], lines[-1]):
        if (alone := _ALONE.fullmatch(line)) and not _is_a_word(alone):
            letters.add(alone["letter"].upper())
        elif (label := _LABEL.match(line)) and len(labels) == 1:
            again = re.search(r"\s\(?[A-J]\) ", line[label.end() :])
            letters.add("" if again or _HEDGE.match(line, label.end("letter")) else label["letter"])
    return letters
