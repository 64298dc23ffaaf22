"""Reads what kind of thing an answer is: a quantity, words, a time, a list, a tuple, a matrix or a relation.

`read` gives a tree whose leaves still hold their expressions as text. `fingerprint` gives the text by which equal
answers are grouped in a vote.
"""

import itertools
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from owed_runner.grading.math.normal_form import normal_form
from owed_runner.grading.math.notation import normalize
from owed_runner.grading.math.quantity import SHORT_WORDS, Quantity, is_word, quantity
from owed_runner.grading.patterns import lazy_pattern


@dataclass(frozen=True)
class Words:
    text: str


@dataclass(frozen=True)
class Option:
    """The letter of a multiple-choice option, and the value beside it."""

    letter: str
    value: "Answer | None"


@dataclass(frozen=True)
class Numeral:
    """A number in the base that its subscript gives."""

    digits: str
    base: str


@dataclass(frozen=True)
class Clock:
    seconds: int
    """Since midnight, if `is_certain`. Otherwise the time may be twelve hours later."""
    is_certain: bool
    otherwise: "Answer | None"
    """What else it may be, such as the ratio 1:15."""


@dataclass(frozen=True)
class Group:
    """Answers that belong together."""

    kind: str
    """Its brackets, such as `(]`, or `list`, `ratio`, `matrix`, `row`, `such that`, or an operator of sets."""
    items: tuple["Answer", ...]
    joined_by: str = ""
    """The `or` or `and` of a list."""


@dataclass(frozen=True)
class Relation:
    """Sides with a sign between each two, such as `2 < t ≤ 6`. A `>` has been turned round."""

    sides: tuple["Answer", ...]
    signs: tuple[str, ...]


Answer: TypeAlias = Quantity | Words | Option | Numeral | Clock | Group | Relation

REALS, NOTHING = Group("()", (quantity(r"-\infty"), quantity(r"\infty"))), Group("list", ())
_NAMED_SETS = {r"\mathbb{R}": REALS, "all real numbers": REALS, r"\emptyset": NOTHING, r"\{\}": NOTHING}
_BRACKET = r"(?P<open>\\begin\{\w+\}|\\\{|[(\[{])|(?P<close>\\end\{\w+\}|\\\}|[)\]}])"
_LIST = r"(?:[,;] ?)?\\(?:or|and)\b|[,;]"
_INTRODUCTION = lazy_pattern(
    r"(?i)(?:(?:\\text\{\w+\}|[a-z]{2,}\b)[ ,']*)+?"
    r"(?::|(?:\\text\{|\b)(?:is|are|equals|es|est|ist)\b\}? ?:?|(?<=[是为]\}) ?:?) ?"
    r"|(?:≈|=|\\(?:therefore|Rightarrow|implies)|(?:\\text\{)?"
    r"(?:about|approx(?:imately)?|roughly|exactly|约|answer|therefore|thus|hence|so)\b\}?[.,]?) ?"
)
_DENIAL = lazy_pattern(r"(?i)\b(?:not|never|except|wrong|incorrect)\b|不")
_OPTION = lazy_pattern(r"\( ?\\text\{([A-Ea-e])\} ?\) ?(.*)|\(([A-E])\)|\\text\{([A-E])\}")
_NUMERAL = lazy_pattern(r"\(?(-?\d[\dA-F.]*|[A-F][\dA-F]+(?=\)?_\{16))\)?_\{? ?(\w+) ?\}?")
_CLOCK = lazy_pattern(r"(?i)([01]?\d|2[0-3])(?: ?\{?:\}? ?([0-5]\d)(?::([0-5]\d))?)? ?(?:([ap])m|(o'clock))?")
_MATRIX = lazy_pattern(r"([^&]*?)[(\[]? ?\\begin\{([pb]?matrix|array)\}(?:\{[lcr ]+\})?(.*)\\end\{\2\} ?[)\]]?")
_TURNED = {">": "<", "≥": "≤"}
_DEEPEST = 12
_MOST_SIGNS = 3


@lru_cache(maxsize=4096)
def read(formula: str) -> Answer:
    text = normalize(formula)
    while (found := _INTRODUCTION.match(text)) and text[found.end() :] and not _DENIAL.search(found[0]):
        if re.fullmatch("[A-Za-z]{2,3} ?: ?", found[0]) and not is_word(found[0].strip(": ")):  # A ratio, as AB:BC.
            break
        text = text[found.end() :]
    return _read(text, _DEEPEST)


