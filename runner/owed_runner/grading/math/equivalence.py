"""Decides whether an answer says what a target says, part by part. docs/math.md gives the rules.

SymPy can take forever, so this module runs in a process that can be killed.
"""

import re
from collections.abc import Sequence

import sympy  # type: ignore[import-untyped]

from owed_runner.grading.math.quantity import Quantity
from owed_runner.grading.math.regions import are_same_region
from owed_runner.grading.math.structure import (
    Answer,
    Clock,
    Group,
    Numeral,
    Option,
    Relation,
    Words,
    has_conditions,
    names_several,
    read,
    untagged,
)
from owed_runner.grading.math.units import UNCHANGED, Conversion, conversion
from owed_runner.grading.math.values import Value, are_close, are_equal, constant_ratio, value_of

_DECIMAL = re.compile(r"-?\d*\.(\d+)")
_NAME = re.compile(r"(?:[^\W\d]|\\(?!sqrt|sin|cos|tan|ln|log|pi)[A-Za-z]+|_\w|_\{[^{}]*\}|[ '{}|/])+(?:\([^()]*\))?")
_FLOAT_ERROR = 1e-13
_HALF_A_DAY = 12 * 3600


def matches_any(comparison: tuple[str, Sequence[str]]) -> bool:
    """Whether the formula of an answer equals that of any target."""
    answer, targets = comparison
    return any(_matches(read(answer), read(target)) for target in targets)


def _matches(answer: Answer | None, target: Answer | None) -> bool:
    if answer is None or target is None:
        return False
    match answer, target:
        case Quantity(), Quantity():
            return _same_quantity(answer, target)
        case Clock(), Clock():
            earlier, later = sorted((answer, target), key=lambda clock: clock.seconds)
            return later.seconds - earlier.seconds in (0, 0 if earlier.is_certain else _HALF_A_DAY)
        case Option(), Option():
            return answer.letter == target.letter and (
                None in (answer.value, target.value) or _matches(answer.value, target.value)
            )
        case Relation(), Relation():
            return _same_relation(answer, target) or are_same_region(answer, target)
        case Group(kind="matrix"), Group(kind="matrix"):
            return _same_group(answer, target)
        case Group(), Group() if _same_group(answer, target):
            return True
        case Group(kind="list", joined_by="or"), Quantity():  # As in "1/2 or 0.5".
            return all(_matches(item, target) for item in answer.items)
        case Quantity(value=digits), Numeral():
            return untagged(digits) == target.digits
        case (Quantity(), Words()) | (Words(), Quantity()):
            return _letters(answer) == _letters(target)
    return (
        answer == target
        or any(_matches(reading, target) for reading in _other_readings(answer, is_target=False))
        or any(_matches(answer, reading) for reading in _other_readings(target, is_target=True))
        or (_may_be_regions(answer, target) and are_same_region(answer, target))
    )


def _letters(answer: Answer) -> str:
    """The text of words, or of letters that didn't look like a word, such as ABC or spy."""
    text = answer.text if isinstance(answer, Words) else answer.written if isinstance(answer, Quantity) else ""
    return text.casefold() if len(text) > 2 else text


def _may_be_regions(*both: Answer) -> bool:
    """Whether to compare the answers as sets of numbers. Two plain lists or pairs are only compared item by item."""
    groups = [each for each in both if isinstance(each, Group)]
    return any(isinstance(each, Relation) for each in both) or any(
        group.kind.startswith(("\\", "such")) or group.joined_by == "or" or has_conditions(group) for group in groups
    )


def _other_readings(answer: Answer, is_target: bool) -> list[Answer | None]:
    """The other forms that an answer can stand for, to try when the other side is of another kind."""
    match answer:
        case Clock():
            return [answer.otherwise]
        case Option(letter, value):
            return [Quantity(letter, "", letter), value]
        case Group("ratio", (Quantity(unit="") as first, Quantity(unit="") as second)):
            return [Quantity(f"({first.value})/({second.value})")]
        case Group("matrix", rows):
            cells = [row.items for row in rows if isinstance(row, Group)]
            is_vector = len(cells) == 1 or all(len(row) == 1 for row in cells)
            return [Group("()", tuple(cell for row in cells for cell in row))] if is_vector else []
        case Relation(sides, signs) if set(signs) <= {"=", "≈", r"\in"}:
            return list(_stated_values(sides, signs, is_target))
    return []


def _stated_values(sides: tuple[Answer, ...], signs: tuple[str, ...], is_target: bool) -> list[Answer]:
    """Return the 5 of `x = 5`. An equation such as `x + y - 4 = 0` is the answer itself, and states no value."""
    first, last = _value(sides[0]), _value(sides[-1])
    if first is not None and last is not None and first.is_number and not last.is_number:
        return [sides[-2]] if _is_name(sides[-1]) else []
    if not _is_name(sides[0]):
        unknowns = set() if first is None else first.free_symbols
        if unknowns and (is_target or last is None or last == 0 or last.free_symbols):
            return []
    elif first is not None and last is not None and first.is_Symbol and last.has(first):
        return []
    exact = sides[-2] if len(sides) > 2 or not _is_name(sides[0]) else None
    if exact is None or (value := _value(exact)) is None or not value.is_number:
        return [sides[-1]]
    # In 1/3 ≈ 0.33 either side is the answer, as long as the two are near each other.
    if last is not None and are_close(value, last, abs(value) / 20):
        return [exact, sides[-1]]
    return [exact if signs[-1] == "≈" else sides[-1]]


