r"""Multiplies an expression out, exactly, so that `\frac{1}{\sqrt{2}}` and `\frac{\sqrt{2}}{2}` get the same text.

Two expressions with one normal form are equal. Equal ones may still have two, since no identity of logarithms or
angles is known here. It uses no library and does a bounded amount of work, because it runs for every answer.
"""

import math
from collections import Counter
from fractions import Fraction
from typing import TypeAlias

from owed_runner.grading.math.expression import Expression, Operation, UnreadableError, parse

_Monomial: TypeAlias = frozenset[tuple[int | str, Fraction]]
"""Bases with their exponents. An integer base has an exponent between 0 and 1, and a named base has a whole one."""
_Polynomial: TypeAlias = dict[_Monomial, Fraction]

_ONE: _Monomial = frozenset()
_HALF = Fraction(1, 2)
_MOST_STEPS = 600
_MOST_BITS = 4000
_LONGEST = 2000
_LARGEST_FACTOR = 300


class _TooHardError(Exception):
    """The expression is too large, or has no value."""


def normal_form(formula: str) -> str:
    """Return the normal form, such as `3/4` for 0.75. A formula that has none gives its own text behind a `?`."""
    try:
        if len(formula) <= _LONGEST and (r"\infty" not in formula or formula.lstrip("+- ") == r"\infty"):
            return _text(_Expansion().of(parse(formula)))
    except (UnreadableError, _TooHardError, RecursionError):
        pass
    return f"?{formula}"


def _text(polynomial: _Polynomial) -> str:
    terms = (
        "*".join([*sorted(f"[{base}]^{exponent}" for base, exponent in monomial), str(coefficient)])
        for monomial, coefficient in polynomial.items()
    )
    if len(text := "+".join(sorted(terms))) > _LONGEST:
        raise _TooHardError
    return text or "0"


def _constant(value: Fraction | int) -> _Polynomial:
    return {_ONE: Fraction(value)} if value else {}


def _named(name: int | str, exponent: Fraction | int = 1) -> _Polynomial:
    return {frozenset({(name, Fraction(exponent))}): Fraction(1)}


def _rational(polynomial: _Polynomial) -> Fraction | None:
    return polynomial.get(_ONE, Fraction(0)) if polynomial.keys() <= {_ONE} else None


def _factors(number: int) -> Counter[int]:
    """Split off the small primes. What is left counts as one factor."""
    found: Counter[int] = Counter()
    for factor in range(2, min(math.isqrt(number) + 1, _LARGEST_FACTOR)):
        while number % factor == 0:
            found[factor] += 1
            number //= factor
    root = math.isqrt(number)
    return found + Counter({} if number == 1 else {root: 2} if root * root == number else {number: 1})


class _Expansion:
    """The arithmetic of polynomials, which gives up after `_MOST_STEPS` terms."""

    def __init__(self) -> None:
        self._steps = 0

    def of(self, expression: Expression) -> _Polynomial:
        if isinstance(expression, Fraction):
            return self._collect([(expression, [])])
        if isinstance(expression, str):
            return _named(-1, _HALF) if expression == "i" else _named(expression)
        return self._operate(expression, [self.of(operand) for operand in expression.operands])

    def _operate(self, operation: Operation, operands: list[_Polynomial]) -> _Polynomial:
        numbers = [_rational(operand) for operand in operands]
        counts = [int(n) for n in numbers if n is not None and n.denominator == 1 and 0 <= n <= _LARGEST_FACTOR]
        match operation.name, numbers:
            case "+", _:
                return self._collect([(c, list(monomial)) for each in operands for monomial, c in each.items()])
            case "*", _:
                return self._multiply(*operands)
            case "^", [_, Fraction(denominator=1) as exponent] if operands[0] or exponent > 0:
                return self._power(operands[0], int(exponent))
            case "^", [Fraction() as base, Fraction() as exponent]:
                return self._radical(base, exponent)
            case "root", [Fraction() as base, Fraction() as index] if index:
                return self._radical(base, 1 / index)
            case "factorial", _ if counts:
                return _constant(math.factorial(*counts))
            case "binomial", _ if len(counts) == 2:
                return _constant(math.comb(*counts))
        return _named(f"{operation.name}({','.join(map(_text, operands))})")

    def _collect(self, terms: list[tuple[Fraction, list[tuple[int | str, Fraction]]]]) -> _Polynomial:
        """Add up terms, each of which is a coefficient and powers that may have a base in common."""
        self._steps += len(terms)
        if self._steps > _MOST_STEPS:
            raise _TooHardError
        total: _Polynomial = {}
        for coefficient, powers in terms:
            exponents: dict[int | str, Fraction] = {}
            for base, exponent in powers:
                exponents[base] = exponents.get(base, 0) + exponent
            for base in exponents:
                if isinstance(base, int):
                    whole, exponents[base] = divmod(exponents[base], 1)
                    if abs(whole) * base.bit_length() > _MOST_BITS:
                        raise _TooHardError
                    coefficient *= Fraction(base) ** whole
            monomial = frozenset(power for power in exponents.items() if power[1])
            total[monomial] = added = total.get(monomial, 0) + coefficient
            if added.numerator.bit_length() + added.denominator.bit_length() > _MOST_BITS:
                raise _TooHardError
        return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}

    def _multiply(self, product: _Polynomial, *factors: _Polynomial) -> _Polynomial:
        for factor in factors:
            if len(product) * len(factor) > _MOST_STEPS:
                raise _TooHardError
            product = self._collect([(a * b, [*m, *n]) for m, a in product.items() for n, b in factor.items()])
        return product

    def _power(self, base: _Polynomial, exponent: int) -> _Polynomial:
        if exponent < 0:
            return self._power(self._inverse(base), -exponent)
        if exponent < 2:
            return base if exponent else _constant(1)
        half = self._power(base, exponent // 2)
        return self._multiply(half, half, *[base] * (exponent % 2))

    def _inverse(self, value: _Polynomial) -> _Polynomial:
        if not value:
            raise _TooHardError
        if len(value) == 1:
            return self._collect([(1 / c, [(base, -exponent) for base, exponent in m]) for m, c in value.items()])
        powers = {power for monomial in value for power in monomial}
        if all(exponent == _HALF for _, exponent in powers):  # Each conjugate takes one square root out.
            root = min(powers)
            conjugate = {monomial: -c if root in monomial else c for monomial, c in value.items()}
            return self._multiply(conjugate, self._inverse(self._multiply(value, conjugate)))
        scale = _constant(1 / value[max(value, key=lambda monomial: _text({monomial: Fraction(1)}))])
        return self._multiply(scale, _named(f"({_text(self._multiply(value, scale))})", -1))

    def _radical(self, base: Fraction, exponent: Fraction) -> _Polynomial:
        if not base or (base < 0 and exponent != _HALF) or (base.numerator * base.denominator).bit_length() > 200:
            raise _TooHardError
        factors = _factors(abs(base.numerator))
        factors.subtract(_factors(base.denominator))
        factors[-1] = int(base < 0)
        return self._collect([(Fraction(1), [(factor, count * exponent) for factor, count in factors.items()])])
