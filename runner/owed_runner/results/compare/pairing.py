"""A cell's results task by task, from narrow columns alone, and which tasks of two cells are the same."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from owed_runner.planning.cells import Benchmark
from owed_runner.planning.plan import CellState
from owed_runner.records import keys
from owed_runner.results.compare.difference import Values
from owed_runner.tasks.rendered import read_rendered

_DIGEST_BYTES = 6
_WHOLE_ROW = re.compile(r"\{[{%][^}]*\brow\b(?![\[.])")
_READS_A_TASKS_FILE = re.compile(r"""\{[{%][^}]*\bread\((?!\s*("[^"]*"|'[^']*')\s*\))""")
_known = WeakKeyDictionary[Benchmark, list[tuple[str, str, str, str]]]()
"""The fingerprints of a benchmark, which all its models share."""


class TaskResult(msgspec.Struct, frozen=True, gc=False):
    id: str
    """As `owed export` gives it, as text."""
    row: str
    """This and the next two are short digests."""
    question: str
    """Of the columns that the prompt is made from, so that a reworded template asks the same question."""
    target: str
    scored: int
    passed: int
    graders: dict[str, float]
    """Each one's mean score. A trial that failed or timed out scores 0."""


def task_results(state: CellState) -> list[TaskResult]:
    """In the order of the source, with the tasks that have nothing scored."""
    benchmark, repeats = state.cell.benchmark, state.cell.repeats
    scored, passed = (mask.reshape(-1, repeats).sum(axis=1) for mask in (state.scored, state.passed))
    sums = np.where(state.graded, state.index.score[state.grades], 0).reshape(len(state.grades), -1, repeats)
    means = (sums.sum(axis=2) / np.maximum(scored, 1)).round(9).T.tolist()
    names = [check.name for check in benchmark.checks]
    if benchmark not in _known:
        _known[benchmark] = list(_fingerprints(benchmark))
    own = zip(_known[benchmark], scored.tolist(), passed.tolist(), means, strict=False)
    return [TaskResult(*marks, total, good, dict(zip(names, each, strict=True))) for marks, total, good, each in own]


def _fingerprints(benchmark: Benchmark) -> Iterator[tuple[str, str, str, str]]:
    tasks, digests, columns = benchmark.tasks, benchmark.tasks.digests, _asked_columns(benchmark)
    reads_files = any(
        _READS_A_TASKS_FILE.search(template.text) for template in benchmark.source.renderer.request_templates
    )
    has_files = "{" in str(benchmark.section.files)
    for task in range(len(tasks)):
        row, prompt = tasks.row(task), digests.prompt[task].tobytes()
        values = [row[name] for name in columns if row.get(name) is not None]
        whole, question = digests.row[task].tobytes(), keys.digest(values) if values else prompt
        if reads_files or has_files:  # The row then only points at the question.
            outside = keys.digest(read_rendered(tasks.rendered[task]).files) + prompt * reads_files
            whole, question = keys.combined(whole, outside), keys.combined(question, outside)
        yield str(tasks.id_of(task, row)), _short(whole), _short(question), _short(digests.target[task].tobytes())


def _short(digest: bytes) -> str:
    return digest[:_DIGEST_BYTES].hex()


def _asked_columns(benchmark: Benchmark) -> list[str]:
    """None where a template takes the row whole: the rendered prompt then stands for the question."""
    templates = benchmark.source.renderer.request_templates
    if any(_WHOLE_ROW.search(template.text) for template in templates):
        return []
    return sorted({name for template in templates for name in template.columns})


@dataclass(frozen=True)
class Pairing:
    """The tasks that both sides have scored, in b's order."""

    a: list[TaskResult]
    b: list[TaskResult]
    unscored: list[tuple[TaskResult, TaskResult]]
    """Both sides have them, and one or both have nothing scored."""
    changed: int
    """Both sides have the id, and ask different questions under it."""
    only_in_a: int
    only_in_b: int

    @property
    def left_out(self) -> int:
        return len(self.unscored) + self.changed + self.only_in_a + self.only_in_b

    @cached_property
    def retargeted(self) -> int:
        return sum(a.target != b.target for a, b in zip(self.a, self.b, strict=True))


_SAME_TASK: Sequence[Callable[[TaskResult], Hashable]] = (
    lambda task: (task.id, task.row),
    lambda task: (task.id, task.question),
    lambda task: task.row,
    lambda task: (task.question, task.target),
    lambda task: task.question,
)
"""From the surest sign to the weakest. An id alone is not one, since its question may have changed."""


def pair_tasks(a: Sequence[TaskResult], b: Sequence[TaskResult]) -> Pairing:
    partner: dict[int, TaskResult] = {}
    # Sorted, so that which of two equal questions is taken never depends on a position.
    rest_a, rest_b = sorted(a, key=lambda task: task.row), sorted(range(len(b)), key=lambda at: b[at].row)
    for sign in _SAME_TASK:
        free: defaultdict[Hashable, list[TaskResult]] = defaultdict(list)
        for task in reversed(rest_a):
            free[sign(task)].append(task)
        for at in rest_b:
            if candidates := free.get(sign(b[at])):
                partner[at] = candidates.pop()
        rest_a = sorted((task for tasks in free.values() for task in tasks), key=lambda task: task.row)
        rest_b = [at for at in rest_b if at not in partner]
    pairs = [(partner[at], b[at]) for at in sorted(partner)]
    both = [pair for pair in pairs if pair[0].scored and pair[1].scored]
    unscored = [pair for pair in pairs if not (pair[0].scored and pair[1].scored)]
    changed = len({task.id for task in rest_a} & {b[at].id for at in rest_b})
    sides = [pair[0] for pair in both], [pair[1] for pair in both]
    return Pairing(*sides, unscored, changed, len(rest_a) - changed, len(rest_b) - changed)


def values_of(tasks: Sequence[TaskResult], grader: str | None = None) -> Values:
    """For scored tasks: the share of each one's trials that passed, or else its mean score from a grader."""
    return np.array([task.passed / task.scored if grader is None else task.graders[grader] for task in tasks], float)
