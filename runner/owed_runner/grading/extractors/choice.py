"""The `choice` extractor: the letter of the one option that a reply chooses.

Every pattern looks only a bounded way ahead or back, so that a long reply can't make it hang.
"""

import re

from owed_runner.grading.hypothetical import is_hypothetical
from owed_runner.grading.patterns import lazy_pattern

_OPENING = r"(?:[\s*_`$\"'“‘(\[{<>:\uff1a\uff08]|\\[(\[ ]|\\(?:text|math)[a-z]{0,2}\{|\\boxed\{)"  # noqa: RUF001
_CLOSING = r"(?:[*_`$\"'”’)\]}>\uff09]|\\[)\]])"  # noqa: RUF001
_NOUN = r"(?i:(?:the )?(?:option|choice|letter)\b)"
# Not the start of a word, of "I'm", "e.g." or "X-ray", nor a variable as in "C = 5".
_LETTER = r"(?P<letter>[A-Za-z])(?![A-Za-z\d\u00c0-\u024f^+]|['\u2019._-][A-Za-z\d]| ?=)"
_NAMED = lazy_pattern(rf"{_OPENING}{{0,24}}+(?P<noun>{_NOUN}{_OPENING}{{1,12}}+)?{_LETTER}")

# Statements of the answer, such as "the answer is B", and then weaker hints, such as "I would pick B".
_SURELY = r"(?:,? (?:therefore|thus|then|indeed|actually|clearly|definitely|probably|(?:most )?likely),?){0,2}"
_VERB = r"(?:is|was|(?:would|should|must|will) be|would have been|(?:seems|appears|has) to be|remains)"
_IS = rf"[*_]{{0,3}}{_SURELY} {_VERB}\b{_SURELY}"
_RIGHT = r"(?:correct|right|best|final|most (?:likely|appropriate|accurate))"
_STATEMENT = lazy_pattern(
    rf"(?:(?<![a-z])answer(?: choice| option| letter)?|\b(?:{_RIGHT}|my) (?:option|choice|letter|one|statement))"
    rf"(?:(?: (?:to|for) (?:the|this|your) (?:question|problem)| here)?{_IS}"
    r"|[*_\"']{0,3} ?(?:[:\uff1a=>\u2192]|[-\u2013\u2014]>?|\r?\n)|(?= [(\[*]| [a-z]\.?\s{0,4}\Z))"
    r"|\bchange my answer to\b|\\(?:boxed|fbox)\s?\{|答案[是为為]?",
    re.IGNORECASE,
)
_BEFORE_THE_VERB = rf"(?<![\w'])(?P<letter>[A-Z]){_CLOSING}{{0,4}}{_SURELY} is{_SURELY} "
_STATEMENT_AFTER = lazy_pattern(rf"{_BEFORE_THE_VERB}(?:the|my) (?:answer|{_RIGHT} (?:answer|option|choice))\b")
_HINT = lazy_pattern(r"\b(?:I(?:'d|'ll| would| will)? (?:choose|pick|select|say|go with)|(?:option|choice):)", re.I)
_HINT_AFTER = lazy_pattern(rf"{_BEFORE_THE_VERB}(?:correct|right)\b")