def fingerprint(answer: Answer | None) -> str:
    """Return a text that two answers share only if they are equal."""
    match answer:
        case Quantity(value, unit):
            return f"{normal_form(value)} {unit}".strip()
        case Option(letter, value):
            return f"option({letter}, {fingerprint(value)})"
        case Clock(seconds, is_certain):
            return f"clock({seconds}, {is_certain})"
        case Group(kind, items, joined_by):
            parts = [fingerprint(item) for item in items]
            # The order of x=1, y=2 counts when it is compared with a tuple.
            is_unordered = kind in ("list", r"\cup", r"\cap") and not names_several(answer)
            joint = joined_by if has_conditions(answer) else ""
            return f"{kind}{joint}<{'; '.join(sorted(parts) if is_unordered else parts)}>"
        case Relation(sides, signs):
            return f"{' '.join(signs)}<{'; '.join(map(fingerprint, sides))}>"
    return repr(answer)


def names_several(group: Group) -> bool:
    """Whether it gives the values of different variables, as `x=1, y=2` does and `x_1=1, x_2=2` doesn't."""
    names = [item.sides[0] for item in group.items if isinstance(item, Relation) and item.signs[0] == "="]
    return len({name.value.partition("_")[0] for name in names if isinstance(name, Quantity)}) > 1


def has_conditions(group: Group) -> bool:
    """Whether it has an inequality, so that `or` and `and` mean different things in it."""
    return any(isinstance(item, Relation) and "=" not in item.signs for item in group.items)


def untagged(text: str) -> str:
    return re.sub(r"\\text\{([^{}]+)\}", r"\1", text)


def _read(text: str, depth: int) -> Answer:
    text = text.strip()
    if not depth:
        return Quantity(text, "", text)
    items, joints = _split(text, _LIST)
    items = [each for item in items for each in _with_each_sign(item)]
    if len(items) > 1:
        joined_by = " ".join(sorted(set(re.findall("or|and", " ".join(joints)))))
        if all(re.match("[xyz] ?=", item) for item in items) or all(re.match("[abcd] ?=", item) for item in items):
            items = sorted(items) if len({item[0] for item in items}) == len(items) else items  # As coordinates.
        return Group("list", tuple(_read(item, depth - 1) for item in items), joined_by)
    sides, signs = _split(text, r"[=<>≤≥≠≈]|\\in\b")
    if signs:
        if set(signs) <= _TURNED.keys():
            sides, signs = sides[::-1], [_TURNED[sign] for sign in reversed(signs)]
        return Relation(tuple(_read(side, depth - 1) for side in sides), tuple(signs))
    for operator in (r"\cup", r"\setminus", r"\cap"):
        parts, _ = _split(text.replace(r"\mathbb{R}-", r"\mathbb{R}\setminus "), re.escape(operator) + r"\b")
        if len(parts) > 1:
            return Group(operator, tuple(_read(part, depth - 1) for part in parts))
    return _bracketed(text, depth - 1) or _matrix(text, depth - 1) or _single(text, depth - 1)


def _split(text: str, separator: str) -> tuple[list[str], list[str]]:
    """Split at each separator that is in no brackets. Return the parts and the separators."""
    parts, separators, depth, start = [], [], 0, 0
    for found in re.finditer(f"(?P<separator>{separator})|{_BRACKET}", text):
        depth += (found.lastgroup == "open") - (found.lastgroup == "close")
        if found.lastgroup == "separator" and not depth:
            parts.append(text[start : found.start()].strip())
            separators.append(found[0])
            start = found.end()
    return [*parts, text[start:].strip()], separators


def _with_each_sign(text: str) -> list[str]:
    r"""Spell out ±. Several of them are independent, unless there is a ∓ too."""
    first, *rest = re.split(r"\\(pm|mp)(?![a-z])", text)
    signs, parts = rest[::2], rest[1::2]
    if not signs or len(signs) > _MOST_SIGNS or text.startswith(r"\{"):
        return [text]
    linked = [["+-"[sign == minus] for sign in signs] for minus in ("mp", "pm")]
    choices = linked if "mp" in signs else list(map(list, itertools.product("+-", repeat=len(signs))))
    return [first + "".join(map(str.__add__, choice, parts)) for choice in choices]


