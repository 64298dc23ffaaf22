"""Reads numbers as people and models write them: with separators, currency signs, fractions, LaTeX or units.

`last_number` is the extractor of that name. `value_of` gives graders the exact value of one number.
"""

import re
import unicodedata
from fractions import Fraction

from owed_runner.grading.patterns import lazy_pattern

_DIGITS = r"(?:\d{1,3}(?:,\d{3}(?!\d))+|\d{1,2}(?:,\d\d){1,4},\d{3}(?!\d)|\d+)"
# A letter or digit of a script that puts spaces between its words.
_WORD = r"[^\W_\u2e80-\ud7ff]"
_UNSIGNED = rf"(?:{_DIGITS}(?:\.\d+)?|(?<!{_WORD})(?<!\.)\.\d+)(?:[eE][-+]?\d{{1,3}}(?!\d))?"
# A dash straight after a word or a number joins or subtracts, as in "10-12". Elsewhere it is a sign.
_SIGN = rf"(?:(?<!{_WORD})(?<![)\]%°-])-)?"
_CURRENCY = r"(?:\\?[$€£¥₹] ?)?"
_NUMBER = lazy_pattern(rf"(?=[-\\$€£¥₹.\d])({_SIGN}){_CURRENCY}({_UNSIGNED}(?:/{_UNSIGNED})?)")
_ALONE = lazy_pattern(rf"(?:[\s*_`$(]|\\[$(])*\+?{_NUMBER.pattern}\.?\s*+(?:\\?%|[°€£])?(?:[\s*_`$).]|\\\))*")
_LONGEST = 2000
_TAIL = 160
_TWO_WORDS = lazy_pattern("[a-z] [a-z]{2}")

# Other notations, which are rewritten before a number is read.
_DASHES = str.maketrans(dict.fromkeys("\u2212\u2013\u2010\u2011\uff0d", "-") | {"\u2044": "/"})
_THOUSANDS = lazy_pattern(r"(?<=\d)(?:\{,\}|,\\!\s?|\\,|[\u00a0\u2009\u202f])(?=\d{3}(?!\d))")
_SPACED = lazy_pattern(r"(?<![\w.,/])[1-9]\d{0,2}(?:\\? \d{3})++(?![\d/]|,\d|-[a-z])")
_MAY_BE_SPACED = lazy_pattern(r" \d\d\d(?<=[\d\\] ...)")
_LATEX_FRACTION = lazy_pattern(r"(?:(?<=\d) )?\\[dt]?frac(?:\{(-?[\d.,]+)\}|(\d))(?:\{([\d.,]+)\}|(\d))")
_ONE_SIGN_FRACTION = lazy_pattern(r"(?:(?<=\d) )?([¼-¾⅐-⅞])")
_MIXED = lazy_pattern(r"(?<![\d.,/])(\d{1,9}) (\d{1,3})/(\d{1,3})(?![\d/]|[.,]\d)")
_POWER_OF_TEN = lazy_pattern(r"(?<=\d) ?(?:[x×*·]|\\times|\\cdot) ?10\^(?:\{([-+]?\d{1,3})\}|([-+]?\d{1,3}))")
_POWER_OF_A_UNIT = lazy_pattern(r"([A-Za-z]{2}|[A-Za-z][}$]|[ /][ms]|\dm)\^(?:\{-?\d\}|-?\d)")
_STYLED = lazy_pattern(r"\\(?:text|math)(?:bf|rm|it)?\s*\{([^{}]*)\}")
_UNIT = lazy_pattern(r"(?<=[\d}])(?:\s|\\[ ,;]|~)*(?:\\(?:text|mathrm)\{[A-Za-z ./]*\}(?:\^\d)?|\^\{?\\circ\}?)\s*$")
_SCALE = lazy_pattern("hundred|thousand|illion|dozen", re.I)

# What stands around a number that is only a piece of a name or a formula.
_NEAR = 80
_NAME = lazy_pattern(r"(?:\b(?!USD|EUR|GBP|INR|Rs)(?:[A-Z][a-z]?\d*)*[A-Z]|\b(?:[cmk]?m|ft)|[A-Za-z]_\{?)\Z")
_FUNCTION = r"(?:sqrt|cbrt|log|ln|exp|sin|cos|tan)"
_FORMULA_SIGN = lazy_pattern(r"[√∛π^({\\_]|\*\*")
_BEFORE = lazy_pattern(
    rf"(?:(?:\^|\d\*\*(?=\Z)|[√∛]|(?<![a-z]){_FUNCTION}|\d_|(?:\\pi|π|\}}) ?/) ?[({{]?"
    rf"|(?:[\^√]|{_FUNCTION})\([^()]*|(?:\\pi|π|[√^]\d+|(?:sqrt|\^)\{{[^{{}}]*\}}|{_FUNCTION}\([^()]*\)) ?[-+*/] ?)\Z"
)
_AFTER = lazy_pattern(
    rf"\)?\^(?!\{{?\\circ|\{{?(?:o|st|nd|rd|th)\b)|[⁰¹²³⁴-⁹]|_\{{?\d| ?(?:[√∛π]|\\?(?:{_FUNCTION}|pi)\b)"
)
_BRACE = lazy_pattern(r"(\\boxed ?|\\(?:[dt]?frac|d?binom|sqrt(?:\[\w+\])?)|[\^}])?\{|\}(?!\{)")
_HARMLESS = lazy_pattern(
    r"\\(?:text|mathrm|mbox)[a-z]* ?\{[^{}]*\}(?:\^\{?\d\}?)?|\^\{?\\circ\}?|\\(?:math[a-z]+|q?quad|[^a-z])"
)
_OF_A_FORMULA = lazy_pattern(r"[-+*\\^\d]|\A[A-Za-z!](?![A-Za-z])")
_RELATION = lazy_pattern(r"=|\\approx|:")