def _is_name(side: Answer) -> bool:
    if isinstance(side, Group):
        return all(map(_is_name, side.items))
    return isinstance(side, Words | Option) or (isinstance(side, Quantity) and bool(_NAME.fullmatch(side.written)))


def _value(side: Answer) -> Value | None:
    return value_of(side.value) if isinstance(side, Quantity) else None


def _same_relation(answer: Relation, target: Relation) -> bool:
    if answer.signs == target.signs and _in_order(answer.sides, target.sides):
        return True
    both = (answer, target)
    if all(set(each.signs) <= {"=", "≈", r"\in"} and _is_name(each.sides[0]) for each in both):
        ours, theirs = (_stated_values(each.sides, each.signs, is_target=False) for each in both)
        if _matches(answer.sides[0], target.sides[0]) and ours and theirs:
            return any(_matches(our, their) for our in ours for their in theirs)
    sides = [side for each in both for side in each.sides]
    values = [value for side in sides if (value := _value(side)) is not None]
    units = {side.unit for side in sides if isinstance(side, Quantity)} - {""}
    if answer.signs != target.signs or len(sides) != 4 or len(values) != 4 or len(units) > 1:
        return False
    ratio = constant_ratio(values[0] - values[1], values[2] - values[3])
    return ratio is not None and (answer.signs[0] in "=≠" or bool(ratio.is_positive))


def _same_group(answer: Group, target: Group) -> bool:
    kinds = {answer.kind, target.kind}
    if len(answer.items) != len(target.items):
        return False
    if kinds == {"ratio"}:
        return _in_order(answer.items, target.items) or _in_proportion(answer.items, target.items)
    if kinds == {"list"} and names_several(answer) != names_several(target):
        return _in_order(answer.items, target.items)
    if kinds in ({"list"}, {r"\cup"}, {r"\cap"}):
        are_opposed = has_conditions(answer) and ("or" in answer.joined_by) != ("or" in target.joined_by)
        return not are_opposed and _in_any_order(answer.items, target.items)
    # Three values can't be an interval, so their brackets don't count.
    are_tuples = len(answer.items) > 2 and kinds == {"()", "[]"}
    is_point = kinds == {"list", "()"} and (names_several(answer) or names_several(target))
    return (len(kinds) == 1 or are_tuples or is_point) and _in_order(answer.items, target.items)


def _in_order(answers: Sequence[Answer], targets: Sequence[Answer]) -> bool:
    return all(map(_matches, answers, targets))


def _in_any_order(answers: Sequence[Answer], targets: Sequence[Answer]) -> bool:
    left = list(targets)
    for answer in answers:
        if (found := next((target for target in left if _matches(answer, target)), None)) is None:
            return False
        left.remove(found)
    return True


def _in_proportion(answers: Sequence[Answer], targets: Sequence[Answer]) -> bool:
    terms = [*answers, *targets]
    values = [value for term in terms if isinstance(term, Quantity) and not term.unit and (value := _value(term))]
    ours, theirs = values[: len(answers)], values[len(answers) :]
    return len(values) == len(terms) and all(
        are_equal(our * theirs[0], their * ours[0]) for our, their in zip(ours, theirs, strict=True)
    )


def _same_quantity(answer: Quantity, target: Quantity) -> bool:
    if answer.unit and target.unit:
        found = conversion(answer.unit, target.unit)
        return found is not None and _same_value(answer.value, target.value, found)
    if _same_value(answer.value, target.value):
        return True
    # The unit may count after all: 50% is 0.5, and the m of "5 m" may be that of 5m.
    with_unit, bare = (answer, target) if answer.unit else (target, answer)
    if with_unit.unit == "%":
        return _same_value(f"({with_unit.value})/100", bare.value)
    return bool(with_unit.unit) and _same_value(untagged(with_unit.written), bare.value)


def _same_value(answer: str, target: str, converted: Conversion = UNCHANGED) -> bool:
    ours, theirs = value_of(answer), value_of(target)
    if ours is None or theirs is None:
        is_readable = ours is not None or theirs is not None
        return converted == UNCHANGED and not is_readable and _squeezed(answer) == _squeezed(target)
    if converted != UNCHANGED:
        size = abs(theirs) + abs(converted.offset)
        return size.is_number and are_close(ours * converted.factor + converted.offset, theirs, size * _FLOAT_ERROR)
    if are_equal(ours, theirs):
        return True
    decimals = [found for text in (answer, target) if (found := _DECIMAL.fullmatch(text))]
    if len(decimals) != 1 or len(decimals[0][1]) < 6 or len(decimals[0][0].replace(".", "").strip("-0")) < 5:
        return False
    # A long decimal stands for what rounds to it, as 0.333333 does for 1/3.
    rounding = sympy.Rational(1, 2 * 10 ** len(decimals[0][1]))
    return are_close(ours, theirs, max(rounding, abs(float(decimals[0][0])) * 1e-15))


def _squeezed(formula: str) -> str:
    """The text without the spaces and braces that can't change its meaning."""
    return re.sub(r"(?<!\d) | (?!\d)", "", re.sub(r"\{(\w)\}", r" \1 ", untagged(formula)))


# SymPy loads much on first use. Doing that on import keeps it out of any answer's time limit.
matches_any((r"\sin^2 x", [r"1-\cos^2 x"]))
