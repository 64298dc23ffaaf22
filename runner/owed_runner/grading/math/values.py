"""Compares the values of two expressions, with SymPy.

Their difference is worked out to 100 digits and again to 200. A real difference is the same both times, however small
it is, and a rounding error is not. With variables, that is done at fixed pseudo-random points.
"""

import random
import re
from fractions import Fraction
from functools import lru_cache
from typing import Any, TypeAlias

import sympy  # type: ignore[import-untyped]
from sympy.core.function import AppliedUndef  # type: ignore[import-untyped]

from owed_runner.grading.math.expression import Expression, UnreadableError, parse
from owed_runner.grading.math.structure import untagged

Value: TypeAlias = Any
"""An expression of SymPy's, which has no types."""

_CONSTANTS = {"pi": sympy.pi, "e": sympy.E, "i": sympy.I, "infty": sympy.oo}
_OPERATIONS = {"+": sympy.Add, "*": sympy.Mul, "^": sympy.Pow, "abs": sympy.Abs, "ceil": sympy.ceiling}
_OPERATIONS |= {"min": sympy.Min, "max": sympy.Max, "Gamma": sympy.gamma, "gcd": sympy.igcd, "lcm": sympy.ilcm}
_PIECEWISE = (sympy.floor, sympy.ceiling, sympy.Abs, sympy.Min, sympy.Max)
_CALCULUS = re.compile(r"\\(?:sum|prod|int|lim|det|bmod)(?![a-z])|\\begin\{vmatrix")
_DIGITS = (100, 200)


@lru_cache(maxsize=4096)
def value_of(formula: str) -> Value | None:
    """None if the formula can't be read, or has no value, as 1/0."""
    try:
        value = _calculus(formula) if _CALCULUS.search(formula) else _evaluate(parse(formula))
    except (ValueError, TypeError, ZeroDivisionError, RecursionError):
        return None
    return value if isinstance(value, sympy.Expr) and not value.has(sympy.nan, sympy.zoo) else None


def are_equal(first: Value, second: Value) -> bool:
    if first == second:
        return True
    if first.has(sympy.oo, -sympy.oo) or second.has(sympy.oo, -sympy.oo):
        return False
    difference = first - second
    if difference.is_Rational:
        return bool(difference == 0)
    # Each call of an unknown function, such as f(x), is one more variable.
    calls = {call: sympy.Symbol(str(sympy.expand(call)), real=True) for call in difference.atoms(AppliedUndef)}
    difference = difference.xreplace(calls)
    found = [zero for point in _points(difference) if (zero := _is_zero(difference, point)) is not None]
    return bool(found) and all(found)


def are_close(first: Value, second: Value, tolerance: Value) -> bool:
    """Whether both are numbers, and at most `tolerance` apart."""
    distance = abs((first - second).evalf(_DIGITS[0]))
    return bool(distance.is_comparable and distance.is_finite and distance <= tolerance)


def constant_ratio(first: Value, second: Value) -> Value | None:
    """Return the number, other than 0, by which `second` must be multiplied to give `first`."""
    names = sorted(first.free_symbols | second.free_symbols, key=str)
    point = {name: sympy.Rational(17 + 6 * position**2, 7 + 4 * position) for position, name in enumerate(names)}
    ratio = (first / second).xreplace(point)
    is_usable = names and ratio.is_number and ratio.is_finite and not are_equal(ratio, sympy.S.Zero)
    return ratio if is_usable and are_equal(first, ratio * second) else None


def _evaluate(expression: Expression) -> Value:
    if isinstance(expression, Fraction):
        return sympy.Rational(expression.numerator, expression.denominator)
    if isinstance(expression, str):
        return _CONSTANTS.get(expression) or sympy.Symbol(expression, real=True)
    name, operands = expression.name, [_evaluate(operand) for operand in expression.operands]
    if name == "root":
        radicand, index = operands
        return -sympy.root(-radicand, index) if index.is_odd and radicand.is_negative else sympy.root(radicand, index)
    if name.rstrip("'") == "f":
        return sympy.Function(name)(*operands)
    return sympy.S((_OPERATIONS.get(name) or getattr(sympy, name.replace("arc", "a")))(*operands))


def _calculus(formula: str) -> Value:
    """Read a sum, an integral, a limit or a determinant with latex2sympy, which is too slow and lax for the rest."""
    from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy  # type: ignore[import-untyped]

    try:
        config = ConversionConfig(lowercase_symbols=False)
        return latex2sympy(untagged(formula), is_real=True, conversion_config=config).doit()
    except Exception as error:  # It raises nothing more specific.
        raise UnreadableError(formula) from error


def _points(expression: Value) -> list[dict[Value, float]]:
    """Return values for the variables, small and large and of either sign, at which roots and logarithms are real."""
    names = sorted(expression.free_symbols, key=str)
    if not names:
        return [{}]
    draw = random.Random(0)
    sizes = (1, 3, 10, 30) * (1 + len(names) // 2)
    points = [{name: draw.uniform(0, size) for name in names} for size in sizes]
    points += [{name: draw.uniform(-size, size if names[1:] else 0) for name in names} for size in sizes]
    if expression.has(*_PIECEWISE):  # These may differ only at whole numbers, or far from 0.
        points += [{name: draw.randint(-size, size) for name in names} for size in (4, 12, 5000) * 10]
    radicands = [power.base for power in expression.atoms(sympy.Pow) if power.exp.is_Rational and power.exp.q > 1]
    radicands += [logarithm.args[0] for logarithm in expression.atoms(sympy.log)]
    radicands = [radicand for radicand in radicands if radicand.free_symbols]
    real = [point for point in points if not any(_at(each, point, 15).is_negative for each in radicands)]
    return real or points[: len(sizes)]


def _at(expression: Value, point: dict[Value, float], digits: int) -> Value:
    exact = {name: sympy.Integer(x) if isinstance(x, int) else sympy.Float(x, digits) for name, x in point.items()}
    return expression.xreplace(exact).evalf(digits, maxn=2 * digits)


def _is_zero(expression: Value, point: dict[Value, float]) -> bool | None:
    """None if it has no value at that point."""
    try:
        rough, fine = (_at(expression, point, digits) for digits in _DIGITS)
        size, change = abs(fine), abs(rough - fine)
        return bool(change >= size / 1000) if size.is_Number and size.is_finite and change.is_finite else None
    except (ValueError, TypeError, ZeroDivisionError):
        return None
