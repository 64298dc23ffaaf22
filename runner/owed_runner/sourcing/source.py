"""From a benchmark's source to its tasks: matched to the sweep's column names, patched, filtered and sampled."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from owed_loaders.errors import InputError
from owed_loaders.rows import Located
from owed_loaders.sources import Findings, Source, read_rows
from owed_runner.solving.prompt import PromptSolver
from owed_runner.sourcing.column_names import respelt
from owed_runner.sourcing.patches import Patches
from owed_runner.sourcing.sample import sampled
from owed_runner.sourcing.where import Where
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.schema import BenchmarkSection, SourceOptions
from owed_runner.sweep.templates import Template
from owed_runner.sweep.validation import dotted, within


@dataclass
class TaskSource:
    sweep: Sweep
    name: str
    findings: Findings = field(default_factory=Findings)

    def __post_init__(self) -> None:
        self.section: BenchmarkSection = self.sweep.section.benchmarks[self.name]
        self.place = dotted(["benchmarks", self.name])
        prompt = Template(self.section.prompt, f"{self.place}.prompt")
        self.solver = PromptSolver(prompt, self._template(self.section.system, "system"))
        self.target = self._template(self.section.target, "target")

    def tasks(self, other_columns: Iterable[str] = ()) -> Iterator[Located]:
        """In the order of the source. `other_columns` are those that the graders name."""
        section, place = self.section, self.place
        where = None if section.where is None else Where(section.where, f"{place}.where")
        asked = sorted({name for template in self.solver.templates for name in template.columns})
        named = [*asked, *(self.target.columns if self.target else ()), *(where.columns if where else ())]
        named += filter(None, [section.id, section.group_by, *other_columns])

        tasks = respelt(self._rows(), named, self.findings)
        patches = Patches.read(section.patches, section.id, self.sweep.folder, f"{place}.patches")
        if patches:
            tasks = patches.correct(tasks)
        if where:
            tasks = where.filter(tasks, self.findings)
        if section.sample:
            tasks = sampled(tasks, section.sample, [section.id] if section.id else asked)
        if patches:  # Last, so that no other task takes an excluded one's place in a sample, and has to be bought.
            tasks = patches.exclude(tasks)
        if (first := next(tasks, None)) is None:
            raise InputError(f"{place} has no task left after its sample and patches. Take more, or exclude fewer.")
        yield first
        yield from tasks

    def _rows(self) -> Iterator[Located]:
        options = self.section.model_dump(include=set(SourceOptions.model_fields))
        with within(f"{self.place}.source"):
            yield from read_rows(Source(self.section.source, **options), self.sweep.folder, self.findings)

    def _template(self, text: str | None, key: str) -> Template | None:
        return None if text is None else Template(text, f"{self.place}.{key}")
