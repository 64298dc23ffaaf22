"""Decides whether two formulas are equivalent, with math-verify.

The library can take forever, so this module runs in a process that can be killed. The code around the library's calls
handles what it would get wrong: words, clock times, units, number bases and very small numbers.
"""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from string import ascii_lowercase
from typing import Any

from math_verify import ExprExtractionConfig, LatexExtractionConfig, parse, verify  # type: ignore[import-untyped]

from owed_runner.grading.math.grammar import check_readable, use_newest_grammar

_TEXT = re.compile(r"\\(?:text|textbf|textit|textrm|mathrm|mathbf|mbox)\s*\{([^{}]*)\}")
_WORDS = re.compile(r"[A-Za-z]{2,}(?: [A-Za-z]+)*")
_SHORT_WORDS = {"no", "on", "yes", "odd", "up", "in", "of", "or", "to", "is", "it"}
_CLOCK = re.compile(r"0?(\d{1,2}):(\d\d)")
_PROSE = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{2,}(?::|,? +[A-Za-z]{2,})|\$.*\$")
_SIGNS = str.maketrans({"\u2212": "-", "×": r"\times ", "·": r"\cdot ", "÷": "/", "π": r"\pi ", "∞": r"\infty "})
_ROOT = re.compile(r"√\s*(?:\(([^()]*)\)|\{([^{}]*)\}|(\d+|\w))")
_RAISED = re.compile("[⁰¹²³⁴-⁹⁻]+")
_LOWERED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_ROUNDING = 1e-4
# The library's idea of a unit takes in variables, as in 5t, and any text, as in "5 million".
_KEEPING_UNITS = replace(LatexExtractionConfig().normalization_config, units=False)
_IN_A_BOX = [LatexExtractionConfig(boxed_match_priority=0, normalization_config=_KEEPING_UNITS)]
_IN_PROSE = [LatexExtractionConfig(normalization_config=_KEEPING_UNITS), ExprExtractionConfig()]

# What can follow a value without being part of it: its unit, or the base that it is written in.
_UNIT_SPELLINGS = (
    "mm millimeter millimetre|cm centimeter centimetre|m meter metre|km kilometer kilometre|in inch inche|ft foot feet"
    "|yd yard|mi mile|mg milligram|g gram|kg kilogram|lb pound|oz ounce|ml milliliter millilitre|l liter litre"
    "|s sec second|min minute|h hr hour|day|week|month|yr year|deg degree|rad radian|dollar usd|cent|euro|unit|mph"
    "|sq square|cu cubic|am|pm"
)
_UNITS = {name: names.split()[0] for names in _UNIT_SPELLINGS.split("|") for name in names.split()}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_CHANGES_THE_VALUE = re.compile(
    r"\b(?:or|not|more|less|fewer|least|most|than|plus|minus|half|halves|(?:thir|four|fif|six|ten|hundred)[dt]?hs?"
    r"|thirds?|\w+illions?|squared|cubed|factorial|percent|pi)\b|^[ei]$"
)
_POWER = r"(?:\^\{?-?\d\}?)?"
_IN_TEXT = re.compile(rf"\\(?:text|textrm|mathrm|mbox) ?\{{([A-Za-z ./~-]*){_POWER}\}}{_POWER}$")
_BARE = re.compile(rf"(?:(?<=[\d}}]) ?|(?<= ))(?<![\\A-Za-z])([A-Za-z][A-Za-z.]*(?: [A-Za-z]+){{0,3}}){_POWER}$")
_GAP = re.compile(r"(?:\\[ ,;:!]|[ ~/]){1,9}$")
_ALL_IN_TEXT = re.compile(r"^\\text\{ ?(-?[\d.,/]+) ([A-Za-z ./]+)\}$")
_ONE_LETTER = re.compile(r"^(-?[\d.,/]+) ([mgshL](?:/[sh])?)(?=(?:\^\d)?$)")
_ORDINAL = re.compile(r"(?<=\d)\^\{?\\(?:text|mathrm)\{(?:st|nd|rd|th)\}\}?")
_PERCENT = re.compile(r" ?(?:\\text\{ ?percent\}|percent)$")
_CONSECUTIVE_LETTERS = "|".join(
    ascii_lowercase[start : start + length] for length in (2, 3) for start in range(27 - length)
)
_RUNS_OF_LETTERS = re.compile(f"(?:{_CONSECUTIVE_LETTERS})+")
_BASE = re.compile(r"(?<=\d)[)}]?_\{?(?:\\text\{)? ?(\w+)")

logging.getLogger("math_verify").setLevel(logging.ERROR)
use_newest_grammar()


def matches_any(comparison: tuple[str, Sequence[str], bool]) -> bool:
    """Whether the answer equals any target. The argument is what `_comparison` in grader.py returns."""
    answer, targets, is_reply = comparison
    # The library's own time limits are off, since it would count a hang as a wrong answer.
    if is_reply and _PROSE.search(answer):
        found = parse(answer, _IN_PROSE, parsing_timeout=None)
        if not found:
            return False
        answer = str(found[-1])
    return any(_matches(answer, target) for target in targets)


