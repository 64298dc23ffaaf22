"""Tests whether each score has dropped, by a paired test that is corrected for how many scores the gate tests."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from owed_runner.gate.result import GateCheck, Rules
from owed_runner.results.compare.difference import Difference, holm, log10, probability
from owed_runner.results.compare.pairing import Pairing, TaskResult
from owed_runner.results.measures.base import Measure, Paired
from owed_runner.sweep.scale import ROUNDING, SHARE, Scale


@dataclass(frozen=True, eq=False)
class Evidence:
    """A score in the baseline and in the run, and their paired difference if they share any task.

    Instances compare by identity. Scores that have the same values on every task share one instance, and so count as
    one test.
    """

    baseline: float
    score: float
    paired: Difference | None = None
    regressed: Sequence[str] = ()
    scale: Scale = SHARE

    def log_p(self, rules: Rules) -> float | None:
        """The one-sided log p-value for a drop.

        It is None if the tasks are so few that even a drop in all would not be significant.
        """
        return self.paired.log_p(-1) if self.paired and 0.5**self.paired.tasks <= rules.alpha else None


def evidence_of(
    measures: Mapping[str | None, Measure], before: Sequence[TaskResult], now: Sequence[TaskResult], pairing: Pairing
) -> dict[str | None, Evidence]:
    """The evidence for each measure that has a value on both sides.

    If the sides share no task, it is only their overall scores.
    """
    found: dict[str | None, Evidence] = {}
    if not pairing.a:
        shared: dict[tuple[float, float, Scale], Evidence] = {}
        for name, measure in measures.items():
            if all(sides := [list(filter(measure.has_value, tasks)) for tasks in (before, now)]):
                a, b = map(measure.overall, sides)
                found[name] = shared.setdefault((a, b, measure.scale), Evidence(a, b, scale=measure.scale))
        return found
    seen: list[tuple[Paired, Evidence]] = []
    for name, measure in measures.items():
        if (paired := measure.compare(pairing)) is None:
            continue
        if not (evidence := next((each for other, each in seen if _agree(paired, other)), None)):
            change = paired.difference
            evidence = Evidence(change.a, change.b, change, paired.worse, measure.scale)
            seen.append((paired, evidence))
        found[name] = evidence
    return found


def _agree(first: Paired, second: Paired) -> bool:
    """Whether two scores have the same values on every task."""
    if not first.ids or first.ids != second.ids or first.difference.scale != second.difference.scale:
        return False
    unit = first.difference.scale.unit(first.difference.a)
    return bool(np.abs(first.values - second.values).max() <= ROUNDING * unit)


class HolmFamily:
    """All the tests of one gate, under Holm's correction.

    A test in which too few tasks differ can't give a false alarm, so it takes no share of alpha (Tarone, 1990).
    """

    def __init__(self, all_evidence: Sequence[Evidence], rules: Rules) -> None:
        self._rules, self._log_alpha = rules, math.log(rules.alpha)
        members = {
            each: log_p
            for each in all_evidence
            if (log_p := each.log_p(rules)) is not None
            and each.paired
            and each.paired.log_smallest_p <= self._log_alpha
        }
        self._adjusted = dict(zip(members, holm(list(members.values())), strict=True))

    def check(self, grader: str | None, evidence: Evidence, infrastructure_differs: bool) -> GateCheck:
        """Decide whether one score's drop blocks. `grader` is None for the cell's own score."""
        rules, paired, log_p = self._rules, evidence.paired, evidence.log_p(self._rules)
        tests = len(self._adjusted) + (evidence not in self._adjusted)
        adjusted = None if log_p is None else self._adjusted.get(evidence, min(0.0, log_p + math.log(tests)))
        significant = adjusted is not None and adjusted <= self._log_alpha
        scale, change = evidence.scale, evidence.score - evidence.baseline
        severity, unit = rules.severity(evidence.baseline, evidence.score, scale), scale.unit(evidence.baseline)
        noise = infrastructure_differs and severity != "none" and abs(change) <= (rules.noise_band + ROUNDING) * unit
        detectable = paired.detectable(rules.alpha / tests) if paired and log_p is not None else None
        return GateCheck(
            grader=grader,
            baseline=evidence.baseline,
            score=evidence.score,
            difference=paired.value if paired else change,
            ci95=paired.ci95 if paired else None,
            test=paired.test if paired and log_p is not None else None,
            p_value=probability(log_p),
            log10_p_value=log10(log_p),
            p_adjusted=probability(adjusted),
            log10_p_adjusted=log10(adjusted),
            insufficient_data=log_p is None,
            significant=significant,
            severity=severity,
            within_noise_band=noise,
            underpowered=detectable is None
            or detectable - ROUNDING * unit > rules.moderate * abs(evidence.baseline) > 0,
            detectable=detectable,
            blocking=severity in ("moderate", "severe") and (significant or log_p is None) and not noise,
            regressed=list(evidence.regressed),
            improved=paired.only_b if paired else 0,
            scale=scale,
        )
