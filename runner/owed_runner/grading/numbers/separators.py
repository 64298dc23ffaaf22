"""Decides whether a number's comma or point is its decimal mark, groups its thousands, or separates a list.

Most digits allow one reading: 1,234.5, 1.234,5 and 0,125. Two forms allow more, and the text around them decides.
1,250 and 1.250 follow the reply's other numbers, or else its language. 3,4 is a decimal or a pair.
"""

import re

from owed_runner.grading.numbers.notation import CURRENCY, WITH_POINT
from owed_runner.grading.patterns import lazy_pattern

_ENGLISH_DIGITS = lazy_pattern(WITH_POINT)
_EITHER_WAY = lazy_pattern(r"[1-9]\d{0,2}[.,]\d{3}")
_SHOWS_DECIMAL_COMMA = lazy_pattern(r"(?<![\d.,(\[{])\d++(?:\.\d{3})*+(?:,|\{,\})\d\d?(?![\d)\]}]|[.,]\d)")
_SHOWS_DECIMAL_POINT = lazy_pattern(r"(?<![\d.,])\d++(?:,\d{3})*+\.\d\d?(?!\d|[.,]\d)")
_ENGLISH = lazy_pattern(r"\b(?:the|are|were|and|or|it|answers?)\b", re.I)
_DECIMAL_COMMA_LANGUAGE = lazy_pattern(
    r"\b(?:ist|sind|und|beträgt|kostet|Antwort|Ergebnis|est|sont|donc|coûte|[Rr]éponse|es|[Ee]l|cuesta|[Rr]espuesta"
    r"|são|é|[Rr]esposta|è|sono|[Hh]et|zijn|jest|är|adalah|[\u0410-\u044f]{3,})\b"
)
_EUROS = lazy_pattern(r" ?(?:€|EUR\b|[Ee]uros?\b)")
_ONE_VALUE_BEFORE = lazy_pattern(r"\b(?:is|was|be|equals|about|approximately|answer:|total:) *+\Z", re.I)
_UNIT_AFTER = lazy_pattern(rf" ?(?:[%°]|{CURRENCY})| (?!(?:and|or|are|were|in|of|for|respectively)\b)[^\W\d]")
_NEAR = 20


def plain_digits(number: re.Match[str], reply: str) -> str | None:
    """The number's digits with no mark but a decimal point, or None if they can be read in two ways.

    `reply` is the whole text, of which the match may have seen only the end.
    """
    digits = number["digits"]
    if _EITHER_WAY.fullmatch(digits):
        is_grouped = _groups_thousands(number, reply)
        return None if is_grouped is None else re.sub("[.,]", "" if is_grouped else ".", digits)
    if _ENGLISH_DIGITS.fullmatch(digits):
        return digits.replace(",", "")
    if "." not in digits and _may_be_a_pair(number, reply):
        return None
    return digits.replace(".", "").replace(",", ".")


def _groups_thousands(number: re.Match[str], reply: str) -> bool | None:
    """Whether the mark in 1,250 or 1.250 groups thousands. None if nothing settles it."""
    digits = number["digits"]
    has_comma = "," in digits
    if number["exponent"]:
        return False
    is_euros = not has_comma and (number["currency"] in ("€", "R$", "Rp") or _EUROS.match(number.string, number.end()))
    if not (is_euros or _is_in_a_decimal_comma_language(reply)):
        return has_comma
    if (writes_comma := bool(_SHOWS_DECIMAL_COMMA.search(reply))) != bool(_SHOWS_DECIMAL_POINT.search(reply)):
        return has_comma != writes_comma or digits.endswith("000")
    # Models write both ways in these languages. But a decimal is seldom padded to three places.
    return digits.endswith("0") or None


def _is_in_a_decimal_comma_language(reply: str) -> bool:
    """Whether the reply has a word of such a language, and no "the", since English can have one, as in "El Paso"."""
    return _DECIMAL_COMMA_LANGUAGE.search(reply) is not None and "the" not in reply.lower().split()


def _may_be_a_pair(number: re.Match[str], reply: str) -> bool:
    """Whether digits such as 3,4 may be two numbers. In English they may, unless they are stated as one amount."""
    text, (start, end) = number.string, number.span()
    before = text[max(0, start - _NEAR) : start]
    if number["currency"] or number["exponent"]:
        return False
    if before.endswith("boxed{") and "{,}" in reply:  # In LaTeX, only a decimal comma is written so.
        return False
    if before.endswith(("(", "[", "{")) and text.startswith((")", "]", "}", "\\}"), end):
        return not (before.endswith("boxed{") and _is_in_a_decimal_comma_language(reply))
    is_one = number["digits"].startswith("0") or number["digits"].endswith(",00") or _ONE_VALUE_BEFORE.search(before)
    return not (is_one or _UNIT_AFTER.match(text, end)) and _ENGLISH.search(reply) is not None
