"""Gives a cell's results task by task, and matches the tasks of two cells so that they can be compared in pairs.

Tasks are matched by fingerprints of their content, so pairs survive reordered rows, a reworded template or a corrected
target. No payloads are read.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from owed_runner.planning.benchmarks import Benchmark
from owed_runner.planning.plan import CellState
from owed_runner.planning.trial_scores import grader_scores
from owed_runner.plugins.api import Grade, ToolCall
from owed_runner.records import keys
from owed_runner.results.statistics import Values
from owed_runner.tasks.rendered import read_rendered

_DIGEST_BYTES = 6
_WHOLE_ROW = re.compile(r"\{[{%][^}]*\brow\b(?![\[.])")
_READS_A_TASKS_FILE = re.compile(r"""\{[{%][^}]*\bread\((?!\s*("[^"]*"|'[^']*')\s*\))""")
_cached_fingerprints = WeakKeyDictionary[Benchmark, list[tuple[str, str, str, str]]]()
"""Each benchmark's fingerprints, computed once for all of its models."""


class LikelihoodSums(msgspec.Struct, frozen=True, gc=False):
    """Sums over the trials of one task that have a likelihood."""

    logprob: float
    trials: int
    words: int
    bytes: int


class LmEvalValues(msgspec.Struct, frozen=True):
    """What lm-eval aggregates for one figure of one document: a value for each trial."""

    subtask: str
    trials: list[dict[str, Any]]


class TrialResult(msgspec.Struct, frozen=True, omit_defaults=True):
    """The fields of a `Trial` that come from the model and the graders."""

    output: str
    extracted: str | None
    passed: bool
    grades: dict[str, Grade]
    repeat: int = 0
    status: str = "ok"
    reasoning: str | None = None
    truncated: bool = False
    transcript: tuple[dict[str, Any], ...] = ()
    files: dict[str, bytes] = {}
    tool_calls: tuple[ToolCall, ...] = ()


class TaskFields(msgspec.Struct, frozen=True):
    """The fields of a `Trial` that come from the benchmark: its task's id, row, prompt and targets."""

    id: str | int
    row: dict[str, Any]
    prompt: str
    targets: Sequence[str]


class TaskResult(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One task's fingerprints and scores in one cell. A baselines file stores these."""

    id: str
    """The id that `owed export` gives it, as text."""
    row: str
    """A short digest of the whole row."""
    question: str
    """A short digest of the columns that the prompt is made from, so that a reworded template asks the same question.
    """
    target: str
    """A short digest of the targets."""
    scored: int
    passed: int
    graders: dict[str, float | None]
    """Each grader's mean score, as `grader_scores` counts it."""
    likelihood: LikelihoodSums | None = None
    """Only where the score is a built-in metric."""
    trials: tuple[TrialResult, ...] = ()
    """Only where the score is a user's metric, as is `asked`."""
    asked: TaskFields | None = None
    """A baseline holds no benchmark's rows, so it leaves this out and borrows the run's."""
    lm_eval: LmEvalValues | None = None
    """Only where the score is a figure of lm-eval's."""


def task_results(state: CellState) -> list[TaskResult]:
    """The result of each of a cell's tasks, in the order of the source, including those with nothing scored."""
    benchmark, repeats = state.cell.benchmark, state.cell.repeats
    scored, passed = (mask.reshape(-1, repeats).sum(axis=1) for mask in (state.scored, state.passed))
    means = zip(*(_task_means(state, position) for position in range(len(benchmark.checks))), strict=True)
    names = [check.name for check in benchmark.checks]
    if benchmark not in _cached_fingerprints:
        _cached_fingerprints[benchmark] = list(_fingerprints(benchmark))
    own = zip(_cached_fingerprints[benchmark], scored.tolist(), passed.tolist(), means, strict=False)
    return [
        TaskResult(*fingerprint, total, passes, dict(zip(names, each, strict=True)))
        for fingerprint, total, passes, each in own
    ]


def _task_means(state: CellState, position: int) -> list[float | None]:
    """One grader's mean on each task. Shares are rounded to keep a baseline short, unless they are the score."""
    scores = grader_scores(state, position).reshape(-1, state.cell.repeats)
    counts = (~np.isnan(scores)).sum(axis=1)
    means = np.nansum(scores, axis=1) / np.maximum(counts, 1)
    check, score = state.cell.benchmark.checks[position], state.cell.benchmark.section.score
    means = means.round(9) if check.scale.is_share and check.name != score else means
    return [mean if counted else None for mean, counted in zip(means.tolist(), counts.tolist(), strict=True)]


def _fingerprints(benchmark: Benchmark) -> Iterator[tuple[str, str, str, str]]:
    """Each task's `id`, `row`, `question` and `target`, as in `TaskResult`."""
    tasks, digests, columns = benchmark.tasks, benchmark.tasks.digests, _prompt_columns(benchmark)
    reads_files = any(
        _READS_A_TASKS_FILE.search(template.text) for template in benchmark.source.renderer.request_templates
    )
    has_files = "{" in str(benchmark.section.files)
    for task in range(len(tasks)):
        row, prompt = tasks.row(task), digests.prompt[task].tobytes()
        values = [row[name] for name in columns if row.get(name) is not None]
        row_digest, question = digests.row[task].tobytes(), keys.digest(values) if values else prompt
        if reads_files or has_files:  # The row only names the files that hold the question.
            from_files = keys.digest(read_rendered(tasks.rendered[task]).files) + prompt * reads_files
            row_digest, question = keys.combined(row_digest, from_files), keys.combined(question, from_files)
        yield str(tasks.id_of(task, row)), _short(row_digest), _short(question), _short(digests.target[task].tobytes())


def _short(digest: bytes) -> str:
    return digest[:_DIGEST_BYTES].hex()


def _prompt_columns(benchmark: Benchmark) -> list[str]:
    """The columns that the templates use.

    If one takes the whole row this is empty, and the rendered prompt is the question.
    """
    templates = benchmark.source.renderer.request_templates
    if any(_WHOLE_ROW.search(template.text) for template in templates):
        return []
    return sorted({name for template in templates for name in template.columns})


@dataclass(frozen=True)
class Pairing:
    """How two sides' tasks match. `a` and `b` hold the pairs that both sides have scored, in b's order."""

    a: list[TaskResult]
    b: list[TaskResult]
    unscored: list[tuple[TaskResult, TaskResult]]
    """The pairs in which one side or both have nothing scored."""
    changed: int
    """How many ids both sides have, but with different questions."""
    only_in_a: int
    only_in_b: int
    is_sequential: bool = False
    """Whether `stop_when` affected which tasks were run, so that a fixed-sample test would mislead."""

    @property
    def left_out(self) -> int:
        return len(self.unscored) + self.changed + self.only_in_a + self.only_in_b

    @cached_property
    def targets_changed(self) -> int:
        return sum(a.target != b.target for a, b in zip(self.a, self.b, strict=True))


_MATCH_KEYS: Sequence[Callable[[TaskResult], Hashable]] = (
    lambda task: (task.id, task.row),
    lambda task: (task.id, task.question),
    lambda task: task.row,
    lambda task: (task.question, task.target),
    lambda task: task.question,
)
"""What two tasks can be matched on, the surest first. An id alone is not enough, since its question may have changed.
"""


def pair_tasks(a: Sequence[TaskResult], b: Sequence[TaskResult]) -> Pairing:
    """Match each task with at most one of the other side, trying each of `_MATCH_KEYS` in turn on those that remain."""
    partner: dict[int, TaskResult] = {}
    # Sorted, so that which of two equal questions is taken never depends on a position.
    rest_a, rest_b = sorted(a, key=lambda task: task.row), sorted(range(len(b)), key=lambda at: b[at].row)
    for key_of in _MATCH_KEYS:
        unmatched: defaultdict[Hashable, list[TaskResult]] = defaultdict(list)
        for task in reversed(rest_a):
            unmatched[key_of(task)].append(task)
        for at in rest_b:
            if candidates := unmatched.get(key_of(b[at])):
                partner[at] = candidates.pop()
        rest_a = sorted((task for tasks in unmatched.values() for task in tasks), key=lambda task: task.row)
        rest_b = [at for at in rest_b if at not in partner]
    pairs = [(partner[at], b[at]) for at in sorted(partner)]
    both = [pair for pair in pairs if pair[0].scored and pair[1].scored]
    unscored = [pair for pair in pairs if not (pair[0].scored and pair[1].scored)]
    changed = len({task.id for task in rest_a} & {b[at].id for at in rest_b})
    sides = [pair[0] for pair in both], [pair[1] for pair in both]
    return Pairing(*sides, unscored, changed, len(rest_a) - changed, len(rest_b) - changed)


def values_of(tasks: Sequence[TaskResult], grader: str | None = None) -> Values:
    """For each scored task, the share of its trials that passed, or its mean score from `grader` if one is named."""
    return np.array([task.passed / task.scored if grader is None else task.graders[grader] for task in tasks], float)
