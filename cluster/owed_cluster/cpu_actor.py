"""A CPU actor: it extracts and grades, and keeps its plug-ins' processes between batches."""

from collections.abc import Sequence

from owed_cluster.packing import Packed
from owed_runner.grading.batch import Item, grade_batch
from owed_runner.grading.checks import Check
from owed_runner.grading.graders.base import Ask
from owed_runner.grading.verdict import Verdict
from owed_runner.plugins.isolation import Processes


class CpuActor:
    def __init__(self) -> None:
        self._processes = Processes()
        self._checks: dict[int, Check] = {}

    def grade(self, number: int, check: Check | None, items: Sequence[Item]) -> list[Verdict | Ask]:
        """A check carries its plug-ins' files, so it is sent once and from then on named by its number."""
        if check is not None:
            self._checks[number] = check
        results = grade_batch(self._checks[number], items, self._processes)
        return results if self._checks[number].grader.asks else Packed(Verdict, results)

    def close(self) -> None:
        self._processes.close()
