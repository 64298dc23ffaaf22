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
    # With few tasks that variance is itself uncertain, as in Student's t.
    worth = rate * (1 - rate) / variance * (Z95 / _t95(tasks - 1)) ** 2 if variance else trials
    return wilson(rate, min(max(worth, tasks), trials))


def _t95(freedom: int) -> float:
    """Student's quantile, as its Cornish-Fisher series: within 1% from four degrees of freedom."""
    return Z95 + 2.3723 / freedom + 2.8225 / freedom**2 + 2.5558 / freedom**3


def majority(answers: Counts, passed: NDArray[np.bool_]) -> float | None:
    """The share of tasks whose most frequent answer passes. A tie counts as the average of the tied answers.

    Both have a row for each task and a column for each repeat. Equal answers have one number, and -1 casts no vote.
    """
    if not len(answers):
        return None
    task, repeat = np.nonzero(answers >= 0)
    _, same, votes = np.unique(
        task * (answers.max() + 1) + answers[task, repeat], return_inverse=True, return_counts=True
    )
    support = np.zeros(answers.shape, np.int64)
    support[task, repeat] = votes[same]
    leads = (support > 0) & (support == support.max(axis=1, keepdims=True))
    return float(((leads & passed).sum(axis=1) / np.maximum(leads.sum(axis=1), 1)).mean())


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
