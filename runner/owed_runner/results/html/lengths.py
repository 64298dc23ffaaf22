"""The distribution of each cell's reply lengths, with its truncated share, from the columns of the checkpoint's index.

The cells of one benchmark share their bins, so that their histograms can be read against each other.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from owed_runner.lm_eval.source import LmEvalSource
from owed_runner.planning.plan import CellState
from owed_runner.records.keys import Positions
from owed_runner.results.html.axes import Axis, Labels, Tick, labels_of, logarithmic_axis, round_gap
from owed_runner.results.trials import by_benchmark
from owed_runner.solvers.agent import AgentSolver

_BINS_A_TICK = 10
_LOGARITHMIC_FROM = 30
"""The ratio of the longest reply to the lowest median from which even bins would hide most of a distribution."""


@dataclass(frozen=True)
class Bar:
    """A bin of a histogram. Its edges are percentages of the axis, and its heights percentages of the fullest bin."""

    left: float
    right: float
    height: float
    truncated: float


@dataclass(frozen=True)
class CellLengths:
    """The lengths of one cell's replies, in tokens."""

    model: str
    is_agent: bool
    replies: int
    truncated: int
    uncounted: int
    """The replies for which the server gave no count. They are in `replies` and `truncated`, and in nothing below."""
    percentiles: tuple[int, ...]
    """The median, the 95th percentile and the longest. It is empty if no reply has a count."""
    bars: list[Bar]


@dataclass(frozen=True)
class LengthChart:
    """One benchmark's histograms."""

    benchmark: str
    cells: list[CellLengths]
    ticks: list[Tick]
    labels: Labels
    is_logarithmic: bool


def length_charts(states: Sequence[CellState]) -> list[LengthChart]:
    """A chart for each benchmark that has a generated reply."""
    charts = []
    for name, cells in by_benchmark(states).items():
        if replies := {state: records for state in cells if len(records := _generated_replies(state))}:
            charts.append(_chart(name, replies))
    return charts


def _generated_replies(state: CellState) -> Positions:
    """The records of a cell's replies. Log-likelihoods have no length, and their `truncated` is about the context."""
    benchmark = state.cell.benchmark
    generates = np.full(len(benchmark.tasks), benchmark.section.generates_text)
    if isinstance(benchmark.source, LmEvalSource):
        for each in benchmark.source.settings:
            generates[each.tasks] = each.sampling is not None
    records: Positions = state.answers[state.replied & np.repeat(generates, state.cell.repeats)[: len(state)]]
    return records


def _counted(state: CellState, records: Positions) -> Positions:
    """The records whose replies have a token count.

    A count of 0 may mean that the server gave none. It is taken as an empty reply only if the server counted that
    record's prompt, and the tokens of some other reply.
    """
    prompt, completion = state.index.prompt_tokens[records], state.index.completion_tokens[records]
    counted: Positions = records[(completion > 0) | ((prompt > 0) & completion.any())]
    return counted


def _chart(benchmark: str, replies: dict[CellState, Positions]) -> LengthChart:
    counted = {state: _counted(state, records) for state, records in replies.items()}
    axis, edges = _bins([state.index.completion_tokens[records] for state, records in counted.items() if len(records)])
    positions = [axis.position(edge) for edge in edges.tolist()]
    cells = []
    for state, records in replies.items():
        tokens, is_truncated = state.index.completion_tokens[counted[state]], state.index.truncated[counted[state]]
        percentiles = np.percentile(tokens, [50, 95, 100], method="inverted_cdf").tolist() if len(tokens) else []
        # A bin includes its upper edge, so replies that reach a round limit are drawn just below that limit.
        bins = np.searchsorted(edges[1:-1], tokens)
        totals, truncated = (np.bincount(each, minlength=len(edges)).tolist() for each in (bins, bins[is_truncated]))
        bars = [
            Bar(positions[at], positions[at + 1], 100 * total / max(totals), 100 * truncated[at] / max(totals))
            for at, total in enumerate(totals)
            if total
        ]
        cells.append(
            CellLengths(
                model=state.cell.model_name,
                is_agent=isinstance(state.cell.solver, AgentSolver),
                replies=len(records),
                truncated=int(state.index.truncated[records].sum()),
                uncounted=len(records) - len(tokens),
                percentiles=tuple(map(int, percentiles)),
                bars=bars,
            )
        )
    ticks = [Tick(axis.position(tick), f"{tick:,.0f}") for tick in axis.ticks]
    return LengthChart(benchmark, cells, ticks, labels_of(ticks), axis.is_logarithmic)


def _bins(lengths: Sequence[NDArray[np.int32]]) -> tuple[Axis, NDArray[np.float64]]:
    """The axis for these cells' lengths, and the edges of its bins, which are whole numbers of tokens."""
    longest = max([1, *(int(each.max()) for each in lengths)])
    if any(longest >= _LOGARITHMIC_FROM * max(1, np.median(each)) for each in lengths):
        axis = logarithmic_axis(max(1, min(int(each.min()) for each in lengths)), longest)
        edges = np.geomspace(axis.ticks[0], axis.ticks[-1], _BINS_A_TICK * (len(axis.ticks) - 1) + 1)
    else:
        gap = round_gap(max(1, longest / 5))
        axis = Axis([tick * gap for tick in range(math.ceil(longest / gap) + 1)])
        edges = np.linspace(0, axis.ticks[-1], _BINS_A_TICK * (len(axis.ticks) - 1) + 1)
    return axis, np.unique(edges.round())
