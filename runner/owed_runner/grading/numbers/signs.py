"""Decides whether a number is negative: by its dash, by a word such as "minus", or by an accountant's brackets.

Each of these has another use. So it is a sign where a value is being stated, and no sign after an operand.
"""

import re

from owed_runner.grading.numbers.notation import CURRENCY, LEAD_IN
from owed_runner.grading.patterns import lazy_pattern

_NEAR = 60
_STATES_A_VALUE = lazy_pattern(rf"(?:{LEAD_IN}|[.!?] )\Z")
_OPERAND = lazy_pattern(r"(?:[\d)%](?: ?[^\W\d]++| ?[°€])?|(?<![\w'\u2019])[A-Za-z]) *+\Z")
_PERHAPS_AN_OPERAND = lazy_pattern(r"(?:\d(?: [^\W\d]++){0,2},?|\b(?i:the|his|her|its|their) \w++) \Z")
_SIGN_WORD = lazy_pattern(
    r"(?:(?P<always>(?<![-\w])negative|[负負]|マイナス)|\b(?P<minus>minus|минус)-?|\b(?:moins|menos|meno)|(?P<dash>-)"
    r"|(?P<both>±|\\pm|\+/-|plus or minus)) ?(?:\\boxed\{|\()?\Z",
    re.I,
)
_BELOW_ZERO = lazy_pattern(r" ?(?:°[CF]?|degrees?(?: Celsius| Fahrenheit| [CF])?)? below zero\b")
_OPENS = lazy_pattern(rf"(?P<currency>{CURRENCY} ?)?\( ?\Z")
_CLOSES = lazy_pattern(rf" ?(?P<unit>%|{CURRENCY})? ?\)(?! ?[-+*/×^(\d])(?P<ends_line>\.? *+(?:\n|\Z))?")
_IN_BRACKETS = lazy_pattern(
    rf"(?P<before>\\?{CURRENCY} ?)?\((?P<inside> ?(?:\\?{CURRENCY} ?)?"
    r"(?:\d{1,3}(?:,\d{3})++|\d++)(?:\.\d++)? ?%?)\)"
)
_LABEL_OR_PAIR = lazy_pattern(r"\(\d\)|\(\d++(?:,[1-9]\d\d)++\)")
_LOOKS_LIKE_MONEY = lazy_pattern(r"[.,]\d\d")


def sign_of(number: re.Match[str], is_alone: bool) -> str | None:
    """Return "-" or "", or None if the number may be either. `is_alone` says that the text holds nothing else."""
    text, (start, end) = number.string, number.span()
    before = text[max(0, start - _NEAR) : start]
    if number["minus"] or number["late_minus"]:
        return None if before.endswith("+/") else "-"
    if word := _SIGN_WORD.search(before):
        return _sign_in_word(word, before[: word.start()])
    if (opening := _OPENS.search(before)) and (closing := _CLOSES.match(text, end)):
        return "-" if is_alone and not number["divisor"] else _sign_in_brackets(opening, number, closing)
    return "-" if _BELOW_ZERO.match(text, end) else ""


def with_minus(text: str) -> str:
    """Write an accountant's (250) as -250. Other text stays as it is, as do the label (2) and the pair (1,200)."""
    found = _IN_BRACKETS.fullmatch(text.strip()) if ")" in text else None
    if found is None or _LABEL_OR_PAIR.fullmatch(found[0]):
        return text
    return f"-{found['before'] or ''}{found['inside'].strip()}"


def _sign_in_word(word: re.Match[str], before: str) -> str | None:
    if word["both"]:
        return None
    if word["always"]:
        return "-"
    is_stated = _STATES_A_VALUE.search(before) is not None
    if word["dash"]:  # One that stands apart from its number may be a bullet, or punctuation.
        if not is_stated or (word[0].startswith("- ") and not before.rpartition("\n")[2].strip()):
            return ""
        return "-" if before.rstrip().endswith(("=", "(")) or not word[0].startswith("- ") else None
    if is_stated:
        return "-"
    if not word["minus"] or _OPERAND.search(before):  # Here "moins" and "menos" mostly mean "at least".
        return ""
    return None if _PERHAPS_AN_OPERAND.search(before) else "-"


def _sign_in_brackets(opening: re.Match[str], number: re.Match[str], closing: re.Match[str]) -> str | None:
    """The sign of a number in brackets, or None if it is unclear.

    In "a dozen (12)" the brackets hold an aside, in "profit: ($250)" a loss, and in "the answer is (2)" either.
    """
    before = opening.string[: opening.start()]
    if opening["currency"]:
        return "-"
    starts_a_list_item = not before.rpartition("\n")[2].strip() and closing["ends_line"] is None
    if starts_a_list_item or number["divisor"] or not _STATES_A_VALUE.search(before):
        return ""
    return "-" if number["currency"] or closing["unit"] or _LOOKS_LIKE_MONEY.search(number["digits"]) else None
