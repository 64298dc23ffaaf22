"""Whether two formulas are equivalent, by math-verify. It can take for ever, so this runs in a process of its own."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from string import ascii_lowercase
from typing import Any

from math_verify import ExprExtractionConfig, LatexExtractionConfig, parse, verify  # type: ignore[import-untyped]

from owed_runner.grading.units import bases, split_unit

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

logging.getLogger("math_verify").setLevel(logging.ERROR)


def matches_any(question: tuple[str, Sequence[str], bool]) -> bool:
    answer, targets, is_reply = question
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
    if bases(answer) not in ([], bases(target)):
        return False
    (said, unit), (meant, wanted_unit) = (split_unit(" ".join(text.split()).rstrip(".")) for text in (answer, target))
    if unit and wanted_unit and unit != wanted_unit:
        return False
    if (time := _CLOCK.fullmatch(said)) and (wanted_time := _CLOCK.fullmatch(meant)) and (unit or time[2] < "10"):
        return time.groups() == wanted_time.groups()  # As ratios, 2:02 would equal 4:04.
    got, wanted = _parsed(said), _parsed(meant)
    if not verify(wanted, got, timeout_seconds=None):
        return False
    return "%" in answer + target or "percent" in answer + target or not _differ(wanted[0], got[0])


def _is_a_word(letters: str) -> bool:
    """And not a product, such as xy or bca."""
    letters = letters.lower()
    may_be = len(letters) > 2 and re.search("[aeiou]", letters) and "".join(sorted(letters)) not in ascii_lowercase
    return letters in _SHORT_WORDS or len(letters) > 3 or bool(may_be)


@lru_cache(maxsize=4096)
def _parsed(formula: str) -> list[Any]:
    latex = _ROOT.sub(r"\\sqrt{\1\2\3}", " ".join(formula.split()).translate(_SIGNS)).replace("°", r"^\circ")
    latex = _RAISED.sub(lambda power: f"^{{{power[0].translate(_LOWERED)}}}", latex).removesuffix(".")
    # Boxed, or the library would settle for any part of it that it can read.
    found: list[Any] = parse(
        f"\\boxed{{{latex}}}",
        _IN_A_BOX,
        extraction_mode="first_match",
        parsing_timeout=None,
    )
    return found


def _differ(wanted: Any, got: Any) -> bool:
    """The library rounds to six places, which makes all small numbers equal."""
    if not (getattr(wanted, "is_number", False) and getattr(got, "is_number", False)):
        return False
    first, second = wanted.doit().evalf(30), got.doit().evalf(30)
    if not (first.is_finite and second.is_finite and first.is_comparable and second.is_comparable):
        return False
    return bool(abs(first - second) > _ROUNDING * max(abs(first), abs(second)))


matches_any(("x+1", ["1+x"], False))  # The parser's first use is slow, and belongs to no answer's time.
