"""What differs in a benchmark of several subsets: its tasks' ids, and a warning of tasks that count twice."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from owed_loaders.errors import listing
from owed_loaders.rows import Located, Row
from owed_loaders.subsets import subset_column
from owed_runner.tasks.columns import label_of, text_of


def subset_of(task: Located, place: str) -> str:
    """The name of a task's subset. `place` is the benchmark's key in the sweep, for messages."""
    return label_of(task, subset_column(task.row), f"the column for {place}.by_subset")


def qualified_id(row: Row, id_column: str) -> str:
    """An id that no other subset has, such as `anatomy/12`."""
    return f"{row.get(subset_column(row))}/{text_of(row.get(id_column))}"


class SharedQuestions:
    """Counts the questions that subsets share, which finds the copies whose ids or other columns differ."""

    def __init__(self, request_columns: Sequence[str]) -> None:
        self._columns = request_columns
        self._questions: defaultdict[str, set[int]] = defaultdict(set)

    def add(self, row: Row) -> None:
        own = subset_column(row)
        if values := [row.get(name) for name in self._columns if name != own]:
            self._questions[str(row.get(own))].add(hash(repr(values)))

    def warnings(self) -> Iterator[str]:
        """Name the subsets that share most of their questions. Real subjects often share a few."""
        counts = Counter(question for own in self._questions.values() for question in own)
        repeated = {question for question, count in counts.items() if count > 1}
        if names := [name for name, own in self._questions.items() if 2 * len(own & repeated) > len(own)]:
            yield (
                f"most questions of {listing(names, 5)} are also in another subset, so the total counts them more than "
                "once. If that is not meant, list the subsets that you want in subset."
            )
