"""Intervals and pass rates, from how many of each task's trials were scored and how many passed."""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Z95 = 1.959963984540054
Counts = NDArray[np.int64]


def wilson(rate: float, samples: float) -> tuple[float, float]:
    spread = Z95**2 / samples
    centre = (rate + spread / 2) / (1 + spread)
    half = math.sqrt(spread * rate * (1 - rate) + spread**2 / 4) / (1 + spread)
    return (0.0 if rate == 0 else centre - half), (1.0 if rate == 1 else centre + half)


def interval(scored: Counts, passed: Counts) -> tuple[float, float] | None:
    """Wilson's 95% interval. A task's repeats are not independent, so it counts only as many samples as they are worth.

    That is the number of independent trials that would give the same variance: between one a task and one a trial.
    """
    trials, tasks = int(scored.sum()), int((scored > 0).sum())
    if not trials:
        return None
    rate = int(passed.sum()) / trials
    if trials == tasks or tasks == 1 or rate in (0, 1):
        return wilson(rate, tasks)
    variance = float(((passed - rate * scored) ** 2).sum()) / trials**2 * tasks / (tasks - 1)
    worth = rate * (1 - rate) / variance if variance else trials
    return wilson(rate, min(max(worth, tasks), trials))


def pass_at(scored: Counts, passed: Counts, repeats: int) -> dict[str, float | None]:
    """For each k, the chance that at least one of k tries passes."""
    return _by_k(scored, passed, repeats, lambda n, c, k: math.comb(n, k) - math.comb(n - c, k))


def pass_all(scored: Counts, passed: Counts, repeats: int) -> dict[str, float | None]:
    """For each k, the chance that all of k tries pass."""
    return _by_k(scored, passed, repeats, lambda _, c, k: math.comb(c, k))


def _by_k(
    scored: Counts, passed: Counts, repeats: int, ways: Callable[[int, int, int], int]
) -> dict[str, float | None]:
    """The unbiased estimate: the share of the ways to choose k trials, averaged over the tasks that have k scored."""
    tasks = Counter(zip(scored.tolist(), passed.tolist(), strict=True))
    rates: dict[str, float | None] = {}
    for k in range(1, repeats + 1):
        enough = [(n, c, count) for (n, c), count in tasks.items() if n >= k]
        total = math.fsum(count * ways(n, c, k) / math.comb(n, k) for n, c, count in enough)
        rates[str(k)] = total / sum(count for *_, count in enough) if enough else None
    return rates
