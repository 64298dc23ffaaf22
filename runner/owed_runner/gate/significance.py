"""Tests whether each score has dropped, by a paired test that is corrected for how many scores the gate tests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from owed_runner.gate.result import GateCheck, Rules
from owed_runner.results.compare.difference import ROUNDING, Difference, Values, difference, holm, log10, probability
from owed_runner.results.compare.pairing import Pairing, TaskResult, values_of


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

    def log_p(self, rules: Rules) -> float | None:
        """The one-sided log p-value for a drop.

        It is None if the tasks are so few that even a drop in all would not be significant.
        """
        return self.paired.log_p(-1) if self.paired and 0.5**self.paired.tasks <= rules.alpha else None


def evidence_of(
    before: Sequence[TaskResult], now: Sequence[TaskResult], pairing: Pairing
) -> dict[str | None, Evidence]:
    """The evidence for a cell's score, under the key None, and for each grader that both sides have.

    Each side must have a scored task. If they share none, the evidence is only their overall means.
    """
    names = [None, *(name for name in now[0].graders if name in before[0].graders)]
    if not pairing.a:
        scored = [task for task in now if task.scored]
        means = {name: (float(values_of(before, name).mean()), float(values_of(scored, name).mean())) for name in names}
        shared = {pair: Evidence(*pair) for pair in means.values()}
        return {name: shared[pair] for name, pair in means.items()}
    seen: list[tuple[Values, Evidence]] = []
    found = {}
    for name in names:
        both = np.stack([values_of(pairing.a, name), values_of(pairing.b, name)])
        if not (evidence := next((each for values, each in seen if np.abs(values - both).max() <= ROUNDING), None)):
            paired, worse = difference(both[0], both[1]), np.flatnonzero(both[0] - both[1] > ROUNDING)
            evidence = Evidence(paired.a, paired.b, paired, [pairing.b[at].id for at in worse])
            seen.append((both, evidence))
        found[name] = evidence
    return found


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
        severity, drop = rules.severity(evidence.baseline, evidence.score), evidence.baseline - evidence.score
        noise = infrastructure_differs and severity != "none" and drop <= rules.noise_band + ROUNDING
        detectable = paired.detectable(rules.alpha / tests) if paired and log_p is not None else None
        return GateCheck(
            grader=grader,
            baseline=evidence.baseline,
            score=evidence.score,
            difference=paired.value if paired else -drop,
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
            underpowered=detectable is None or detectable - ROUNDING > rules.moderate * evidence.baseline > 0,
            detectable=detectable,
            blocking=severity in ("moderate", "severe") and (significant or log_p is None) and not noise,
            regressed=list(evidence.regressed),
            improved=paired.only_b if paired else 0,
        )