def last_number(text: str) -> str | None:
    """Return the last number in the text, with its sign and without currency or thousands separators.

    None if there is no number, or if the last is only a piece of a formula.
    """
    # No number's notation spans two plain words, so a long text can be split there, and its tail read first.
    if len(text) > _TAIL and (words := _TWO_WORDS.search(text, len(text) - _TAIL)):
        found = _last_in(text[words.start() :])
        return (_last_in(text[: words.end()]) if found is None else found) or None
    return _last_in(text) or None


def _last_in(text: str) -> str | None:
    """Like `last_number`, but "" for a piece of a formula, since no earlier number is the answer then either."""
    text = _normalize_notation(_POWER_OF_A_UNIT.sub(r"\1", text) if "^" in text else text)
    for found in reversed(list(_NUMBER.finditer(text))):
        if not _is_in_a_name(text, found.start()):
            return "" if _is_in_a_formula(text, *found.span()) else (found[1] + found[2]).replace(",", "")
    return None


def value_of(text: str) -> Fraction | None:
    """Return the exact value of a text that is one number and nothing else, or else None."""
    if len(text) > _LONGEST:
        return None
    if text.isdecimal():
        return Fraction(int(text))
    if "\\" in text:
        text = _STYLED.sub(r"\1", text if _SCALE.search(text) else _UNIT.sub("", text))
    match = _ALONE.fullmatch(_normalize_notation(text))
    if match is None:
        return None
    top, _, bottom = (match[1] + match[2]).replace(",", "").partition("/")
    try:
        return Fraction(top) / Fraction(bottom or 1)
    except (ValueError, ZeroDivisionError):
        return None


def _normalize_notation(text: str) -> str:
    """Rewrite each number in the one notation that `_NUMBER` reads."""
    if not text.isascii() or "\\" in text or "{" in text:
        text = _ONE_SIGN_FRACTION.sub(lambda sign: _spaced_fraction(sign, unicodedata.normalize("NFKC", sign[1])), text)
        text = _THOUSANDS.sub(",", text.translate(_DASHES))
        text = _LATEX_FRACTION.sub(
            lambda frac: _spaced_fraction(frac, f"{frac[1] or frac[2]}/{frac[3] or frac[4]}"), text
        )
    if _MAY_BE_SPACED.search(text):
        text = _SPACED.sub(lambda number: number[0].replace("\\", "").replace(" ", ","), text)
    if "^" in text:
        text = _POWER_OF_TEN.sub(r"e\1\2", text)
    return _MIXED.sub(_improper_fraction, text) if "/" in text else text


def _spaced_fraction(match: re.Match[str], written: str) -> str:
    """Put a space before a fraction that follows a whole number, as in 2½."""
    return f" {written}" if match.string[match.start() - 1 : match.start()].isdecimal() else written


def _improper_fraction(mixed: re.Match[str]) -> str:
    """Rewrite a mixed number, such as 2 1/2, as 5/2."""
    whole, top, bottom = map(int, mixed.groups())
    return f"{whole * bottom + top}/{bottom}" if top < bottom else mixed[0]


def _is_in_a_name(text: str, start: int) -> bool:
    """Whether the number at `start` is part of a name, as in CO2, m2 and x_1."""
    return start > 0 and text[start - 1] not in " $" and _NAME.search(text, max(0, start - 20), start) is not None


def _is_in_a_formula(text: str, start: int, end: int) -> bool:
    """Whether the number is only a piece of a formula, such as an exponent or the argument of a root."""
    if _AFTER.match(text, end):
        return True
    before = text[max(0, start - _NEAR) : start]
    if _FORMULA_SIGN.search(before) and _BEFORE.search(before):
        return True
    if "{" not in before:
        return False
    opened: list[tuple[str, int]] = []
    for brace in _BRACE.finditer(before):
        if brace[0].startswith("}"):
            del opened[-1:]
        if brace[0] != "}":
            opened.append((brace[1] or "", brace.end()))
    commands = [(command, at) for command, at in opened if command]
    if not commands:
        return False
    command, at = commands[-1]
    if "boxed" not in command:
        return True
    ahead = _RELATION.split(_HARMLESS.sub(" ", before[at:]))[-1]
    behind = _HARMLESS.sub(" ", text[end : end + _NEAR]).partition("}")[0]
    return opened[-1][1] == at and bool(_OF_A_FORMULA.search(f" {ahead}") or _OF_A_FORMULA.search(behind))
