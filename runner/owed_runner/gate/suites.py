"""Decides whether a suite blocks, from the cells of its members and their baselines. It has no baseline of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from owed_loaders.errors import listing
from owed_runner.gate.cells import CellCase
from owed_runner.gate.findings import drop_notes, drop_reasons, min_score_reasons, severity_of
from owed_runner.gate.result import CellStatus, GateCheck, GateSuite, Rules
from owed_runner.gate.significance import Evidence, HolmFamily
from owed_runner.planning.suites import Suite
from owed_runner.results.suites import suite_difference, suite_score


@dataclass(frozen=True)
class SuiteCase:
    """One model's suite. `members` has the cells that the sweep gives this model, by benchmark."""

    model: str
    suite: Suite
    members: dict[str, CellCase]
    rules: Rules

    @cached_property
    def evidence(self) -> Evidence | None:
        own = {name: case.evidence.get(None) for name, case in self.members.items()}
        paired = suite_difference(self.suite, {name: each.paired for name, each in own.items() if each and each.paired})
        return Evidence(paired.a, paired.b, paired, scale=self.suite.scale) if paired else None

    def decide(self, family: HolmFamily) -> GateSuite:
        suite, members = self.suite, self.members
        score = suite_score(suite, {name: case.current.score for name, case in members.items()})
        lacking = [name for name in suite.terms if name not in members]
        unfinished = [name for name, case in members.items() if case.unfinished]
        owing = [name for name, case in members.items() if case.current.scored < case.current.trials]
        infrastructure_differs = any(case.infrastructure_changes for case in members.values())
        checks = [family.check(None, self.evidence, infrastructure_differs)] if self.evidence else []
        blocking = list(drop_reasons(checks))
        blocking += [] if unfinished else min_score_reasons(score, suite.section.min_score, suite.scale)
        incomplete = [f"too much is still owed in {listing(unfinished, 5)}"] * bool(unfinished and not lacking)
        status: CellStatus = (
            "blocked" if blocking else "incomplete" if incomplete else "passed" if checks else "skipped"
        )
        return GateSuite(
            model=self.model,
            suite=suite.name,
            status=status,
            severity=severity_of(checks, bool(blocking)),
            score=score,
            min_score=suite.section.min_score,
            scale=suite.scale,
            complete=score is not None and not owing,
            tasks=self._tasks,
            p_value=checks[0].p_value if checks else None,
            checks=checks,
            reasons=blocking + incomplete,
            notes=list(self._notes(checks, lacking, [] if unfinished else owing)),
        )

    @property
    def _tasks(self) -> int:
        return self.evidence.paired.tasks if self.evidence and self.evidence.paired else 0

    def _notes(self, checks: Sequence[GateCheck], lacking: Sequence[str], owing: Sequence[str]) -> Iterator[str]:
        yield from drop_notes(checks, self._tasks, self.rules)
        if lacking:
            yield f"incomplete, so it is not checked: the sweep doesn't test this model on {listing(lacking, 5)}"
        elif untested := [name for name, case in self.members.items() if not (case.unfinished or case.is_paired)]:
            yield f"it is not compared with a baseline, since {listing(untested, 5)} could not be"
        if owing:
            yield f"unfinished: trials of {listing(owing, 5)} are still owed"
