"""The ways in which a held-out example could reach the proposer from outside the loop."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from owed_runner.models.model import Model
from owed_runner.planning.cells import Benchmark
from owed_runner.sweep.tune import TuneSection
from owed_runner.tuning.examples import Splits, Unsplit
from owed_runner.tuning.quotes import SHORTEST, Quotes


class Seal:
    def __init__(self, folder: Path, tune: TuneSection, benchmark: Benchmark, examples: Sequence[Unsplit]) -> None:
        self._folder, self._tune, self._benchmark, self._examples = folder, tune, benchmark, examples
        section = benchmark.section
        self._sources = [(folder / each).resolve() for each in (section.source, section.patches) if each]
        self.quotes = Quotes(examples)

    def quoted_whole(self, text: str) -> set[int]:
        """The tasks that format 1 takes as quoted, on which its split rests."""
        wholes = ((each.task, each.input.strip()) for each in self._examples)
        return {task for task, whole in wholes if len(whole) >= SHORTEST and whole in text}

    def breaches(self, description: str, proposer: Model, splits: Splits) -> Iterator[str]:
        held_out = {each.task for each in splits.validation} | {each.task for each in splits.test}
        own = self._benchmark.source.folder.confined(self._tune.description)
        if self._is_source(own, description):
            yield f'tune.description "{self._tune.description}" holds the benchmark\'s tasks. State only the job in it.'
        elif quoted := self.quotes.within(description) & held_out:
            yield f"tune.description quotes {len(quoted):,} of the validation and test examples."
        of_tasks = self._benchmark.source.folder.used.keys() - {own}
        for file in proposer.agent.depends_on if proposer.agent else ():  # An agent runs beside a copy of these.
            text = file.data.decode(errors="replace")
            if file.path in of_tasks or self._is_source(file.path, text) or self.quotes.within(text) & held_out:
                yield (
                    f"{proposer.field('depends_on')} would hand the proposer {file.path}, which holds validation "
                    "or test examples. Leave it out."
                )
        in_dev = {each.likeness for each in self._examples if each.task not in held_out}
        if twins := sum(each.task in held_out and each.likeness in in_dev for each in self._examples):
            yield f"{twins:,} of the validation and test examples differ from one in dev only by white space."

    def _is_source(self, name: str, text: str) -> bool:
        """Or a copy of it, which gives away even the tasks that are too short to be told by a quote."""
        path = (self._folder / name).resolve()
        return any(path.is_relative_to(e) or path.match(str(e)) or _reads(e, text) for e in self._sources)


def _reads(path: Path, text: str) -> bool:
    # The sizes spare a large source from being read. A character takes up to four bytes.
    if not text.strip() or not path.is_file() or path.stat().st_size > 8 * len(text):
        return False
    return path.read_bytes().decode(errors="replace").split() == text.split()
