"""The axes of the page's charts: round ticks, and as many labels as fit without touching."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from owed_runner.sweep.scale import Scale

_LOGARITHMIC_FROM = 100
"""The ratio of the highest score to the lowest from which an axis with no upper limit is logarithmic."""
_NARROW, _WIDE = 260, 520
"""The least width of a chart in pixels: on a small phone, and from which `page.css` shows the wide set of labels."""
_CHARACTER, _GAP = 7.5, 10
"""The most that a label's character takes, and the least space between two labels, in pixels."""


class Tick(NamedTuple):
    at: float
    """A percentage along the axis."""
    label: str


@dataclass(frozen=True)
class Axis:
    """An axis that runs from its first tick to its last."""

    ticks: list[float]
    is_logarithmic: bool = False

    def position(self, value: float) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        share = math.log(value / low, high / low) if self.is_logarithmic else (value - low) / (high - low)
        return round(100 * share, 2)


@dataclass(frozen=True)
class Labels:
    """The labels of a horizontal axis, for a narrow chart and for a wide one."""

    narrow: list[Tick]
    wide: list[Tick]
    left: int
    right: int
    """The margins, in pixels, that keep every label inside the chart."""


def score_axis(low: float, high: float, scale: Scale) -> Axis:
    """Round ticks that span these scores. They are powers of ten for a perplexity that falls by as much."""
    if not scale.is_bounded and low > 0 and high / low >= _LOGARITHMIC_FROM:
        return logarithmic_axis(low, high)
    gap = round_gap(max((high - low) / 5, (scale.unit(high) or 1) / (100 if scale.is_bounded else 1000)))
    first, last = math.floor(low / gap + 1e-9), math.ceil(high / gap - 1e-9)
    if first == last:
        first, last = (first - 1, last) if high >= scale.high else (first, last + 1)
    return Axis([tick * gap for tick in range(first, last + 1)])


def logarithmic_axis(low: float, high: float) -> Axis:
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    stride = math.ceil((last - first) / 5)
    return Axis([10.0**power for power in range(first, last + stride, stride)], is_logarithmic=True)


def round_gap(least: float) -> float:
    """The smallest number from `least` up that is 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * times for times in (1, 2, 5, 10) if power * times >= least * (1 - 1e-9))


def labels_of(ticks: Sequence[Tick], beside: Sequence[Tick] = ()) -> Labels:
    """Choose which ticks of a horizontal axis are labelled. `beside` are those of a vertical axis on its left."""
    left = max([_width(ticks[0]) / 2, *(_width(tick) + _GAP for tick in beside)])
    right = _width(ticks[-1]) / 2
    narrow, wide = (_fitting(ticks, width - left - right) for width in (_NARROW, _WIDE))
    return Labels(narrow, wide, math.ceil(left), math.ceil(right))


def _fitting(ticks: Sequence[Tick], length: float) -> list[Tick]:
    """The ticks whose labels fit on an axis of so many pixels. The last is always among them."""

    def fit(first: Tick, second: Tick) -> bool:
        return (second.at - first.at) * length / 100 >= (_width(first) + _width(second)) / 2 + _GAP

    kept: list[Tick] = []
    for tick in ticks[:-1]:
        if (not kept or fit(kept[-1], tick)) and fit(tick, ticks[-1]):
            kept.append(tick)
    return [*kept, ticks[-1]]


def _width(tick: Tick) -> float:
    return _CHARACTER * (len(tick.label) + tick.label.count("%") / 2)
