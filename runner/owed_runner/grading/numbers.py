"""Numbers as people and models write them."""

import re
from fractions import Fraction

_DIGITS = r"(?:\d{1,3}(?:,\d{3}(?!\d))+|\d+)"
_UNSIGNED = rf"(?:{_DIGITS}(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][-+]?\d{{1,3}}(?!\d))?"
# A dash straight after a word or a number joins or subtracts, as in "10-12". Elsewhere it is a sign.
_SIGN = r"(?:(?<![\w)\]%-])-)?"
_CURRENCY = r"(?:\\?[$€£¥₹])?"
_NUMBER = re.compile(rf"({_SIGN}){_CURRENCY}({_UNSIGNED}(?:/{_UNSIGNED})?)")
_ALONE = re.compile(rf"[\s*_`$(]*\+?{_NUMBER.pattern}\.?\s*(?:\\?%)?[\s*_`$).]*")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_LATEX_THOUSANDS = re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u2009\u202f])(?=\d{3}(?!\d))")
_LONGEST = 2000


def last_number(text: str) -> str | None:
    """The last number, with its sign and without currency or thousands separators."""
    found = _NUMBER.findall(_plain(text))
    return "".join(found[-1]).replace(",", "") if found else None


def value_of(text: str) -> Fraction | None:
    """The exact value of a text that is one number and nothing else."""
    match = _ALONE.fullmatch(_plain(text)) if len(text) <= _LONGEST else None
    if match is None:
        return None
    top, _, bottom = (match[1] + match[2]).replace(",", "").partition("/")
    try:
        return Fraction(top) / Fraction(bottom or 1)
    except (ValueError, ZeroDivisionError):
        return None


def _plain(text: str) -> str:
    if text.isascii() and "\\" not in text and "{" not in text:
        return text
    text = _LATEX_THOUSANDS.sub(",", text.replace("\u2212", "-"))
    return _LATEX_FRACTION.sub(r"\1/\2", text)
