"""The planner: keys wanted, minus keys with a final record. It is pure, and dry runs and real runs both use it."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from owed_runner.checkpoint.checkpoint import Checkpoint, Index
from owed_runner.checkpoint.partial_replies import PartialReplies
from owed_runner.checkpoint.run import Run
from owed_runner.grading.checks import SEES_TOOL_CALLS, Check
from owed_runner.models.outcome import read_payload
from owed_runner.planning.answers import Answers, find_answers, valid_records
from owed_runner.planning.benchmarks import Benchmark
from owed_runner.planning.cells import Cell
from owed_runner.planning.continuing import ContinuationStarts, WaitingTrials, starts_of, waiting_of
from owed_runner.planning.draws import ReplySelection
from owed_runner.planning.limit_variants import ReplyGroup
from owed_runner.planning.stopping.samples import Sample
from owed_runner.planning.stopping.states import up_to_stopping_points
from owed_runner.records import keys
from owed_runner.records.keys import Keys, Mask, Positions
from owed_runner.records.record import Status
from owed_runner.solvers.base import TrialsToBuy

_PAYLOADS_AT_ONCE = 4096
NO_ANSWER = keys.text_digest("failed for good")
"""In a pairwise grade's key, it replaces the digest of the opponent's answer if that trial failed for good."""


@dataclass(frozen=True, eq=False)
class CellState:
    """The keys that a cell wants, and the records that the checkpoint has for them.

    Each column has one entry a trial. Trial `t` is task `t // repeats`, repeat `t % repeats`.
    """

    cell: Cell
    index: Index
    answer_keys: Keys
    """Each trial's own key. A trial that keeps a reply from another token limit has that reply's key instead."""
    answers: Positions
    """The position in the index of each answer's record, or -1."""
    grades: Positions
    """The same for the grades, with a row for each check."""
    set_aside: Positions
    """The position of a record that would be the answer, but is flawed or holds for another context length, or -1."""
    selections: Mapping[ReplyGroup, ReplySelection] = field(default_factory=dict)
    """For each group that may have records under other token limits. They cover all tasks, even under `--limit`."""
    checkpoint: Checkpoint | None = None
    """The checkpoint that `answer_digests` was given when the grades were looked up."""
    opponents: Mapping[int, "CellState"] = field(default_factory=dict)
    """By the row of each pairwise check: the answers, without grades, of the model that it compares with."""
    sample: Sample | None = None
    """Under `stop_when`: the tasks that it uses. The columns above then leave out the records of all the others."""
    before_sampling: "CellState | None" = None

    @property
    def whole(self) -> "CellState":
        """The state with every stored record, as it would be without `stop_when`."""
        return self if self.before_sampling is None else self.before_sampling

    @cached_property
    def used(self) -> Mask:
        """The trials that count towards the cell's score, or may still do so."""
        return self.sample.first(self.sample.most) if self.sample else np.ones(len(self), np.bool_)

    @property
    def has_stopped_early(self) -> bool:
        return bool(self.sample and self.sample.has_stopped_early)

    @property
    def is_sampled(self) -> bool:
        """Whether the cell has `stop_when`, and only some of its trials are scored."""
        return self.sample is not None and not self.scored.all()

    @property
    def is_finished(self) -> bool:
        return self.has_stopped_early or bool(self.scored.all())

    def __len__(self) -> int:
        return len(self.answers)

    def limited(self, limit: int | None) -> "CellState":
        """The state of only the tasks that `--limit` selects."""
        return self if limit is None else self.first(self.cell.benchmark.tasks.count_within(limit))

    def first(self, tasks: int) -> "CellState":
        """The state of only its first tasks. Those are no random sample, so `stop_when` doesn't apply to them."""
        if (end := tasks * self.cell.repeats) >= len(self):
            return self
        if self.before_sampling is not None:
            return self.before_sampling.first(tasks)
        columns = self.answer_keys[:end], self.answers[:end], self.grades[:, :end], self.set_aside[:end]
        opponents = {row: each.first(tasks) for row, each in self.opponents.items()}
        return CellState(self.cell, self.index, *columns, self.selections, self.checkpoint, opponents)

    def is_own_opponent(self, row: int) -> bool:
        """Whether this is the cell that the check in this row compares the others with."""
        return row in self.opponents and self.opponents[row].cell.model_name == self.cell.model_name

    @cached_property
    def sources(self) -> Positions:
        """The position of the stored reply that each trial's answer is to be cut or continued from, or -1."""
        if not self.selections:
            return keys.filled(-1, len(self))
        sources = np.full(len(self.cell.benchmark.tasks) * self.cell.repeats, -1)
        for group, selection in self.selections.items():
            sources[group.trials] = selection.sources
        return sources[: len(self)]

    @cached_property
    def can_be_cut(self) -> Mask:
        """The trials whose answer is the start of a stored reply."""
        found = np.zeros(len(self), np.bool_)
        for group in self.selections:
            trials = group.trials[group.trials < len(self)]
            found[trials] = self.index.completion_tokens[self.sources[trials]] >= group.limit
        return found

    @cached_property
    def from_other_limits(self) -> Mask:
        """The trials whose answers are stored under another token limit."""
        found = np.zeros(len(self.cell.benchmark.tasks) * self.cell.repeats, np.bool_)
        for group, selection in self.selections.items():
            found[group.trials] = selection.from_variant
        return found[: len(self)]

    @cached_property
    def was_tried(self) -> Mask:
        return (self.answers >= 0) | (self.set_aside >= 0)

    @cached_property
    def replied(self) -> Mask:
        return self.index.has(Status.OK, self.answers)

    @cached_property
    def timed_out(self) -> Mask:
        """A timeout counts only until the benchmark's limit is raised above the one that it had."""
        limit = self.cell.benchmark.section.timeout or np.inf
        return self.index.has(Status.TIMEOUT, self.answers) & (self.index.limit[self.answers] >= limit)

    @cached_property
    def failed_for_good(self) -> Mask:
        """The trials that ended with no reply and are not owed again. They count against the model, with no grade."""
        return self.index.has(Status.FAILED, self.answers) | self.timed_out

    @cached_property
    def settled(self) -> Mask:
        """The trials that are owed no answer."""
        return self.replied | self.failed_for_good

    @cached_property
    def has_grade(self) -> Mask:
        """With a row for each check."""
        return self.index.has(Status.OK, self.grades) | self.grader_timed_out

    @cached_property
    def grader_timed_out(self) -> Mask:
        """With a row for each check: the replies that fail because the check timed out on them."""
        return self.index.has(Status.TIMEOUT, self.grades)

    @cached_property
    def graded(self) -> Mask:
        """The trials that have a grade from every check."""
        every: Mask = np.logical_and.reduce(self.has_grade)
        return every

    @cached_property
    def scored(self) -> Mask:
        return self.graded | self.failed_for_good

    @cached_property
    def is_owed(self) -> Mask:
        """The trials without a score that a run of the sweep would give one."""
        return ~self.scored & self.replied if self.cell.is_retired else ~self.scored & self.used

    @cached_property
    def passed(self) -> Mask:
        """The graded trials that pass every required check."""
        every: Mask = np.logical_and.reduce(self.index.passed[self.grades[self.cell.benchmark.required]])
        return self.graded & every


