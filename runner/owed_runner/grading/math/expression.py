r"""Parses one expression, in the notation of notation.py, into a tree. Nothing is evaluated here.

A letter is a variable, and its case counts. `e`, `i` and `\pi` are the constants. What stands side by side is a product
that binds more tightly than a slash, so `1/2x` is `1/(2x)`.
"""

import re
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from owed_runner.grading.math.notation import FUNCTIONS, GREEK, TRIGONOMETRY
from owed_runner.grading.patterns import lazy_pattern


class Operation(NamedTuple):
    """`+`, `*`, `^`, or a function such as `sin`, `root` or `f`, with its operands."""

    name: str
    operands: tuple["Expression", ...]


Expression: TypeAlias = Fraction | str | Operation
"""A number, the name of a variable or a constant, or an operation."""

_TOKEN = lazy_pattern(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3}(?!\d)(?<!e[-+]\d))?|\\text\{\w+\}|\\[A-Za-z]+|!!|\S")
_SHORT_EXPONENT = lazy_pattern(r"(?:(\.\d+)|(?<![\d.])(1))e([-+]\d)(?!\d)")
_LETTERS = {*GREEK, *map(str.title, GREEK), "infty", "hbar", "ell", "angle", "triangle"}
_ACCENTS = {r"\overline", r"\vec", r"\hat", r"\tilde", r"\dot", r"\ddot", r"\overrightarrow", r"\mathbb", r"\mathcal"}
_BRACKETS = {"(": ")", "[": "]", "{": "}", "|": "|", r"\lfloor": r"\rfloor", r"\lceil": r"\rceil"}
_BRACKET_FUNCTIONS = {"|": "abs", r"\lfloor": "floor", r"\lceil": "ceil"}
_ENDS_A_PRODUCT = {"", "+", "-", "*", "/", ",", ")", "]", "}", r"\rfloor", r"\rceil"}
_POSTFIXES = {"!": "factorial", "!!": "factorial2"}
_MINUS_ONE = Fraction(-1)


class UnreadableError(ValueError):
    """The text is no expression, or none that this parser knows."""


def parse(formula: str) -> Expression:
    # 2e-3 may be twice Euler's number less 3, but 2.5e-3 and 1e-3 are not.
    parser = _Parser(_TOKEN.findall(_SHORT_EXPONENT.sub(lambda n: f"{n[1] or n[2]}e{n[3][0]}0{n[3][1]}", formula)))
    try:
        return parser.sum_until("")
    except (RecursionError, ValueError) as error:
        raise UnreadableError(formula) from error


def _apply(name: str, *operands: Expression) -> Expression:
    return operands[0] if name in "+*" and len(operands) == 1 else Operation(name, operands)


def _inverse(value: Expression) -> Expression:
    return _apply("^", value, _MINUS_ONE)


def _is_number(token: str) -> bool:
    return token.lstrip(".")[:1].isdecimal()


