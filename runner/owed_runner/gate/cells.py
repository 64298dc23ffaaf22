"""Decides whether one cell blocks, given its results, its baseline and the rules."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from owed_loaders.errors import count
from owed_runner.checkpoint.attempts import AttemptEntry, Description
from owed_runner.gate.baselines import Baseline
from owed_runner.gate.findings import drop_notes, drop_reasons, min_score_reasons, severity_of
from owed_runner.gate.result import CellStatus, GateCell, GateCheck, Rules
from owed_runner.gate.significance import Evidence, HolmFamily, evidence_of
from owed_runner.records.record import Status
from owed_runner.results.compare import identity
from owed_runner.results.compare.pairing import Pairing, TaskResult, pair_tasks
from owed_runner.results.measures.base import CellData, Measure, NoScore
from owed_runner.results.measures.headline import headline_of
from owed_runner.results.measures.means import PASS_RATE, GraderMean
from owed_runner.results.samples import sample_text
from owed_runner.sweep.scale import ROUNDING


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
    """Whether `--limit` or `stop_when` left tasks out. The baseline's other tasks then don't count as gone."""
    measure: Measure = PASS_RATE
    score: float | None = None
    why_no_score: str | None = None
    """Set if it has scored trials and yet no score, as when its metric breaks."""
    is_sampled: bool = False
    """Whether `stop_when` chose its tasks, so that its tests must be sequential."""
    sample_text: str | None = None

    @property
    def trials(self) -> int:
        return len(self.tasks) * self.identity.repeats

    @cached_property
    def scored(self) -> int:
        return sum(task.scored for task in self.tasks)


def cell_results_of(data: CellData, attempts: Sequence[AttemptEntry]) -> CellResults:
    state, measure = data.state, headline_of(data)
    cell, index = state.cell, state.index
    try:
        score = measure.value(data)
        why_no_score = f"no trial has a value of {measure.name}" if score is None and state.scored.any() else None
    except NoScore as error:
        score, why_no_score = None, str(error)
    return CellResults(
        cell.model_name,
        cell.benchmark.name,
        list(itertools.compress(measure.task_results(data), state.used[:: cell.repeats])),
        identity.identity_of(cell),
        identity.infrastructure_of(state, attempts),
        cell.benchmark.section.min_score,
        int(index.has(Status.INFRA_ERROR, state.answers).sum()),
        int(index.has(Status.GRADER_ERROR, state.grades).any(axis=0).sum()),
        int(state.used.sum()) < len(cell.benchmark.tasks) * cell.repeats,
        measure,
        score,
        why_no_score,
        state.is_sampled,
        sample_text(state),
    )


def too_much_owed(scored: int, trials: int, max_owed: float) -> str | None:
    """Why a cell has too few scored trials to be gated or saved as a baseline, or None if it has enough."""
    if not scored:
        return f"nothing is gradable: none of its {count(trials, 'trial')} is scored"
    if (owed := trials - scored) > max_owed * trials + ROUNDING:
        return f"{owed:,} of its {trials:,} trials are still owed, and --max-owed allows {max_owed:.0%}"
    return None


@dataclass(frozen=True)
class CellCase:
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
        if self.baseline is None:
            return Pairing([], [], [], 0, 0, 0)
        is_sequential = self.baseline.sampled or self.current.is_sampled
        return replace(pair_tasks(self.baseline.tasks, self.current.tasks), is_sequential=is_sequential)

    @property
    def evidence(self) -> dict[str | None, Evidence]:
        """The evidence for the cell's score, under the key None, and for each grader that the baseline has too."""
        return self._tested[0]

    @property
    def is_paired(self) -> bool:
        return None in self.evidence and self.evidence[None].paired is not None

    @cached_property
    def infrastructure_changes(self) -> list[str]:
        if self.baseline is None or not self.current.scored:
            return []
        return identity.infrastructure_differences(self.baseline.infrastructure, self.current.infrastructure)

    @cached_property
    def _tested(self) -> tuple[dict[str | None, Evidence], str | None]:
        """The evidence, and the reason if there is none for the cell's score, which must then not pass the gate."""
        current, baseline = self.current, self.baseline
        if baseline is None or self.unfinished:
            return {}, current.why_no_score
        stored = baseline.identity.grader_scales
        means = (GraderMean(name, scale) for name, scale in current.identity.grader_scales.items())
        graders: dict[str | None, Measure] = {each.name: each for each in means if each.fits(stored)}
        why = current.why_no_score
        if not why and not baseline.holds(current.measure):
            why = (
                f"its baseline was saved without {current.measure.name} as it is now. Run `owed baseline save --force`"
            )
        if not why:
            try:
                return evidence_of(
                    {None: current.measure, **graders}, baseline.tasks, current.tasks, self.pairing
                ), None
            except NoScore as error:
                why = f"{error}. If the baseline is out of date, run `owed baseline save --force`"
        return evidence_of(graders, baseline.tasks, current.tasks, self.pairing), why

    @cached_property
    def _lost_values(self) -> int:
        """On how many shared tasks the score had a value in the baseline and has none now, though they are scored."""
        has_value = self.current.measure.has_value
        return sum(has_value(a) and not has_value(b) for a, b in zip(self.pairing.a, self.pairing.b, strict=True))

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
        infrastructure_differs = bool(self.infrastructure_changes)
        checks = [family.check(name, evidence, infrastructure_differs) for name, evidence in self.evidence.items()]
        own = checks[0] if None in self.evidence else None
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
            severity=severity_of(checks, bool(blocking), bool(failed_canaries)),
            score=current.score,
            min_score=current.min_score,
            trials=current.trials,
            owed=current.trials - current.scored,
            infra_error_rate=current.infra_errors / current.trials,
            grader_error_rate=current.grader_errors / current.trials,
            tasks=len(self.pairing.a),
            left_out=self.pairing.left_out,
            p_value=own.p_value if own else None,
            insufficient_data=own.insufficient_data if own else True,
            underpowered=any(check.underpowered for check in checks),
            checks=checks,
            regressed=list(dict.fromkeys([*failed_canaries, *regressed])),
            reasons=blocking + incomplete,
            notes=[*self._sample_notes(), *(self._notes(checks) if checks else ())],
            recipe_differences=identity.identity_differences(baseline.identity, current.identity) if baseline else [],
            infrastructure_differences=self.infrastructure_changes,
            score_name=current.measure.name,
            scale=current.measure.scale,
        )

    def _blocking_reasons(self, checks: Sequence[GateCheck], failed_canaries: Sequence[str]) -> Iterator[str]:
        yield from drop_reasons(self._distinct(checks))
        if not self.unfinished and (why := self._tested[1]):
            yield f"the score can't be checked: {why}"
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
        if not self.unfinished and self._lost_values > self.rules.max_owed * expected + ROUNDING:
            yield f"{self._lost_values_text()}, and --max-owed allows {self.rules.max_owed:.0%}"
        if not self.unfinished:
            yield from min_score_reasons(self.current.score, self.current.min_score, self.current.measure.scale)

    def _lost_values_text(self) -> str:
        tasks, name = count(self._lost_values, "task"), self.current.measure.name
        return f"{tasks} that counted towards {name} in the baseline now failed or gave no readable answer"

    def _incomplete_reasons(self) -> Iterator[str]:
        if self.unfinished:
            yield self.unfinished
        elif unscored_canaries := sum(not after.scored for _, after in self.canaries):
            yield f"no result yet for {count(unscored_canaries, 'task')} that passed in the canary baseline"

    def _sample_notes(self) -> Iterator[str]:
        if self.current.sample_text:
            yield f"it is {self.current.sample_text}"
        if self.baseline and self.baseline.sampled:
            yield f"its baseline is a sample of {count(len(self.baseline.tasks), 'task')}"

    def _notes(self, checks: Sequence[GateCheck]) -> Iterator[str]:
        """What the reader should know about the cell, apart from why it is blocked or incomplete."""
        yield from drop_notes(self._distinct(checks), len(self.pairing.a), self.rules)
        yield from _pairing_notes(self.pairing)
        if self._lost_values:
            yield f"left out of the score: {self._lost_values_text()}"
        before, now = self.baseline.identity.grader_scales if self.baseline else {}, self.current.identity.grader_scales
        if gone := sorted(before.keys() ^ now.keys()):
            yield f"graders that only one side has were not checked: {', '.join(gone)}"
        if rescaled := [name for name, scale in now.items() if before.get(name, scale) != scale]:
            yield f"graders whose range or direction has changed were not checked: {', '.join(rescaled)}"

    def _distinct(self, checks: Sequence[GateCheck]) -> list[GateCheck]:
        """Drop the checks that repeat an earlier one, as that of a lone pass/fail grader repeats the score's."""
        first = {self.evidence[check.grader]: check for check in reversed(checks)}
        return [check for check in checks if first[self.evidence[check.grader]] is check]


def _canary_failed(before: TaskResult, after: TaskResult) -> bool:
    """Whether a task always passed and now has failed, or sometimes passed and now never does."""
    return after.passed < after.scored and (before.passed == before.scored or not after.passed)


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