def states_in(run: Run, cells: Sequence[Cell]) -> list[CellState]:
    """The state of a sweep's cells in its run, where replies that were bought under other token limits count too.

    `stop_when` may compare a cell with another, so for just some of a benchmark's cells, use only each `whole` state.
    """
    return up_to_stopping_points(look_up(cells, run.checkpoint.index, None if run.reads_as_first_release else run))


def look_up(cells: Sequence[Cell], index: Index, run: Run | None = None) -> list[CellState]:
    """Compute the keys of these cells' answers and grades, and find them all in the index at once.

    Without the index's `run`, only each trial's own key is looked up.
    """
    answers, checkpoint = find_answers(cells, index, run), run.checkpoint if run else None
    opponents = _opponents_of(cells, answers, index, run)
    wanted = [
        each
        for cell, found, others in zip(cells, answers, opponents, strict=True)
        for each in _grade_keys(cell, found, others, index, checkpoint)
    ]
    found_grades = zip(wanted, index.find([of_check for _, of_check in wanted]), strict=True)
    states = []
    for cell, found, others in zip(cells, answers, opponents, strict=True):
        grades = np.full((len(cell.benchmark.checks), len(found.keys)), -1)
        for row, ((trials, of_check), records) in enumerate(itertools.islice(found_grades, len(grades))):
            valid, timeout = valid_records(cell, index, of_check, records), cell.benchmark.checks[row].timeout
            has_more_time = index.has(Status.TIMEOUT, valid) & (index.limit[valid] < timeout)
            grades[row, trials] = np.where(has_more_time, -1, valid)
        columns = found.keys, found.records, grades, found.set_aside
        states.append(CellState(cell, index, *columns, found.selections, checkpoint, others))
    return states


