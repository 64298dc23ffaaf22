"""What makes no task invalid, and is probably a mistake all the same."""

from collections.abc import Iterator

import numpy as np

from owed_loaders.errors import listing
from owed_runner.planning.cells import Benchmark
from owed_runner.planning.changes import count
from owed_runner.planning.standing import Standing
from owed_runner.records import keys
from owed_runner.records.keys import Mask
from owed_runner.solving.rendered import Rendered

_UNRENDERED = Rendered((), None).asked_digest()


def repeated_tasks(benchmark: Benchmark) -> Iterator[str]:
    digests = benchmark.tasks.digests
    rendered = digests.prompt != np.void(_UNRENDERED)
    pairs = keys.column(map(keys.combined, digests.prompt.tolist(), digests.target.tolist()))
    if (copies := rendered & (keys.occurrences(pairs) > 0)).any():
        which = _some(benchmark, copies)
        yield f"{benchmark.name}: duplicate tasks, with the prompt and target of an earlier one: {which}."
    first = keys.find(digests.prompt, digests.prompt)
    if (at_odds := rendered & np.isin(first, first[digests.target != digests.target[first]])).any():
        yield f"{benchmark.name}: the same prompt has different targets in {_some(benchmark, at_odds)}."


def lenient_graders(empty: Standing) -> Iterator[str]:
    benchmark = empty.cell.benchmark
    for check, grades in zip(benchmark.checks, empty.grades, strict=True):
        if (passed := empty.index.passed[grades]).any():
            yield f"{benchmark.name}: grader {check.name} passes an empty reply on {_some(benchmark, passed)}."


def _some(benchmark: Benchmark, which: Mask) -> str:
    tasks, positions = benchmark.tasks, np.flatnonzero(which).tolist()
    names = [str(tasks.id_of(at, tasks.row(at))) if tasks.id_column else f"task {at + 1}" for at in positions[:5]]
    return f"{count(len(positions), 'task')} ({listing(names)}{', …' * (len(positions) > 5)})"
