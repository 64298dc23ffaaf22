"""Decides which cells block, given a run's results, the baselines and the rules. It reads and writes nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from owed_loaders.errors import count
from owed_runner.checkpoint.attempts import AttemptEntry, Description
from owed_runner.gate.baselines import Baseline, Baselines
from owed_runner.gate.result import SEVERITIES, CellStatus, Gate, GateCell, GateCheck, Rules, Severity
from owed_runner.gate.significance import Evidence, HolmFamily, evidence_of
from owed_runner.planning.plan import CellState
from owed_runner.records.record import Status
from owed_runner.results.compare import identity
from owed_runner.results.compare.difference import ROUNDING
from owed_runner.results.compare.pairing import Pairing, TaskResult, pair_tasks, task_results
from owed_runner.results.document import p_text


@dataclass(frozen=True)
class CellResults:
    """All that the gate needs to know about one cell of the run."""

    model: str
    benchmark: str
    tasks: list[TaskResult]
    identity: identity.Identity
    infrastructure: Description
    min_score: float | None = None
    infra_errors: int = 0
    grader_errors: int = 0
    narrowed: bool = False
    """Whether `--limit` left tasks out. The baseline's other tasks then don't count as gone."""

    @property
    def trials(self) -> int:
        return len(self.tasks) * self.identity.repeats

    @cached_property
    def scored(self) -> int:
        return sum(task.scored for task in self.tasks)

    @cached_property
    def score(self) -> float | None:
        return sum(task.passed for task in self.tasks) / self.scored if self.scored else None


def cell_results_of(state: CellState, attempts: Sequence[AttemptEntry]) -> CellResults:
    cell, index = state.cell, state.index
    return CellResults(
        cell.model_name,
        cell.benchmark.name,
        task_results(state),
        identity.identity_of(cell),
        identity.infrastructure_of(state, attempts),
        cell.benchmark.section.min_score,
        int(index.has(Status.INFRA_ERROR, state.answers).sum()),
        int(index.has(Status.GRADER_ERROR, state.grades).any(axis=0).sum()),
        len(state) < len(cell.benchmark.tasks) * cell.repeats,
    )


def too_much_owed(scored: int, trials: int, max_owed: float) -> str | None:
    """Why a cell has too few scored trials to be gated or saved as a baseline, or None if it has enough."""
    if not scored:
        return f"nothing is gradable: none of its {count(trials, 'trial')} is scored"
    if (owed := trials - scored) > max_owed * trials + ROUNDING:
        return f"{owed:,} of its {trials:,} trials are still owed, and --max-owed allows {max_owed:.0%}"
    return None


def decide_gate(results: Sequence[CellResults], baselines: Baselines, rules: Rules, run: str, file: str) -> Gate:
    """Decide on every cell, and on the run as a whole. `run` and `file` are only used to name them in the result."""
    known = baselines.by_cell()
    cases = [_CellCase(each, known.get((rules.against or each.model, each.benchmark)), rules) for each in results]
    family = HolmFamily([each for case in cases for each in case.evidence.values()], rules)
    cells = [case.decide(family) for case in cases]
    missing = [cell for cell in cells if cell.kind is None]
    blocking, incomplete = (sum(cell.status == status for cell in cells) for status in ("blocked", "incomplete"))
    code = 1 if blocking or (missing and rules.require_baselines) else 3 if incomplete else 0
    severity = max((cell.severity for cell in cells), key=SEVERITIES.index)
    checked = sum(bool(cell.checks) for cell in cells)
    warnings = [_no_baseline_warning(cell, baselines, file) for cell in missing]
    return Gate(
        run, file, not code, code, severity, checked, len(missing), blocking, incomplete, cells, warnings, rules
    )


def _no_baseline_warning(cell: GateCell, baselines: Baselines, file: str) -> str:
    other = next((each.model for each in baselines.baselines if each.benchmark == cell.benchmark), None)
    alternative = f", or hold it to another model's, as with --against {other}" if other else ""
    return f"{cell.name} has no baseline in {file}. Add one with `owed baseline save`{alternative}."


@dataclass(frozen=True)
class _CellCase:
    """One cell with its baseline.

    All cells' `evidence` is gathered before any `decide`, since their tests are corrected together.
    """

    current: CellResults
    baseline: Baseline | None
    rules: Rules

    @cached_property
    def unfinished(self) -> str | None:
        return too_much_owed(self.current.scored, self.current.trials, self.rules.max_owed)

    @cached_property
    def pairing(self) -> Pairing:
        return pair_tasks(self.baseline.tasks, self.current.tasks) if self.baseline else Pairing([], [], [], 0, 0, 0)

    @cached_property
    def evidence(self) -> dict[str | None, Evidence]:
        if self.baseline is None or self.unfinished:
            return {}
        return evidence_of(self.baseline.tasks, self.current.tasks, self.pairing)

    @cached_property
    def canaries(self) -> list[tuple[TaskResult, TaskResult]]:
        """The tasks that passed in a canary baseline, each as a pair of its result then and its result now."""
        every = [*zip(self.pairing.a, self.pairing.b, strict=True), *self.pairing.unscored]
        if not self.baseline or self.baseline.kind != "canary":
            return []
        # A task that was reworded under the same id is not paired, but must still pass.
        paired_before, paired_now = ({pair[side].id for pair in every} for side in (0, 1))
        rest = {task.id: task for task in self.current.tasks if task.id not in paired_now}
        every += [
            (task, rest[task.id]) for task in self.baseline.tasks if task.id not in paired_before and task.id in rest
        ]
        return [pair for pair in every if pair[0].passed]

    def decide(self, family: HolmFamily) -> GateCell:
        current, baseline = self.current, self.baseline
        comparable = baseline if current.scored else None
        infrastructure_changes = (
            identity.infrastructure_differences(comparable.infrastructure, current.infrastructure) if comparable else []
        )
        checks = [
            family.check(name, evidence, bool(infrastructure_changes)) for name, evidence in self.evidence.items()
        ]
        failed_canaries = [after.id for before, after in self.canaries if _canary_failed(before, after)]
        blocking = list(self._blocking_reasons(checks, failed_canaries))
        incomplete = list(self._incomplete_reasons())
        status: CellStatus = (
            "blocked" if blocking else "incomplete" if incomplete else "passed" if baseline else "skipped"
        )
        regressed = [each for check in checks if check.blocking or check.grader is None for each in check.regressed]
        return GateCell(
            model=current.model,
            benchmark=current.benchmark,
            status=status,
            kind=baseline.kind if baseline else None,
            severity=_severity(checks, bool(blocking), bool(failed_canaries)),
            score=current.score,
            min_score=current.min_score,
            trials=current.trials,
            owed=current.trials - current.scored,
            infra_error_rate=current.infra_errors / current.trials,
            grader_error_rate=current.grader_errors / current.trials,
            tasks=len(self.pairing.a),
            left_out=self.pairing.left_out,
            p_value=checks[0].p_value if checks else None,
            insufficient_data=checks[0].insufficient_data if checks else True,
            underpowered=any(check.underpowered for check in checks),
            checks=checks,
            regressed=list(dict.fromkeys([*failed_canaries, *regressed])),
            reasons=blocking + incomplete,
            notes=list(self._notes(checks)) if checks else [],
            recipe_differences=identity.identity_differences(baseline.identity, current.identity) if baseline else [],
            infrastructure_differences=infrastructure_changes,
        )

    def _blocking_reasons(self, checks: Sequence[GateCheck], failed_canaries: Sequence[str]) -> Iterator[str]:
        for check in self._distinct(checks):
            if check.blocking:
                yield f"{_drop_text(check)}: a {check.severity} drop ({_significance_text(check)})"
        if failed_canaries:
            yield f"{count(len(failed_canaries), 'task')} that passed in the canary baseline now failed"
        uncompared = self.pairing.changed + (0 if self.current.narrowed else self.pairing.only_in_a)
        total = len(self.baseline.tasks) if self.baseline else 0
        expected = min(total, len(self.current.tasks)) if self.current.narrowed else total
        if self.current.narrowed and not self.pairing.a and not self.pairing.unscored:
            uncompared = expected
        if not self.unfinished and uncompared > self.rules.max_owed * expected + ROUNDING:
            yield (
                f"{uncompared:,} of the baseline's {count(total, 'task')} could not be compared, being changed or "
                f"gone, and --max-owed allows {self.rules.max_owed:.0%}. If that is meant, run "
                "`owed baseline save --force`"
            )
        score, floor = self.current.score, self.current.min_score
        if not self.unfinished and score is not None and floor is not None and score < floor - ROUNDING:
            yield f"the score, {score:.1%}, is below min_score, {floor:.1%}"

    def _incomplete_reasons(self) -> Iterator[str]:
        if self.unfinished:
            yield self.unfinished
        elif unscored_canaries := sum(not after.scored for _, after in self.canaries):
            yield f"no result yet for {count(unscored_canaries, 'task')} that passed in the canary baseline"

    def _notes(self, checks: Sequence[GateCheck]) -> Iterator[str]:
        """What the reader should know about the cell, apart from why it is blocked or incomplete."""
        for check in self._distinct(checks):
            if check.within_noise_band:
                band = f"within the noise band of {100 * self.rules.noise_band:g} points for changed infrastructure"
                yield f"flagged: {_drop_text(check)}, which is {band}"
            elif check.severity != "none" and not check.blocking:
                why = f"a minor drop, below {100 * self.rules.moderate:g}%" if check.severity == "minor" else None
                yield f"{_drop_text(check)}: {why or 'not significant'} ({_significance_text(check)})"
        if not any(check.blocking for check in checks) and (weak := next((c for c in checks if c.underpowered), None)):
            yield _underpowered_note(weak, len(self.pairing.a), self.rules)
        yield from _pairing_notes(self.pairing)
        if self.baseline and (
            gone := sorted(self.baseline.identity.checks.keys() ^ self.current.identity.checks.keys())
        ):
            yield f"graders that only one side has were not checked: {', '.join(gone)}"

    def _distinct(self, checks: Sequence[GateCheck]) -> list[GateCheck]:
        """Drop the checks that repeat an earlier one, as that of a lone pass/fail grader repeats the score's."""
        first = {self.evidence[check.grader]: check for check in reversed(checks)}
        return [check for check in checks if first[self.evidence[check.grader]] is check]


