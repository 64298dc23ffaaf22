r"""Splits a value from the unit or the noun that follows it, and tells words from products of variables.

Only the spelling is looked at. What a unit means is left to units.py, which is slow to load.
"""

import re
from dataclasses import dataclass
from string import ascii_lowercase

from owed_runner.grading.patterns import lazy_pattern

SHORT_WORDS = {"no", "on", "up", "in", "of", "to", "is", "it", "at", "so", "we", "by", "be", "as", "if", "an", "he"}
SHORT_WORDS |= {"odd", "the", "are", "all", "and", "any", "one", "two", "she", "you", "its", "per", "why", "who"}
CHANGES_THE_VALUE = lazy_pattern(
    r"(?i)\b(?:not|no|never|except|least|most|than|plus|minus|negative|above|below|over|under|between|twice|root"
    r"|half|halves|quarters?(?= of)|thirds?|(?:four|fif|six|seven|eigh|nin|ten|hundred|thousand)ths?|factorial|mod\w*o"
    r"|mod|power(?= of|$)|wrong|incorrect|divided|multiplied|raised|choose|mil"
    r"|\w+illi?[oó]n\w*|milliard\w*|hundreds|thousands|dozens|tens)\b|以上|以下|不|半|分之"
)

_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6, "crore": 10**7}
_SCALES |= {"billion": 10**9, "trillion": 10**12, "百": 100, "千": 10**3, "万": 10**4, "百万": 10**6, "千万": 10**7}
_SCALES |= {"亿": 10**8, "万亿": 10**12}
_CHINESE_SCALE = lazy_pattern(r"(?<=\\text\{)([百千]?万亿?|亿|[百千](?![米克瓦焦帕卡分]))(?!\})")
_CURRENCY = lazy_pattern(
    r"^(-?) ?(?:(?:US|\\text\{US\}) ?)?(?:\\?([$£¥\u20a0-\u20bf])|\\text\{(USD|EUR|GBP|INR|Rs)\}\.?) ?"
)
# A word, a sign that is a unit, or a power or an operator between two of them.
_PIECE = lazy_pattern(
    r" ?(?:(?:\\mu ?)?(?:\\text\{(?P<text>[^{}]+)\}|(?<![A-Za-z])(?P<bare>[A-Za-z]+))|\\Omega|\\AA"
    r"|\\?[°%$¢£¥\u20a0-\u20bf]|\^(?:\{ ?-?\d ?\}|-?\d)|[*/().'-])"
)
_START = lazy_pattern(
    r"(?<=[\d})\]!A-Za-z])(?= ?(?:\(?\\text|\\mu|\\Omega|\\AA|\\?[°%$¢£¥\u20a0-\u20bf])| [A-Za-z])|(?<=[\d}])\b|(?<=\d)"
)
_FRACTION_OF_UNITS = lazy_pattern(
    r"\\frac\{((?:\\text\{\w+\}|[ *]|\^\d)+)\}\{((?:\\text\{\w+\}|[ *]|\^\d|\^\{\d\})+)\}$"
)
_PREFIXED_OHM = lazy_pattern(r"(?:\\text\{([kMGm])\}|(?<= )([kM])) ?\\Omega")
_NUMBER = lazy_pattern(r"[-+]?(?:[\d./]+(?:e[-+]?\d+)?|\(\d+/\d+\))(?: ?\* ?10\^\{?-?\d+\}?)?")
_ONE_LETTER_UNITS = "mgshlLNJWVKACFTHMBStd"
_BARE_LETTER_UNITS = "mgshLNJWVK"
_UNLIKE_VARIABLES = lazy_pattern(r"[ck]m|mm|kg|m[lL]|ft|yd|lbs?|oz|[mk]ph|hrs?|min|sec|deg|rad|[kMG]?Hz|[kMG]B|kJ|kW")
_SYMBOL = lazy_pattern(
    r"[kMGTmn]?(?:[mgsLJWVANB]|Pa|eV|mol|cal|Wh)|in|mi|sq|cu|yrs?|atm|psi|rpm|dB|USD|EUR|GBP|ohm|K[GgMm]"
)
_CONSECUTIVE = "|".join(ascii_lowercase[start : start + size] for size in (2, 3) for start in range(27 - size))
_RUNS_OF_LETTERS = lazy_pattern(f"(?:{_CONSECUTIVE})+")
_LONGEST_UNIT = 160


