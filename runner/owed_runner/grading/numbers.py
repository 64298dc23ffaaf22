"""Numbers as people and models write them."""

import re
import unicodedata
from fractions import Fraction

from owed_runner.grading.formulas import is_in_a_formula, is_in_a_name
from owed_runner.grading.patterns import later

_DIGITS = r"(?:\d{1,3}(?:,\d{3}(?!\d))+|\d{1,2}(?:,\d\d){1,4},\d{3}(?!\d)|\d+)"
# A letter or digit of a script that puts spaces between its words.
_WORD = r"[^\W_\u2e80-\ud7ff]"
_UNSIGNED = rf"(?:{_DIGITS}(?:\.\d+)?|(?<!{_WORD})(?<!\.)\.\d+)(?:[eE][-+]?\d{{1,3}}(?!\d))?"
# A dash straight after a word or a number joins or subtracts, as in "10-12". Elsewhere it is a sign.
_SIGN = rf"(?:(?<!{_WORD})(?<![)\]%°-])-)?"
_CURRENCY = r"(?:\\?[$€£¥₹] ?)?"
_NUMBER = later(rf"(?=[-\\$€£¥₹.\d])({_SIGN}){_CURRENCY}({_UNSIGNED}(?:/{_UNSIGNED})?)")
_ALONE = later(rf"(?:[\s*_`$(]|\\[$(])*\+?{_NUMBER.pattern}\.?\s*+(?:\\?%|[°€£])?(?:[\s*_`$).]|\\\))*")
_LONGEST = 2000
_TAIL = 160
_TWO_WORDS = later("[a-z] [a-z]{2}")

_DASHES = str.maketrans(dict.fromkeys("\u2212\u2013\u2010\u2011\uff0d", "-") | {"\u2044": "/"})
_THOUSANDS = later(r"(?<=\d)(?:\{,\}|,\\!\s?|\\,|[\u00a0\u2009\u202f])(?=\d{3}(?!\d))")
_SPACED = later(r"(?<![\w.,/])[1-9]\d{0,2}(?:\\? \d{3})++(?![\d/]|,\d|-[a-z])")
_MAY_BE_SPACED = later(r" \d\d\d(?<=[\d\\] ...)")
_LATEX_FRACTION = later(r"(?:(?<=\d) )?\\[dt]?frac(?:\{(-?[\d.,]+)\}|(\d))(?:\{([\d.,]+)\}|(\d))")
_ONE_SIGN_FRACTION = later(r"(?:(?<=\d) )?([¼-¾⅐-⅞])")
_MIXED = later(r"(?<![\d.,/])(\d{1,9}) (\d{1,3})/(\d{1,3})(?![\d/]|[.,]\d)")
_POWER_OF_TEN = later(r"(?<=\d) ?(?:[x×*·]|\\times|\\cdot) ?10\^(?:\{([-+]?\d{1,3})\}|([-+]?\d{1,3}))")
_POWER_OF_A_UNIT = later(r"([A-Za-z]{2}|[A-Za-z][}$]|[ /][ms]|\dm)\^(?:\{-?\d\}|-?\d)")
_STYLED = later(r"\\(?:text|math)(?:bf|rm|it)?\s*\{([^{}]*)\}")
_UNIT = later(r"(?<=[\d}])(?:\s|\\[ ,;]|~)*(?:\\(?:text|mathrm)\{[A-Za-z ./]*\}(?:\^\d)?|\^\{?\\circ\}?)\s*$")
_SCALE = later("hundred|thousand|illion|dozen", re.I)


def last_number(text: str) -> str | None:
    """The last number, with its sign and without currency or thousands separators."""
    # No notation of a number reaches over two plain words, so a long text is first read only from its last such place.
    if len(text) > _TAIL and (words := _TWO_WORDS.search(text, len(text) - _TAIL)):
        found = _last_in(text[words.start() :])
        return (_last_in(text[: words.end()]) if found is None else found) or None
    return _last_in(text) or None


def _last_in(text: str) -> str | None:
    """Or "" if it is a piece of a formula, whose value no earlier number is either."""
    text = _plain(_POWER_OF_A_UNIT.sub(r"\1", text) if "^" in text else text)
    for found in reversed(list(_NUMBER.finditer(text))):
        if not is_in_a_name(text, found.start()):
            return "" if is_in_a_formula(text, *found.span()) else (found[1] + found[2]).replace(",", "")
    return None


def value_of(text: str) -> Fraction | None:
    """The exact value of a text that is one number and nothing else."""
    if len(text) > _LONGEST:
        return None
    if text.isdecimal():
        return Fraction(int(text))
    if "\\" in text:
        text = _STYLED.sub(r"\1", text if _SCALE.search(text) else _UNIT.sub("", text))
    match = _ALONE.fullmatch(_plain(text))
    if match is None:
        return None
    top, _, bottom = (match[1] + match[2]).replace(",", "").partition("/")
    try:
        return Fraction(top) / Fraction(bottom or 1)
    except (ValueError, ZeroDivisionError):
        return None


def _plain(text: str) -> str:
    """With each number in the one notation that `_NUMBER` reads."""
    if not text.isascii() or "\\" in text or "{" in text:
        text = _ONE_SIGN_FRACTION.sub(lambda sign: _fraction(sign, unicodedata.normalize("NFKC", sign[1])), text)
        text = _THOUSANDS.sub(",", text.translate(_DASHES))
        text = _LATEX_FRACTION.sub(lambda frac: _fraction(frac, f"{frac[1] or frac[2]}/{frac[3] or frac[4]}"), text)
    if _MAY_BE_SPACED.search(text):
        text = _SPACED.sub(lambda number: number[0].replace("\\", "").replace(" ", ","), text)
    if "^" in text:
        text = _POWER_OF_TEN.sub(r"e\1\2", text)
    return _MIXED.sub(_improper, text) if "/" in text else text


def _fraction(match: re.Match[str], written: str) -> str:
    """Kept apart from a whole number before it, as in 2½."""
    return f" {written}" if match.string[match.start() - 1 : match.start()].isdecimal() else written


def _improper(mixed: re.Match[str]) -> str:
    whole, top, bottom = map(int, mixed.groups())
    return f"{whole * bottom + top}/{bottom}" if top < bottom else mixed[0]