def _canary_failed(before: TaskResult, after: TaskResult) -> bool:
    """Whether a task always passed and now has failed, or sometimes passed and now never does."""
    return after.passed < after.scored and (before.passed == before.scored or not after.passed)


def _severity(checks: Sequence[GateCheck], blocked: bool, failed_canaries: bool) -> Severity:
    if failed_canaries or any(check.blocking and check.severity == "severe" for check in checks):
        return "severe"
    dropped = any(check.severity != "none" and not check.within_noise_band for check in checks)
    return "moderate" if blocked else "minor" if dropped else "none"


def _drop_text(check: GateCheck) -> str:
    what = "the score" if check.grader is None else f"grader {check.grader}"
    return f"{what} fell from {check.baseline:.1%} to {check.score:.1%}"


def _significance_text(check: GateCheck) -> str:
    if check.insufficient_data:
        return "insufficient data for a test, so the thresholds decide"
    plain, adjusted = p_text(check.log10_p_value), p_text(check.log10_p_adjusted)
    return f"p = {plain}" + f", or {adjusted} after Holm's correction" * (plain != adjusted)


def _underpowered_note(check: GateCheck, tasks: int, rules: Rules) -> str:
    if check.detectable is None:
        return f"underpowered: no test is valid on {count(tasks, 'paired task')}, so the thresholds decide"
    of = "" if check.grader is None else f" in grader {check.grader}"
    return (
        f"underpowered: {count(tasks, 'task')} can show a drop{of} of about {100 * check.detectable:.1f} points, "
        f"and a moderate one is {100 * rules.moderate * check.baseline:.1f}"
    )


def _pairing_notes(pairing: Pairing) -> Iterator[str]:
    reasons = {
        "still owed": len(pairing.unscored),
        "with a changed question": pairing.changed,
        "only in the baseline": pairing.only_in_a,
        "not in the baseline": pairing.only_in_b,
    }
    if parts := ", ".join(f"{number:,} {reason}" for reason, number in reasons.items() if number):
        yield f"{count(pairing.left_out, 'task')} left out: {parts}"
    if not pairing.a:
        yield "no task is shared with the baseline, so the two overall scores were compared"
    if pairing.targets_changed:
        yield f"the targets of {count(pairing.targets_changed, 'task')} have changed since the baseline"