def _opponents_of(
    cells: Sequence[Cell], answers: Sequence[Answers], index: Index, run: Run | None
) -> list[dict[int, CellState]]:
    """Each cell's `CellState.opponents`. An opponent that is not among the cells is looked up too."""
    compared = {cell.benchmark for cell in cells if cell.benchmark.opponents}
    found = {
        (cell.benchmark, cell.model_name): (cell, own)
        for cell, own in zip(cells, answers, strict=True)
        if cell.benchmark in compared
    }
    others = [
        Cell(solver, benchmark)
        for benchmark in compared
        for solver in benchmark.opponents.values()
        if (benchmark, solver.name) not in found
    ]
    for cell, own in zip(others, find_answers(others, index, run) if others else (), strict=True):
        found[cell.benchmark, cell.model_name] = cell, own
    states = {
        name: CellState(cell, index, own.keys, own.records, np.full((0, len(own.keys)), -1), own.set_aside)
        for name, (cell, own) in found.items()
    }
    return [
        {row: states[cell.benchmark, solver.name] for row, solver in cell.benchmark.opponents.items()} for cell in cells
    ]


def _grade_keys(
    cell: Cell, answers: Answers, opponents: Mapping[int, CellState], index: Index, checkpoint: Checkpoint | None
) -> Iterator[tuple[Positions, Keys]]:
    """For each of a cell's checks, the trials that can have a grade, and the keys of those grades.

    A grade's key holds its answer's digest, so only an answer that is stored can have one. A pairwise grade's key also
    holds that of the opponent's answer to the same trial.
    """
    replied = index.has(Status.OK, answers.records).nonzero()[0]
    for row, check in enumerate(cell.benchmark.checks):
        opponent = opponents.get(row)
        trials = replied if opponent is None else replied[opponent.settled[replied]]
        own = answers.keys[trials], answer_digests(check, answers.records[trials], index, checkpoint)
        of_tasks = cell.benchmark.tasks.grading_digests[trials // cell.repeats]
        of_opponent = None if opponent is None else opponent_digests(check, opponent, trials, checkpoint)
        yield trials, keys.grade_keys(check.digest, *own, of_tasks, of_opponent)


def answer_digests(check: Check, records: Positions, index: Index, checkpoint: Checkpoint | None) -> Keys:
    """The digests of these answers, as the keys of this check's grades hold them. See `SEES_TOOL_CALLS`."""
    digests: Keys = index.digest[records]
    if checkpoint and check.sees_sampled_tools and SEES_TOOL_CALLS in check.grader_identity:
        for chunk in np.array_split(np.argsort(index.segment[records]), len(records) // _PAYLOADS_AT_ONCE + 1):
            for at, payload in zip(chunk.tolist(), checkpoint.payloads_at(records[chunk]), strict=True):
                if payload:
                    digests[at] = read_payload(payload).digest()
    return digests


def opponent_digests(check: Check, opponent: CellState, trials: Positions, checkpoint: Checkpoint | None) -> Keys:
    """The opponent's part of the keys of pairwise grades, for trials that it has settled."""
    digests, replied = np.full(len(trials), np.void(NO_ANSWER)), opponent.replied[trials]
    digests[replied] = answer_digests(check, opponent.answers[trials[replied]], opponent.index, checkpoint)
    return digests


@dataclass(frozen=True, eq=False)
class CellWork:
    """What one cell is owed. Each mask has an entry for each trial."""

    state: CellState
    unanswered: Mask
    buy: Mask
    """The unanswered trials whose answers no earlier trial, of this cell or another, buys."""
    ungraded: Mask
    """With a row for each check. It includes the trials that are still to be answered."""
    cut: Mask
    """The unanswered trials whose answers are cut from a longer reply that is stored."""
    waiting: WaitingTrials
    starts: ContinuationStarts
    awaited: Mapping[int, Mask] = field(default_factory=dict)
    """By the row of each pairwise check: the trials that its opponent is to answer in this plan."""

    @property
    def cell(self) -> Cell:
        return self.state.cell

    @cached_property
    def needs_call(self) -> Mask:
        """The trials for whose own keys a call is made, by this cell or another."""
        return self.unanswered & ~self.cut & ~self.waiting.trials

    @cached_property
    def kept_tokens(self) -> int:
        """The number of stored tokens from which the replies that this cell buys are continued."""
        return int(self.starts.lengths[self.buy].sum()) if self.to_infer else 0

    @property
    def shares_across_limits(self) -> bool:
        """Whether one of its answers is, or will be made from, a record stored under another key than its trial's."""
        state = self.state
        derived = self.unanswered & (state.sources >= 0)
        has_other_source = state.index.key[state.sources[derived]] != state.answer_keys[derived]
        return bool(self.waiting.parts or state.from_other_limits.any() or has_other_source.any())

    @cached_property
    def to_infer(self) -> int:
        return int(np.count_nonzero(self.buy))

    @property
    def is_certain(self) -> bool:
        """Whether some of this work will be done, whatever `stop_when` decides."""
        trials, sample = self.unanswered | np.logical_or.reduce(self.ungraded), self.state.sample
        return bool((trials & sample.first(sample.least) if sample else trials).any())

    @cached_property
    def to_infer_range(self) -> tuple[int, int]:
        """The fewest answers that the cell will buy, and an estimate.

        Under `stop_when`, `to_infer` is only the most.
        """
        if (sample := self.state.sample) is None or not self.to_infer:
            return self.to_infer, self.to_infer
        least, likely = (int((self.buy & sample.first(tasks)).sum()) for tasks in (sample.least, sample.estimate))
        return least, likely

    @cached_property
    def calls(self) -> int | None:
        """The calls that its answers will take, or None if that is unknown. Most take one each."""
        cell, trials = self.cell, np.flatnonzero(self.buy)
        tasks, repeats = np.divmod(trials, cell.repeats)
        to_buy = TrialsToBuy(cell.benchmark.tasks, tasks, repeats, self.state.answer_keys[trials])
        return cell.solver.count_calls(to_buy, self.state.index)

    @cached_property
    def to_grade(self) -> int:
        """The number of trials to grade.

        One that is to be answered counts, even if its only grade must wait for an opponent's answer.
        """
        trials = np.logical_or.reduce(self.ungraded)
        return int(np.count_nonzero(trials | self.unanswered if self.awaited else trials))

    @cached_property
    def to_judge(self) -> Counter[str]:
        """The most calls that its graders can make, by model."""
        calls: Counter[str] = Counter()
        for row, check in enumerate(self.cell.benchmark.checks):
            if check.asks:
                calls += {model: most * int(self.ungraded[row].sum()) for model, most in check.asks.items()}
            if row in self.awaited:
                calls -= {model: most * self._uncontested(row) for model, most in check.grader.asks.items()}
        return calls

    def _uncontested(self, row: int) -> int:
        """How many grades of this pairwise check need no judge, since there is no other answer to show it."""
        has_failed = self.state.opponents[row].failed_for_good & ~self.awaited[row]
        return int((self.ungraded[row] & (has_failed | self.state.is_own_opponent(row))).sum())


@dataclass(frozen=True)
class Work:
    """All that one plan owes."""

    cells: list[CellWork]

    @property
    def any(self) -> bool:
        return any(cell.to_grade for cell in self.cells)

    @property
    def checks(self) -> list[Check]:
        """The checks that are owed a grade."""
        pairs = (pair for each in self.cells for pair in zip(each.cell.benchmark.checks, each.ungraded, strict=True))
        return list(dict.fromkeys(check for check, ungraded in pairs if ungraded.any()))

    @cached_property
    def calls(self) -> Counter[str]:
        """The most calls that each engine or endpoint can be owed. No other is started.

        A trial that makes its calls turn by turn counts as one, since their number is unknown.
        """
        calls: Counter[str] = Counter()
        for work in self.cells:
            calls.update(work.to_judge)
            calls.update(dict.fromkeys(work.cell.solver.calls, work.to_infer) if work.to_infer else {})
        return calls


def plan(
    states: Sequence[CellState],
    retry_failed: bool = False,
    job_after: int | None = None,
    partial_replies: PartialReplies | None = None,
    only: Sequence[Mask] | None = None,
) -> Work:
    """The work that these cells are owed.

    With `retry_failed`, trials that failed for good are owed too. A job may be started many times, so `job_after`
    exempts those that failed in an attempt with a higher number, which have had their retry. `only` narrows the
    plan to the answers of these trials of each cell, and to the grades that have not been tried.
    """
    failed = [_failed_after(state, job_after) if retry_failed else state.failed_for_good for state in states]
    owed = [~(state.replied | each | state.cell.is_retired) for state, each in zip(states, failed, strict=True)]
    owed = [each & state.used if state.sample else each for each, state in zip(owed, states, strict=True)]
    owed = [each & trials for each, trials in zip(owed, only, strict=True)] if only else owed
    to_generate = [each & ~state.can_be_cut for each, state in zip(owed, states, strict=True)]
    cells: list[CellWork] = []
    claimed: dict[bytes, list[keys.Keys]] = {}
    waits = waiting_of(states, to_generate)
    for state, unanswered, generated, waiting in zip(states, owed, to_generate, waits, strict=True):
        ungraded = unanswered | (state.replied & (~state.has_grade if only is None else state.grades < 0))

        # Two trials that need the same answer buy it once.
        buy = generated & ~waiting.trials
        if (earlier := [each for key in state.cell.identity_keys for each in claimed.get(key, ())]) and buy.any():
            buy[np.flatnonzero(buy)] = keys.find(state.answer_keys[buy], np.concatenate(earlier)) < 0
        if state.cell.benchmark.tasks.may_share_answers:
            buy[np.flatnonzero(buy)] = keys.occurrences(state.answer_keys[buy]) == 0
        for key in state.cell.identity_keys:
            claimed.setdefault(key, []).append(state.answer_keys[buy])

        starts = starts_of(state, generated, partial_replies)
        cells.append(CellWork(state, unanswered, buy, ungraded, unanswered & ~generated, waiting, starts))
    if any(state.opponents for state in states):
        by_name = {(each.cell.benchmark, each.cell.model_name): each for each in cells}
        cells = [_with_opponents(each, by_name) if each.state.opponents else each for each in cells]
    return Work(cells)


def _with_opponents(work: CellWork, planned: Mapping[tuple[Benchmark, str], CellWork]) -> CellWork:
    """Owe a pairwise grade only where the opponent's answer is stored, or is bought by this plan."""
    ungraded, awaited = work.ungraded.copy(), {}
    for row, opponent in work.state.opponents.items():
        other = planned.get((work.cell.benchmark, opponent.cell.model_name))
        awaited[row] = other.unanswered if other else np.zeros_like(work.unanswered)
        ungraded[row] = np.where(awaited[row], work.unanswered | work.state.replied, ungraded[row] & opponent.settled)
    return replace(work, ungraded=ungraded, awaited=awaited)


def _failed_after(state: CellState, attempt: int | None) -> Mask:
    """The trials that failed after this attempt. A key's earliest failure hides the others, so all are searched."""
    if attempt is None:
        return np.zeros_like(state.failed_for_good)
    index = state.index
    again = (index.attempt > attempt) & np.isin(index.status, [Status.FAILED.code, Status.TIMEOUT.code])
    return state.failed_for_good & (keys.find(state.answer_keys, index.key[again[:-1]]) >= 0)
