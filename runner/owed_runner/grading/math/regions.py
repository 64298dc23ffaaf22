r"""Reads an interval, a union or a solved inequality as a set of real numbers, so that `2 < t \le 6` is `(2,6]`.

An inequality that is still to be solved, such as `x^2 < 4`, is no region: it may only repeat the question.
"""

import re
from typing import NamedTuple

import sympy  # type: ignore[import-untyped]

from owed_runner.grading.math.quantity import Quantity
from owed_runner.grading.math.structure import REALS, Answer, Group, Relation
from owed_runner.grading.math.values import Value, are_equal, value_of

_OPERATORS = {r"\cup": sympy.Union, r"\cap": sympy.Intersection, r"\setminus": sympy.Complement}
_LINE = sympy.Interval(-sympy.oo, sympy.oo)


class _NoRegionError(ValueError):
    """The answer is something else."""


class _Piece(NamedTuple):
    start: Value
    end: Value
    is_open: tuple[bool, bool]


def are_same_region(first: Answer, second: Answer) -> bool:
    """Whether both are the same set. They must not name two variables, or two units, between them."""
    reader = _Reader()
    try:
        ours, theirs = _pieces(reader.region(first)), _pieces(reader.region(second))
    except (ValueError, TypeError):  # SymPy raises these too, for ends that it can't put in order.
        return False
    if len(reader.variables) > 1 or len(reader.units) > 1 or not 0 < len(ours) == len(theirs):
        return False
    return all(
        any(a.is_open == b.is_open and are_equal(a.start, b.start) and are_equal(a.end, b.end) for b in theirs)
        for a in ours
    )


def _pieces(region: Value) -> list[_Piece]:
    if isinstance(region, sympy.Union):
        return [piece for part in region.args for piece in _pieces(part)]
    if isinstance(region, sympy.Interval):
        return [_Piece(region.start, region.end, (bool(region.left_open), bool(region.right_open)))]
    if isinstance(region, sympy.FiniteSet):
        return [_Piece(point, point, (False, False)) for point in region.args]
    raise _NoRegionError


def _variable(side: Answer) -> str | None:
    is_name = isinstance(side, Quantity) and re.fullmatch(r"(?:[a-df-zA-Z]|\\[a-z]+)(?:_\S+|\([a-z]\))?", side.written)
    return side.written if isinstance(side, Quantity) and is_name and side.written not in (r"\pi", r"\infty") else None


class _Reader:
    """Builds SymPy's sets, and notes the variables and units that it meets."""

    def __init__(self) -> None:
        self.variables: set[str] = set()
        self.units: set[str] = set()

    def region(self, answer: Answer) -> Value:
        match answer:
            case Group("()" | "(]" | "[)" | "[]" as brackets, (start, end)):
                return self._interval(self._end(start), self._end(end), brackets[0] == "(", brackets[1] == ")")
            case Group(kind, items) if kind in _OPERATORS:
                return _OPERATORS[kind](*map(self.region, items))
            case Group("such that", (name, condition)):
                if _variable(name) or (isinstance(name, Relation) and name.sides[1:] == (REALS,)):
                    inner = _Reader()  # Its variable is bound, so its name doesn't count.
                    region = inner.region(condition)
                    if len(inner.variables) == 1:
                        return region
            case Group("list", items, joined_by):
                return self._joined(items, joined_by)
            case Relation(sides, signs):
                return self._solved(sides, signs)
            case Quantity():
                return sympy.FiniteSet(self._end(answer))
        raise _NoRegionError

    def _joined(self, items: tuple[Answer, ...], joined_by: str) -> Value:
        """The union of the items' sets. Inequalities are intersected, unless `or` joins them or that leaves nothing."""
        if sum(isinstance(item, Group) for item in items) > 1 and joined_by != "or":
            raise _NoRegionError  # Such as the points (1,2), (3,4).
        parts = [self.region(item) for item in items]
        common = sympy.Intersection(*parts)
        are_conditions = all(isinstance(item, Relation) for item in items)
        return common if are_conditions and "or" not in joined_by and not common.is_empty else sympy.Union(*parts)

    def _solved(self, sides: tuple[Answer, ...], signs: tuple[str, ...]) -> Value:
        names = [_variable(side) for side in sides]
        position = 1 if len(sides) == 3 or not names[0] else 0
        if not (name := names[position]) or len(sides) > 3:
            raise _NoRegionError
        self.variables.add(name)
        if signs == (r"\in",) or (signs == ("=",) and not position):
            return self.region(sides[1])
        if signs == ("≠",):
            return _LINE - self.region(sides[1 - position])
        if not set(signs) <= {"<", "≤"}:
            raise _NoRegionError
        start = self._end(sides[0]) if position else -sympy.oo
        end = self._end(sides[-1]) if position < len(signs) else sympy.oo
        if any(str(symbol) == name.lstrip("\\") for symbol in start.free_symbols | end.free_symbols):
            raise _NoRegionError
        return self._interval(start, end, signs[0] == "<", signs[-1] == "<")

    def _interval(self, start: Value, end: Value, left_open: bool, right_open: bool) -> Value:
        if (interval := sympy.Interval(start, end, left_open, right_open)).is_empty:
            raise _NoRegionError
        return interval

    def _end(self, answer: Answer) -> Value:
        if not isinstance(answer, Quantity) or (value := value_of(answer.value)) is None:
            raise _NoRegionError
        self.units |= {answer.unit} - {""}
        return value
