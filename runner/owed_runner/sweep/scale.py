"""The scale of a score: its range, which end of that is better, and how its numbers are written."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from owed_loaders.errors import InputError
from owed_loaders.rows import Json

ROUNDING = 1e-8
"""Shares this close count as equal. It covers the error in a sum of floats, and the rounding of a stored baseline."""


@dataclass(frozen=True)
class Scale:
    """The default is that of a pass rate. An end that is None is infinite, which JSON can't say otherwise."""

    range: tuple[float | None, float | None] = (0.0, 1.0)
    higher_is_better: bool = True

    @property
    def low(self) -> float:
        return -math.inf if self.range[0] is None else self.range[0]

    @property
    def high(self) -> float:
        return math.inf if self.range[1] is None else self.range[1]

    @property
    def best(self) -> float:
        return self.high if self.higher_is_better else self.low

    @property
    def worst(self) -> float:
        return self.low if self.higher_is_better else self.high

    @property
    def sign(self) -> int:
        """What a difference is multiplied by, so that a gain is positive."""
        return 1 if self.higher_is_better else -1

    @property
    def is_bounded(self) -> bool:
        return None not in self.range

    @property
    def is_share(self) -> bool:
        return self.range == (0, 1)

    def unit(self, near: float) -> float:
        """What tolerances are shares of: the width of the range, or where that is infinite, the size of a score."""
        return self.high - self.low if self.is_bounded else abs(near)

    def is_worse(self, score: float, than: float) -> bool:
        """Whether it is worse by more than a rounding error."""
        return self.sign * (than - score) > ROUNDING * self.unit(than)

    def text(self, score: float | None) -> str:
        """A score from 0 to 1 as a percentage, and any other to four significant digits."""
        return "-" if score is None else f"{score:.1%}" if self.is_share else _number(score)

    def change_text(self, difference: float | None) -> str:
        """A difference with its sign. For a score from 0 to 1 it is in percentage points."""
        if difference is None:
            return "-"
        return f"{100 * difference:+.1f}" if self.is_share else "+" * (difference >= 0) + _number(difference)

    def size_text(self, difference: float) -> str:
        """The size of a difference, for a sentence."""
        return f"{100 * abs(difference):.1f} points" if self.is_share else _number(abs(difference))

    @property
    def range_text(self) -> str:
        return f"{self.low:.12g} to {self.high:.12g}"

    def __str__(self) -> str:
        return self.range_text + ", lower is better" * (not self.higher_is_better)

    def check_holds(self, key: str, value: float | None) -> None:
        """Refuse a setting, such as a threshold, that lies outside the range."""
        if value is not None and not self.low <= value <= self.high:
            hint = " 50% is 0.5." if self.is_share and 1 < value <= 100 else ""
            raise InputError(f"{key} is {value:.12g}, and must be on the score's own scale, {self.range_text}.{hint}")

    def differences_from(self, default: "Scale") -> dict[str, Json]:
        """Its part of an identity. The default adds nothing, so it moves no key."""
        keys: dict[str, Json] = {} if self.range == default.range else {"range": list(self.range)}
        return keys | ({} if self.higher_is_better else {"higher_is_better": False})


SHARE = Scale()
ANY_NUMBER = Scale((None, None))


def scale_in(identity: Mapping[str, Any]) -> Scale:
    """The scale that a grader's stored identity records."""
    low, high = (None if end is None else float(end) for end in identity.get("range", SHARE.range))
    return Scale((low, high), bool(identity.get("higher_is_better", True)))


def _number(value: float) -> str:
    return f"{value:,.0f}" if 999.95 <= abs(value) < 1e9 else f"{value:#.4g}"
