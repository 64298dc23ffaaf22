"""Whether two formulas are equivalent, by math-verify. It can take for ever, so this runs in a process of its own."""

import logging
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify  # type: ignore[import-untyped]

_TEXT = re.compile(r"\\(?:text|textbf|textit|textrm|mathrm|mathbf|mbox)\s*\{([^{}]*)\}")
_WORDS = re.compile(r"[A-Za-z]{4,}(?: [A-Za-z]+)*|(?i:yes|no|odd)")
_PROSE = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{2,}(?::|,? +[A-Za-z]{2,})|\$.*\$")
_SIGNS = str.maketrans({"\u2212": "-", "×": r"\times ", "·": r"\cdot ", "÷": "/", "π": r"\pi ", "∞": r"\infty "})
_ROOT = re.compile(r"√\s*(?:\(([^()]*)\)|\{([^{}]*)\}|(\d+|\w))")
_RAISED = re.compile("[⁰¹²³⁴-⁹⁻]+")
_LOWERED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_ROUNDING = 1e-4

logging.getLogger("math_verify").setLevel(logging.ERROR)


def matches_any(question: tuple[str, Sequence[str], bool]) -> bool:
    answer, targets, is_reply = question
    # The library's own time limits are off, since it would count a hang as a wrong answer.
    got = parse(answer, parsing_timeout=None) if is_reply and _PROSE.search(answer) else _parsed(answer)
    return any(_matches(answer, got, target) for target in targets)


def _matches(answer: str, got: list[Any], target: str) -> bool:
    said, meant = (_TEXT.sub(r"\1", text).strip().removesuffix(".") for text in (answer, target))
    if _WORDS.fullmatch(meant) and _WORDS.fullmatch(said):  # As a product of letters, "east" would equal "seat".
        return said.casefold() == meant.casefold()
    wanted = _parsed(target)
    if not verify(wanted, got, timeout_seconds=None):
        return False
    return "%" in answer + target or "percent" in answer + target or not _differ(wanted[0], got[0])


@lru_cache(maxsize=4096)
def _parsed(formula: str) -> list[Any]:
    latex = _ROOT.sub(r"\\sqrt{\1\2\3}", " ".join(formula.split()).translate(_SIGNS)).replace("°", r"^\circ")
    latex = _RAISED.sub(lambda power: f"^{{{power[0].translate(_LOWERED)}}}", latex).removesuffix(".")
    # Boxed, or the library would settle for any part of it that it can read.
    found: list[Any] = parse(
        f"\\boxed{{{latex}}}",
        [LatexExtractionConfig(boxed_match_priority=0)],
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
