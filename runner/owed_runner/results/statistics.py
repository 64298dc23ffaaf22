"""Confidence intervals, pass@k and majority votes. Tasks are the samples, and a task's repeats stay together."""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from owed_runner.planning.stopping.sequential import Z95 as Z95
from owed_runner.planning.stopping.sequential import Values as Values
from owed_runner.results.distributions import t95
from owed_runner.sweep.scale import ROUNDING, Scale

Counts = NDArray[np.int64]
"""One count for each task."""


@dataclass(frozen=True)
class Estimate:
    """A score, its 95% interval and its standard error. Each is None where there are too few tasks for it."""

    value: float | None = None
    ci95: tuple[float, float] | None = None
    error: float | None = None


def wilson(rate: float, samples: float) -> tuple[float, float]:
    """Wilson's 95% interval for a pass rate that was measured on this many independent samples."""
    spread = Z95**2 / samples
    centre = (rate + spread / 2) / (1 + spread)
    half = math.sqrt(spread * rate * (1 - rate) + spread**2 / 4) / (1 + spread)
    return (0.0 if rate == 0 else centre - half), (1.0 if rate == 1 else centre + half)


def interval(scored: Counts, passed: Counts) -> tuple[float, float] | None:
    """Wilson's 95% interval for a cell's score, or None if nothing is scored.

    A task's repeats are not independent, so this uses the effective sample size: the number of independent trials that
    would give the same variance. It lies between the number of tasks and the number of trials.
    """
    trials, tasks = int(scored.sum()), int((scored > 0).sum())
    if not trials:
        return None
    rate = int(passed.sum()) / trials
    if trials == tasks or tasks == 1 or rate in (0, 1):
        return wilson(rate, tasks)
    variance = float(((passed - rate * scored) ** 2).sum()) / trials**2 * tasks / (tasks - 1)
    # With few tasks that variance is itself uncertain, as in Student's t.
    effective_samples = rate * (1 - rate) / variance * (Z95 / t95(tasks - 1)) ** 2 if variance else trials
    return wilson(rate, min(max(effective_samples, tasks), trials))


def mean_estimate(scores: Values, scale: Scale) -> Estimate:
    """The mean over trials. `scores` has a row for each task and a column for each repeat, with NaN for no score.

    Scores that are all at the two ends of the range get Wilson's interval, as a pass rate does.
    """
    counts = (~np.isnan(scores)).sum(axis=1)
    if not (trials := int(counts.sum())):
        return Estimate()
    sums, tasks = np.nansum(scores, axis=1), int(np.count_nonzero(counts))
    mean = float(sums.sum()) / trials
    residuals = (sums - mean * counts) / trials
    error = math.sqrt(float((residuals**2).sum()) * tasks / (tasks - 1)) if tasks > 1 else None
    at_high = (scores == scale.high).sum(axis=1)
    if scale.is_bounded and int(at_high.sum() + (scores == scale.low).sum()) == trials:
        low, high = (scale.low + share * (scale.high - scale.low) for share in interval(counts, at_high) or (0, 1))
    elif error and error > ROUNDING * scale.unit(mean):
        below, above = _skewed_margins(float(((residuals / error) ** 3).sum()), tasks)
        low, high = mean - below * error, mean + above * error
    elif scale.is_bounded:
        # Every task has the same score. A share too small to have been seen could still be at either end.
        unseen = wilson(0, tasks)[1]
        low, high = mean - unseen * (mean - scale.low), mean + unseen * (scale.high - mean)
    elif error is None:
        return Estimate(mean)
    else:
        low = high = mean
    return Estimate(mean, (max(low, scale.low), min(high, scale.high)), error)


def _skewed_margins(skewness: float, tasks: int) -> tuple[float, float]:
    """How many standard errors a mean's interval reaches below and above it. `skewness` is that of the mean.

    This is Student's interval, lengthened on the side of the long tail. There it solves for the true mean with a
    variance that grows along with it, as Wilson's does for a pass rate.
    """
    t = t95(tasks - 1)
    shift = t**2 * abs(skewness) / 2
    longer = shift + math.hypot(shift, t)
    return (t, longer) if skewness > 0 else (longer, t)


def bootstrap_estimate(value: float, resampled: Values, tasks: int, scale: Scale) -> Estimate:
    """A score's interval, from its values on bootstrap samples of the tasks.

    It spans the percentile interval, which follows any skew, and Student's on the bootstrap's standard error, which
    holds better for few tasks and always contains the score.
    """
    if tasks < 2 or len(resampled) < 2:
        return Estimate(value)
    error = float(resampled.std(ddof=1)) * math.sqrt(tasks / (tasks - 1))
    half, (low, high) = t95(tasks - 1) * error, np.quantile(resampled, [0.025, 0.975]).tolist()
    return Estimate(value, (max(min(low, value - half), scale.low), min(max(high, value + half), scale.high)), error)


def majority(answers: Counts, passed: NDArray[np.bool_]) -> float | None:
    """The share of tasks whose most frequent answer passes. A tie counts as the average of the tied answers.

    Both arrays have a row for each task and a column for each repeat. In `answers`, equal answers have the same number,
    and -1 casts no vote.
    """
    if not len(answers):
        return None
    task, repeat = np.nonzero(answers >= 0)
    _, ballot_of, votes = np.unique(
        task * (answers.max() + 1) + answers[task, repeat], return_inverse=True, return_counts=True
    )
    support = np.zeros(answers.shape, np.int64)
    support[task, repeat] = votes[ballot_of]
    winners = (support > 0) & (support == support.max(axis=1, keepdims=True))
    return float(((winners & passed).sum(axis=1) / np.maximum(winners.sum(axis=1), 1)).mean())


def pass_at(scored: Counts, passed: Counts, repeats: int) -> dict[str, float | None]:
    """For each k, the chance that at least one of k tries passes."""
    return _by_k(scored, passed, repeats, lambda n, c: map(operator.sub, _choices(n), _choices(n - c)))


def pass_all(scored: Counts, passed: Counts, repeats: int) -> dict[str, float | None]:
    """For each k, the chance that all of k tries pass."""
    return _by_k(scored, passed, repeats, lambda _, c: _choices(c))


def _by_k(
    scored: Counts, passed: Counts, repeats: int, ways: Callable[[int, int], Iterator[int]]
) -> dict[str, float | None]:
    """The unbiased estimate for each k: the share of the ways to choose k of a task's trials that count as a pass.

    `ways(n, c)` gives how many of them count for k = 1, 2, …, for a task with n scored trials of which c passed. The
    share is averaged over the tasks that have k or more scored trials.
    """
    tasks = Counter(zip(scored.tolist(), passed.tolist(), strict=True))
    enough = [(n, ways(n, c), _choices(n), count) for (n, c), count in tasks.items()]
    rates: dict[str, float | None] = {}
    for k in range(1, repeats + 1):
        enough = [each for each in enough if each[0] >= k]
        total = math.fsum(count * next(passing) / next(every) for _, passing, every, count in enough)
        rates[str(k)] = total / sum(count for *_, count in enough) if enough else None
    return rates


def _choices(n: int) -> Iterator[int]:
    """The ways to choose 1, 2, … of n. Each follows from the last, which matters with thousands of repeats."""
    ways = 1
    for k in itertools.count(1):
        yield (ways := ways * (n - k + 1) // k)
