"""`last_number` is the extractor of that name. `value_of` gives graders the exact value of one number."""

import re
from fractions import Fraction

from owed_runner.grading.numbers.formulas import is_in_a_formula, is_in_a_name
from owed_runner.grading.numbers.notation import CURRENCY, NUMBER, normalized
from owed_runner.grading.numbers.separators import plain_digits
from owed_runner.grading.numbers.signs import sign_of
from owed_runner.grading.patterns import lazy_pattern

_LONGEST = 2000
_TAIL, _CONTEXT = 240, 80
_TWO_WORDS = lazy_pattern("[a-z] [a-z]{2}")
_PLAIN_ENDING = lazy_pattern(r"(?: is|[:=#]) \$?([0-9]++)\.?\s*+\Z")
_BEFORE_A_LONE_NUMBER = lazy_pattern(rf"(?:[\s*_`(]|{CURRENCY})*+(?:\+|-\(|(?i:minus|negative) )?")
_AFTER_A_LONE_NUMBER = lazy_pattern(rf"(?:[\s*_`).%°]|{CURRENCY})*+")
_UNIT = lazy_pattern(r"(?<=[\d}])(?:\s|\\[ ,;]|~)*(?:\\(?:text|mathrm)\{[A-Za-z ./]*\}(?:\^\d)?|\^\{?\\circ\}?)\s*$")
_SCALE = lazy_pattern("hundred|thousand|illion|dozen", re.I)


def last_number(text: str) -> str | None:
    """Return the last number in the text, with its sign and a decimal point, and without currency or separators.

    None if there is no number, or if the last is ambiguous or only a piece of a formula. No earlier number is the
    answer then either.
    """
    # Most replies end so, and this is ten times as fast.
    if plain := _PLAIN_ENDING.search(text, max(0, len(text) - 30)):
        return plain[1]
    number = None
    # No number's notation spans two plain words, so a long text can be split there, and its tail read first.
    if len(text) > _TAIL and (words := _TWO_WORDS.search(text, len(text) - _TAIL)):
        number = _last_in(text[words.start() :])
    if number is None or number.start() < _CONTEXT:
        number = _last_in(text)
    if number is None or is_in_a_formula(number.string, *number.span()):
        return None
    # A digit alone in brackets is as likely to be an option's label as a loss.
    return _written_plainly(number, text, len(number["digits"]) > 1 and _is_alone(number))


def value_of(text: str) -> Fraction | None:
    """Return the exact value of a text that is one number and nothing else, or else None. (250) is -250."""
    if len(text) > _LONGEST:
        return None
    if text.isdecimal():
        return Fraction(int(text))
    if "\\" in text and not _SCALE.search(text):
        text = _UNIT.sub("", text)
    number = NUMBER.search(normalized(text))
    if not (number and _is_alone(number) and (plain := _written_plainly(number, text, is_alone=True))):
        return None
    top, _, bottom = plain.partition("/")
    try:
        return Fraction(top) / Fraction(bottom or 1)
    except (ValueError, ZeroDivisionError):
        return None


def _last_in(text: str) -> re.Match[str] | None:
    numbers = reversed(list(NUMBER.finditer(normalized(text))))
    return next((each for each in numbers if not is_in_a_name(each.string, each.start())), None)


def _is_alone(number: re.Match[str]) -> bool:
    text, (start, end) = number.string, number.span()
    return bool(_BEFORE_A_LONE_NUMBER.fullmatch(text, 0, start) and _AFTER_A_LONE_NUMBER.fullmatch(text, end))


def _written_plainly(number: re.Match[str], reply: str, is_alone: bool) -> str | None:
    sign, digits = sign_of(number, is_alone), plain_digits(number, reply)
    if sign is None or digits is None:
        return None
    return sign + digits + (number["exponent"] or "") + (number["divisor"] or "").replace(",", "")