@dataclass(frozen=True)
class Quantity:
    """An expression, with its unit if it has one."""

    value: str
    unit: str = ""
    """Plain text, such as `km/h`, `°C` or `red apples`."""
    written: str = ""
    """The two together as they were written, since the m of `5 m` may be a variable after all."""


def quantity(formula: str) -> Quantity:
    currency = _CURRENCY.match(formula)
    text = currency[1] + formula[currency.end() :] if currency else formula
    text = _CHINESE_SCALE.sub(r"\1}\\text{", _FRACTION_OF_UNITS.sub(r"\1/(\2)", text))
    text = _PREFIXED_OHM.sub(r"\\text{\1\2Ω}", text)
    text = text.replace(r"\text{a} \text", r"\text{per} \text")
    starts = (found.start() for found in _START.finditer(text, max(0, len(text) - _LONGEST_UNIT)))
    start = next((start for start in starts if _is_unit(text[:start], text[start:])), len(text))
    value, words = text[:start].strip(), _plain(text[start:]).split()
    while words and words[0].lower() in _SCALES:
        value = f"({value})*{_SCALES[words.pop(0).lower()]}"
    if words[:1] in (["squared"], ["cubed"]) or CHANGES_THE_VALUE.search(" ".join(words)):
        return Quantity(formula, "", formula)
    return Quantity(value, " ".join([currency[2] or currency[3], *words] if currency else words), formula)


def is_word(letters: str) -> bool:
    """Whether bare letters are a word. Variables lack vowels, mix cases, or are neighbours in the alphabet, as abxy."""
    lower = letters.lower()
    ordered = "".join(sorted(lower))
    if lower in SHORT_WORDS or lower in ("rust", "ruts", "tbsp", "true", "false", "yes"):
        return True
    if len(lower) < 3 or letters[1:] != lower[1:] or ordered in ascii_lowercase:
        return False
    if len(lower) == 3:
        return re.fullmatch("[^aeiouxyz][aeiou][^z]", lower) is not None
    return bool(re.search("[aeiouy]", lower)) and not (lower == ordered and _RUNS_OF_LETTERS.fullmatch(lower))


def _is_unit(value: str, rest: str) -> bool:
    """Whether `rest` is a unit, and `value` is whole without it."""
    pieces = list(_PIECE.finditer(rest))
    if not rest or sum(len(piece[0]) for piece in pieces) != len(rest) or rest.lstrip()[0] in "^*/).'-":
        return False
    if not re.search(r"\d|\\pi", value) or rest.count("(") != rest.count(")") or re.search(r"\\(?!pi)[a-z]+$", value):
        return False
    if "°" in rest and re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", value):
        return False
    words = [piece for piece in pieces if piece["text"] or piece["bare"]]
    if any(_is_variable(word["text"] or word["bare"], bool(word["text"])) for word in words):
        return False
    first = pieces[0]
    if not (letters := first["bare"]) or _UNLIKE_VARIABLES.fullmatch(letters):
        return True
    if r"\mu" in first[0] or len(letters) == 1 or _SYMBOL.fullmatch(letters):
        # Such letters are a unit only if they stand apart from a plain number, and no variable is beside them.
        is_product = len(words) > 1 and not re.search(r"/|N ?\*", rest) and len(words[1]["bare"] or "word") == 1
        is_symbol = len(letters) > 1 or letters in _BARE_LETTER_UNITS or r"\mu" in first[0]
        is_apart = rest.startswith((" ", "m/s"))
        return is_apart and is_symbol and not is_product and _NUMBER.fullmatch(value) is not None
    return rest.startswith(" ") or len(letters) > 4


def _is_variable(letters: str, is_text: bool) -> bool:
    if len(letters) == 1 and letters.isascii():
        return letters not in _ONE_LETTER_UNITS
    if is_text:
        return set(letters) <= set("xyz")
    return not (is_word(letters) or _SYMBOL.fullmatch(letters) or _UNLIKE_VARIABLES.fullmatch(letters))


def _plain(unit: str) -> str:
    unit = re.sub(r"\\mu ?(?:\\text\{)?", " µ", unit).replace(r"\Omega", "Ω").replace(r"\AA", "Å")
    unit = re.sub(r"[{}\\.']", "", unit.replace(r"\text{", " "))
    return re.sub(r" ?([*/^]) ?|(°) (?=[CFK]\b)", r"\1\2", " ".join(unit.split()))