class _Parser:
    """Recursive descent, with one method for each level of precedence."""

    def __init__(self, tokens: list[str]) -> None:
        self._tokens = tokens[::-1]
        self._closers: list[str] = []
        self._in_angle = False

    def sum_until(self, closer: str) -> Expression:
        (only,) = self._list_until(closer)
        return only

    @property
    def _next(self) -> str:
        return self._tokens[-1] if self._tokens else ""

    def _take(self) -> str:
        return self._tokens.pop() if self._tokens else ""

    def _skip(self, token: str) -> bool:
        return self._next == token and self._take() == token

    def _list_until(self, closer: str) -> list[Expression]:
        self._closers.append(closer)
        items = [self._sum()]
        while self._skip(","):
            items.append(self._sum())
        if not self._skip(self._closers.pop()):
            raise UnreadableError(self._next)
        return items

    def _sum(self) -> Expression:
        terms = [self._term()]
        while self._next in ("+", "-"):
            terms.append(self._term())
        return _apply("+", *terms)

    def _term(self) -> Expression:
        factors = [self._product()]
        while self._next in ("*", "/"):
            factors.append(self._product() if self._take() == "*" else _inverse(self._product()))
        return _apply("*", *factors)

    def _product(self, is_argument: bool = False) -> Expression:
        """Read factors that stand side by side. A function's argument ends where the next function begins."""
        if self._next in ("+", "-"):
            return _apply("*", Fraction(f"{self._take()}1"), self._product(is_argument))
        factors = [self._power()]
        while self._next not in _ENDS_A_PRODUCT and self._next != self._closers[-1]:
            if is_argument and self._next[1:] in FUNCTIONS:
                break
            # Neither "2 3" nor "2 hours 30" is a product.
            if _is_number(self._next) and not isinstance(factors[-1], Operation) and factors[-1] != "pi":
                raise UnreadableError(self._next)
            factors.append(self._power())
        return _apply("*", *factors)

    def _power(self) -> Expression:
        value = self._atom()
        while True:
            if self._skip("^"):
                value = _apply("^", value, self._exponent())
            elif self._next in _POSTFIXES:
                value = _apply(_POSTFIXES[self._take()], value)
            elif self._skip("%"):
                value = _apply("*", value, Fraction(1, 100))
            elif self._skip("°"):
                value = _apply("*", value, "pi", Fraction(1, 180)) if self._in_angle else value
            else:
                return value

    def _exponent(self) -> Expression:
        if self._skip("-"):
            return _apply("*", _MINUS_ONE, self._exponent())
        value = Fraction(self._take()) if _is_number(self._next) else self._atom()
        return _apply("^", value, self._exponent()) if self._skip("^") else value

    def _argument(self) -> Expression:
        r"""Read what a command takes: a group, or one character, as in `\frac12`."""
        if not self._next.isdecimal():
            return self._atom()
        digits = self._take()
        self._tokens += [digits[1:]] if digits[1:] else []
        return Fraction(digits[0])

    def _atom(self) -> Expression:
        token = self._take()
        if _is_number(token):
            return self._number(token)
        if token in _BRACKETS:
            inside = self.sum_until(_BRACKETS[token])
            return _apply(_BRACKET_FUNCTIONS[token], inside) if token in _BRACKET_FUNCTIONS else inside
        if token == r"\frac":
            return _apply("*", self._argument(), _inverse(self._argument()))
        if token == r"\binom":
            return _apply("binomial", self._argument(), self._argument())
        if token == r"\sqrt":
            index = self.sum_until("]") if self._skip("[") else Fraction(2)
            return _apply("root", Fraction(self._take()) if _is_number(self._next) else self._atom(), index)
        if token[1:] in FUNCTIONS:
            return self._function(token[1:])
        return self._variable(token)

    def _number(self, token: str) -> Expression:
        r"""Read a number, which may be a mixed one such as `1\frac{1}{2}`."""
        ahead = " ".join(self._tokens[:-8:-1]) if token.isdecimal() and self._next == r"\frac" else ""
        if re.match(r"\\frac (?:\d\d\b|(?:\{ \d+ \}|\d) (?:\{ \d+ \}|\d))", ahead):
            return _apply("+", Fraction(token), self._atom())
        return Fraction(token)

    def _function(self, name: str) -> Expression:
        base = self._argument() if name == "log" and self._skip("_") else Fraction(10)
        power = None
        if self._skip("^"):
            power = self._argument()
        if name in TRIGONOMETRY and power == _apply("*", _MINUS_ONE, Fraction(1)):
            name, power = f"arc{name}", None
        outside, self._in_angle = self._in_angle, name in TRIGONOMETRY
        if self._next in ("(", "[", "{"):
            operands = self._list_until(_BRACKETS[self._take()])
        else:
            operands = [self._product(is_argument=True)]
        self._in_angle = outside
        if len(operands) > 1 and name not in ("gcd", "lcm", "min", "max"):
            raise UnreadableError(name)
        if name == "exp":
            value = _apply("^", "e", *operands)
        elif name in ("log", "lg"):
            value = _apply("*", _apply("ln", *operands), _inverse(_apply("ln", base)))
        else:
            value = _apply(name, *operands)
        return value if power is None else _apply("^", value, power)

    def _variable(self, token: str) -> Expression:
        """Read a name with its accent, index and primes. Of the letters before a bracket, only f is a function."""
        name = token.removeprefix(r"\text{").removesuffix("}").removeprefix("\\")
        if token in _ACCENTS:
            name = f"{name}{{{self._verbatim()}}}"
        elif not (name in _LETTERS or token.isalpha() or token.startswith(r"\text{")):
            raise UnreadableError(token)
        if self._skip("_"):
            name = f"{name}_{{{self._verbatim()}}}"
        while self._skip("'"):
            name += "'"
        if (name.rstrip("'") == "f" or name == "Gamma") and self._skip("("):
            return _apply(name, *self._list_until(")"))
        return name

    def _verbatim(self) -> str:
        """Read a group or one token as text."""
        tokens = [self._take()]
        while tokens.count("{") > tokens.count("}") and self._tokens:
            tokens.append(self._take())
        return re.sub(r"\\text|[{}]", "", "".join(tokens))