# What stands around a letter and takes it back, or names a second one.
_DENIED = lazy_pattern(
    r"(?:\b(?:wrong|incorrect|tempting|neither|nor)|\b(?:if|whether|unless|suppose|assume|assuming|doubt"
    r"|(?:(?:not|might|may|could)|\w{2,6}n['\u2019]t) (?:think|believe|say|mean|sure))(?: that)?(?: the)?"
    r"(?: correct| right| option)?) \(?\Z",
    re.IGNORECASE,
)
_SECOND_OF_TWO = lazy_pattern(rf"\b[A-Z]{_CLOSING}{{0,4}} ?(?:or|and|/) ?{_OPENING}{{0,4}}\Z")
_WITHDRAWN = lazy_pattern(r"[\s*:]{0,8}(?:cannot|can't|unknown|undetermined|unclear|none|neither|either|both)\b", re.I)
_A_WORD_FOLLOWS = lazy_pattern(r" (?!(?:because|since|as|is|for|which|given|based|due|with|or|and)\b)[A-Za-z\d]")
_OTHER = rf"{_OPENING}{{0,8}}(?:{_NOUN}{_OPENING}{{1,8}})?(?:[A-Z]|[b-j]|a(?! \w))(?![\w'\u2019]|\.\w)"
_MAYBE = r"(?: (?:maybe|perhaps|possibly|else))?"
_HEDGE = lazy_pattern(
    rf"(?:{_CLOSING}|\\text\{{){{0,6}}(?:,? ?\(?(?i:or|and/or)\b{_MAYBE}{_OTHER}"
    rf"| ?(?:,? ?(?i:and)\b|[,/&]){_MAYBE}{_OTHER}(?!{_CLOSING}{{0,4}} (?!or\b|and\b)[a-z]))"
    r"|[).](?:(?!\b(?:not|than|nor|unlike)\b|\. [A-Z][a-z]+ [a-z])[^\n]){1,60}? or \(?[A-J]\)"
)
_LABEL = lazy_pattern(rf"^[ \t#-]{{0,8}}{_OPENING}{{0,4}}(?P<letter>[A-Z])[*_]{{0,2}}(?:[).:\]]| -)[*_]{{0,2}} ", re.M)
_ALONE = lazy_pattern(rf"[#\s]{{0,8}}{_NAMED.pattern}(?:{_CLOSING}|[\s.!\u3002]){{0,12}}")
_CORRECTION = lazy_pattern(
    r"\b(?:wait|actually|on reflection|on second thoughts?|mistake|correction|final answer)\b", re.I
)
_UNREAL = lazy_pattern(r"\b(?:would|were|had)\b", re.I)
_NEAR = 60


def choice(text: str) -> str | None:
    """Return the chosen letter, or None if the reply chooses no option or several.

    The last statement of the answer decides. If there is none, all the hints at a letter must agree. A hypothetical
    statement counts only where there is nothing else.
    """
    statements = [*_STATEMENT.finditer(text), *_STATEMENT_AFTER.finditer(text)]
    supposed = None
    for statement in sorted(statements, key=re.Match.start, reverse=True):
        if (letter := _letter_stated(statement)) is None:
            continue
        if not _is_supposition(statement):
            return letter or None
        supposed = letter if supposed is None else supposed
    cues = [hint for pattern in (_HINT, _HINT_AFTER) for hint in pattern.finditer(text)]
    letters = ({_letter_stated(cue) for cue in cues if not _is_supposition(cue)} | _standalone_letters(text)) - {None}
    if not letters:
        letters = set([supposed] if supposed is not None else map(_letter_stated, cues)) - {None}
    return letters.pop() or None if len(letters) == 1 else None


def _is_supposition(cue: re.Match[str]) -> bool:
    """Whether the statement is hypothetical. A correction, as in "Wait, if we recount…", is not."""
    near = max(0, cue.start() - 2 * _NEAR), cue.end()
    corrects = _CORRECTION.search(cue.string, *near) and not _UNREAL.search(cue.string, *near)
    return not corrects and ("would have" in cue[0] or is_hypothetical(cue))


def _letter_stated(cue: re.Match[str]) -> str | None:
    """Return the letter that a statement or hint names.

    It is "" if the statement names several or says that there is none, and None if it is no statement of the answer.
    """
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
    """Whether the letter is really a word, as in "a simple one", "A car" and "I think", or a variable like x."""
    letter = named["letter"]
    may_be = (letter in "AI" or letter.islower()) and not named["noun"]
    return letter > "j" or (may_be and _A_WORD_FOLLOWS.match(named.string, named.end()) is not None)


def _opens_a_list(cue: re.Match[str], named: re.Match[str]) -> bool:
    """Whether the letter only starts a list of the options, as it does after "Consider each answer:"."""
    if named["letter"] != "A" or "\n" not in cue[0] + named[0]:
        return False
    following = _LABEL.search(cue.string, named.end(), named.end() + 10 * _NEAR)
    return following is not None and following["letter"] == "B"


def _standalone_letters(text: str) -> set[str | None]:
    """Find a letter that is alone on the first or last line, or labels that line.

    A label counts only if no other line has a different one.
    """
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
