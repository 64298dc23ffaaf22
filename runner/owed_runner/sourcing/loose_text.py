"""Text in a `where` expression. A CSV has no other kind of cell, so it acts as the number or truth that it spells."""

import operator
from collections.abc import Callable
from typing import Any

from owed_loaders.errors import InputError

_TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0}


def _number(text: str) -> float | None:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return _TRUTHS.get(text.strip().lower())


def _numeric(apply: Callable[[Any, Any], Any]) -> Callable[[str, object], Any]:
    """Beside a number it is one, and so are two cells that both spell one. Beside other text it is text."""

    def method(cell: str, other: object) -> Any:
        own = _number(cell)
        if isinstance(other, int | float):
            if own is None:
                raise InputError(f'"{cell}" is no number. Correct the row, or add | float, which makes such text 0.')
            return apply(own, other)
        if isinstance(other, LooseText) and own is not None and (theirs := _number(other)) is not None:
            return apply(own, theirs)
        return apply(str(cell), str(other) if isinstance(other, LooseText) else other)

    return method


def _reflected(apply: Callable[[Any, Any], Any]) -> Callable[[str, object], Any]:
    return _numeric(lambda own, other: apply(other, own))


class LooseText(str):
    def __bool__(self) -> bool:
        return bool(self.strip()) and _number(self) != 0

    def __eq__(self, other: object) -> bool:
        return _number(self) == other if isinstance(other, int | float) else str(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__
    __lt__ = _numeric(operator.lt)
    __le__ = _numeric(operator.le)
    __gt__ = _numeric(operator.gt)
    __ge__ = _numeric(operator.ge)
    __add__ = _numeric(operator.add)
    __sub__ = _numeric(operator.sub)
    __mul__ = _numeric(operator.mul)
    __mod__ = _numeric(operator.mod)
    __truediv__ = _numeric(operator.truediv)
    __floordiv__ = _numeric(operator.floordiv)
    __radd__ = _reflected(operator.add)
    __rsub__ = _reflected(operator.sub)
    __rmul__ = _reflected(operator.mul)
