"""The `json` grader, which compares JSON values by bringing both to one canonical text."""

import ast
import json
import warnings
from decimal import Decimal

from owed_loaders.rows import Json
from owed_runner.grading.fences import blocks
from owed_runner.grading.graders.base import FAILED, PASSED, Comparison, GraderContext, NoOptions
from owed_runner.plugins.api import Grade


class SameJson(Comparison):
    """Passes an answer that is the target's JSON value. The order of keys is ignored, and 1.0 is 1, but true is not."""

    def __init__(self, context: GraderContext) -> None:
        context.options(NoOptions)
        context.require_target()

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "json", "version": 1}

    def target_warning(self, target: str) -> str | None:
        return "not JSON" if _canonical_target(target) is None else None

    def compare(self, answer: str, target: str) -> Grade:
        got, wanted = _canonical_answer(answer), _canonical_target(target)
        if got is None or wanted is None:
            return Grade(0.0, reason=f"the {'target' if wanted is None else 'answer'} is not JSON")
        return PASSED if got == wanted else FAILED

    def canonical(self, answer: str) -> str:
        return _canonical_answer(answer) or ""


def _canonical_answer(text: str) -> str | None:
    """Read the whole text as JSON, or else its last fenced block of JSON."""
    if whole := canonical_json(text):
        return whole
    found = list(blocks(text))
    found = [block for block in found if block.language == "json"] or found
    return canonical_json(found[-1].text) if found else None


def _canonical_target(text: str) -> str | None:
    """Read the text as JSON, or else as a Python literal, which is how a template prints a dict or a list."""
    if whole := canonical_json(text):
        return whole
    try:
        with warnings.catch_warnings(action="ignore"):
            return canonical_json(json.dumps(ast.literal_eval(text.strip())))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def canonical_json(text: str) -> str | None:
    """A text that is equal for equal JSON values, or None if this is not JSON."""
    try:
        return json.dumps(_DECODER.decode(text.strip().removeprefix("\ufeff")), sort_keys=True)
    except (ValueError, ArithmeticError, RecursionError):
        return None


def _number(written: str) -> dict[str, list[object]]:
    """Represent a number exactly. It can't equal a real object, since `_object` prefixes the keys of those."""
    number = Decimal(written)
    sign, digits, exponent = number.as_tuple()
    if not isinstance(exponent, int):
        raise ValueError("JSON has no NaN or Infinity")
    significant = "".join(map(str, digits)).rstrip("0")
    return {"number": [sign, significant, exponent + len(digits) - len(significant)] if number else []}


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members: dict[str, object] = {}
    for key, value in pairs:
        if members.setdefault(f".{key}", value) != value:
            raise ValueError("a key has two values")
    return members


_DECODER = json.JSONDecoder(parse_float=_number, parse_int=_number, parse_constant=_number, object_pairs_hook=_object)