def _bracketed(text: str, depth: int) -> Answer | None:
    """Read a set, a tuple or an interval."""
    found = re.fullmatch(r"(\\\{|[(\[{])(.+?)(\\\}|(?<!\\)[)\]}])( ?\\text\{.*)?", text)
    if not found or not _is_balanced(found[2]):
        return None
    opening, inside, closing, unit = found.groups("")
    if "{" in opening and not unit:
        parts, _ = _split(inside, r"[|:]")
        if opening != "{" and len(parts) == 2 and re.search("[<>≤≥≠=]", parts[1]):
            return Group("such that", tuple(_read(part, depth) for part in parts))
        return _read(inside, depth)
    items, _ = _split(inside, "[,;]")
    if len(items) == 1:
        return _read(inside, depth) if re.search(r"[<>≤≥]|\\cup", inside) and not unit else None
    return Group(opening + closing, tuple(_read(item + unit, depth) for item in items))


def _is_balanced(inside: str) -> bool:
    steps = (1 if found.lastgroup == "open" else -1 for found in re.finditer(_BRACKET, inside))
    depths = list(itertools.accumulate(steps, initial=0))
    return min(depths) == depths[-1] == 0


def _matrix(text: str, depth: int) -> Group | None:
    """Read a matrix. A factor before it goes into each entry."""
    if r"\begin" not in text or not (found := _MATRIX.fullmatch(text)) or r"\begin" in found[3]:
        return None
    factor = found[1].strip().removesuffix("*")
    if len(_split(factor[1:], "[-+]")[0]) > 1:
        return None
    factor += "1" * (factor == "-")
    rows = [row.split("&") for row in found[3].split("\\\\") if row.strip()]
    cells = [[f"({factor})*({cell})" if factor else cell for cell in row] for row in rows]
    return Group("matrix", tuple(Group("row", tuple(_read(cell, depth) for cell in row)) for row in cells))


def _single(text: str, depth: int) -> Answer:
    plain = untagged(text)
    if named := _NAMED_SETS.get(plain) or _NAMED_SETS.get(plain.lower()):
        return named
    if found := _OPTION.fullmatch(text):
        return Option((found[1] or found[3] or found[4]).upper(), _read(found[2], depth) if found[2] else None)
    if found := _NUMERAL.fullmatch(plain):
        return Numeral(found[1], found[2])
    terms, _ = _split(text, ":")
    ratio = Group("ratio", tuple(_read(term, depth) for term in terms)) if len(terms) > 1 else None
    if (found := _CLOCK.fullmatch(plain)) and any(found.groups()[1:]):
        return _clock(found, ratio)
    words = re.findall(r"[^\W\d_]+", plain)
    if re.fullmatch(r"(?:[^\W\d_]|[ '-](?! ))+", plain) and any(_is_spelled_out(word, text) for word in words):
        # Case tells Co from CO, but not Even from even.
        folded = (word.casefold() if len(word) > 2 or word.lower() in SHORT_WORDS else word for word in words)
        return Words(" ".join(folded))
    return ratio or quantity(text)


def _is_spelled_out(word: str, text: str) -> bool:
    """Whether the letters are a word. Two bare letters, such as `at`, are more often a product."""
    if len(word) > 1 and rf"\text{{{word}}}" in text:
        return True
    return is_word(word) if len(word) > 2 else word.lower() in ("no", "on", "up")


def _clock(found: re.Match[str], ratio: Group | None) -> Clock:
    hour, minute, second = (int(part or 0) for part in found.groups()[:3])
    meridiem = (found[4] or "").lower()
    is_certain = bool(meridiem) or not 1 <= hour <= 12
    if meridiem and (hour <= 12 or meridiem == "p"):
        hour = hour % 12 + 12 * (meridiem == "p")
    elif meridiem:  # There is no 19:15 a.m., so it must equal no real time.
        hour += 24
    elif not is_certain:
        hour %= 12
    otherwise = quantity(found[1]) if not found[2] else None if meridiem or found[5] or minute < 10 else ratio
    return Clock(hour * 3600 + minute * 60 + second, is_certain, otherwise)