def _matches(answer: str, target: str) -> bool:
    said, meant = (_TEXT.sub(r"\1", text).strip().removesuffix(".") for text in (answer, target))
    if _WORDS.fullmatch(meant) and _WORDS.fullmatch(said) and (_is_a_word(said) or _is_a_word(meant)):
        return said.casefold() == meant.casefold()  # As a product of letters, "east" would equal "seat".
    if _bases(answer) not in ([], _bases(target)):
        return False
    (said, unit), (meant, wanted_unit) = (_split_unit(" ".join(text.split()).rstrip(".")) for text in (answer, target))
    if unit and wanted_unit and unit != wanted_unit:
        return False
    if (time := _CLOCK.fullmatch(said)) and (wanted_time := _CLOCK.fullmatch(meant)) and (unit or time[2] < "10"):
        return time.groups() == wanted_time.groups()  # As ratios, 2:02 would equal 4:04.
    got, wanted = _parsed(said), _parsed(meant)
    if not verify(wanted, got, timeout_seconds=None):
        return False
    return "%" in answer + target or "percent" in answer + target or not _values_differ(wanted[0], got[0])


def _is_a_word(letters: str) -> bool:
    """Whether the letters are a word, and not a product of variables such as xy or bca."""
    letters = letters.lower()
    may_be = len(letters) > 2 and re.search("[aeiou]", letters) and "".join(sorted(letters)) not in ascii_lowercase
    return letters in _SHORT_WORDS or len(letters) > 3 or bool(may_be)


@lru_cache(maxsize=4096)
def _parsed(formula: str) -> list[Any]:
    latex = _ROOT.sub(r"\\sqrt{\1\2\3}", " ".join(formula.split()).translate(_SIGNS)).replace("°", r"^\circ")
    latex = _RAISED.sub(lambda power: f"^{{{power[0].translate(_LOWERED)}}}", latex).removesuffix(".")
    check_readable(latex)
    # Boxed, or the library would settle for any part of it that it can read.
    found: list[Any] = parse(
        f"\\boxed{{{latex}}}",
        _IN_A_BOX,
        extraction_mode="first_match",
        parsing_timeout=None,
    )
    return found


def _values_differ(wanted: Any, got: Any) -> bool:
    """Compare two numbers more closely than the library does. It rounds to six places, so all small ones are equal."""
    if not (getattr(wanted, "is_number", False) and getattr(got, "is_number", False)):
        return False
    first, second = wanted.doit().evalf(30), got.doit().evalf(30)
    if not (first.is_finite and second.is_finite and first.is_comparable and second.is_comparable):
        return False
    return bool(abs(first - second) > _ROUNDING * max(abs(first), abs(second)))


def _split_unit(formula: str) -> tuple[str, set[str]]:
    """Return the value, and the words of its unit. A lone letter is a variable, unless it is set as text or apart."""
    words: list[str] = []
    formula = _ORDINAL.sub("", _ALL_IN_TEXT.sub(r"\1\\text{\2}", formula))
    formula = _PERCENT.sub(r"\\%", _ONE_LETTER.sub(r"\1\\text{\2}", formula))
    while found := _IN_TEXT.search(formula) or _bare_words(formula):
        value, text = _GAP.sub("", formula[: found.start()]), found[1].lower().replace(".", "").strip()
        named = [word if word in _UNITS else word.removesuffix("s") for word in re.findall("[a-z]+", text)]
        is_unit = found.re is _IN_TEXT or any(len(word) > 1 and word in _UNITS | _SCALES for word in named)
        is_noun = found[0].startswith(" ") and len(text.partition(" ")[0]) > 3
        if not (is_unit or is_noun) or not re.search(r"\d|\\pi", value) or value.endswith(("_", "^", "=", ",")):
            break
        if _CHANGES_THE_VALUE.search(" ".join(word for word in text.split() if word not in _SCALES)):
            break
        repeated = found[0] if found.re is _IN_TEXT else ""  # As in a list of lengths.
        formula, words = value.replace(f"{repeated},", ","), named + words
    for word in words:
        formula = f"({formula})\\times {_SCALES[word]}" if word in _SCALES else formula
    return formula, {_UNITS[word] for word in words if word in _UNITS} - {"sq", "cu", "unit"}


def _bare_words(formula: str) -> re.Match[str] | None:
    """Match the plain words at the end, without any variables before them: the cm of "2 abcd cm"."""
    found = _BARE.search(formula)
    while found and _is_a_product(first := found[1].partition(" ")[0]):
        found = _BARE.search(formula, found.start(1) + len(first))
    return found


def _is_a_product(letters: str) -> bool:
    """Whether the letters are variables, which unlike most words are neighbours in the alphabet: abcd, dcba, abxy."""
    letters = letters.lower()
    if len(letters) <= 3:
        return set(letters) <= set("xyz")
    ordered = "".join(sorted(letters))
    if ordered in ascii_lowercase:
        return letters not in ("rust", "ruts")
    return letters == ordered and _RUNS_OF_LETTERS.fullmatch(letters) is not None


def _bases(formula: str) -> list[str]:
    """Return the number bases that are written as subscripts, such as the 2 of 101_2."""
    return _BASE.findall(formula)


# The parser's first use is slow. Doing it on import keeps that out of any answer's time limit.
matches_any(("x+1", ["1+x"], False))
