"""`sample`: a seeded choice of tasks. Each draws its own lot, from its content and never from its position."""

import heapq
from collections.abc import Iterable, Iterator, Sequence

from owed_loaders.rows import Located
from owed_runner.records import digests
from owed_runner.sourcing.column_names import text_of
from owed_runner.sweep.benchmark_section import SampleSection


def sampled(tasks: Iterable[Located], sample: SampleSection, columns: Sequence[str]) -> Iterator[Located]:
    """The lot comes from `columns` alone, so correcting a target or rewording a template changes no member."""

    def lot(task: Located) -> int:
        row = task.row
        values = [text_of(row[name]) if row.get(name) is not None else "" for name in columns or sorted(row)]
        return int.from_bytes(digests.digest([sample.seed, values])[:8])

    if sample.n is None:
        below = (sample.fraction or 0) * 2**64
        return (task for task in tasks if lot(task) < below)
    # Rows with one lot ask the same question. Their content settles which are in, where only some fit.
    ranked = ((lot(task), _ByContent(task), position) for position, task in enumerate(tasks))
    return (entry.task for _, entry, _ in sorted(heapq.nsmallest(sample.n, ranked), key=lambda each: each[2]))


class _ByContent:
    """Orders rows by their digests, which are computed only for a tie."""

    def __init__(self, task: Located) -> None:
        self.task = task

    def __lt__(self, other: "_ByContent") -> bool:
        return digests.digest(self.task.row) < digests.digest(other.task.row)
