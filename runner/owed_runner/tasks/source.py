"""Reads a benchmark's rows: matched to the sweep's column names, patched, filtered and sampled."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.rows import Located, Row
from owed_loaders.sources import Findings, Source, read_rows
from owed_runner.sweep.benchmark_section import BenchmarkSection, FewShotSection, SourceOptions
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.section import dotted, within
from owed_runner.tasks.columns import label_of, match_column_names
from owed_runner.tasks.fewshot import Examples
from owed_runner.tasks.files import SweepFolder, TaskFiles
from owed_runner.tasks.filters import Where, sampled
from owed_runner.tasks.hooks import Hook, SetupView, load_hook
from owed_runner.tasks.patches import Patches
from owed_runner.tasks.prompt import PromptRenderer
from owed_runner.tasks.rendered import Rendered

_SOURCE_OPTIONS = set(SourceOptions.model_fields)


@dataclass
class TaskSource:
    """Everything needed to read and render the tasks of the sweep's benchmark `name`.

    Making one loads the benchmark's templates, hooks and few-shot examples. The tasks are read only by `tasks`.
    """

    sweep: Sweep
    name: str
    findings: Findings = field(default_factory=Findings)

    def __post_init__(self) -> None:
        self.section: BenchmarkSection = self.sweep.section.benchmarks[self.name]
        self.place = dotted(["benchmarks", self.name])
        """The benchmark's dotted key in the sweep, for messages."""
        self.folder = SweepFolder(self.sweep.path)
        self.files = TaskFiles(self.section, self.place, self.folder)
        self.renderer = PromptRenderer(self.section, self.place, self.files)
        self.setup = load_hook(self.section.setup, f"{self.place}.setup", self.sweep)
        self.teardown = load_hook(self.section.teardown, f"{self.place}.teardown", self.sweep)
        self._setup_view = None
        if self.section.setup and self.setup:
            self._setup_view = SetupView(self.section.setup, self.setup.code, self.renderer.target_only_columns)
        self.validator: Hook | None = None
        """The benchmark's `validate` function, once `load_validator` has read it."""
        self.example_rows: list[Row] = []
        """The rows of the few-shot examples, which a bundle must hold."""
        self.examples_are_ordered = True
        self._group_column = None
        if (fewshot := self.section.fewshot) and fewshot.n:
            self._group_column = fewshot.same
            self.renderer.examples = self._load_examples(fewshot)

    def load_validator(self) -> None:
        """Only a validation calls this, so that no other command needs the function's file or stores it."""
        self.validator = load_hook(self.section.validator, f"{self.place}.validate", self.sweep)

    def tasks(self, other_columns: Iterable[str] = ()) -> Iterator[Located]:
        """Yield the tasks in the source's order. `other_columns` are the columns that the graders name."""
        section, place = self.section, self.place
        where = None if section.where is None else Where(section.where, f"{place}.where")
        request_columns = sorted({name for template in self.renderer.request_templates for name in template.columns})
        named = [*request_columns, *(name for template in self.renderer.targets for name in template.columns)]
        named += (self._setup_view.columns or ()) if self._setup_view else ()
        named += filter(None, [section.id, section.group_by, self._group_column, *other_columns])

        rows = self._rows(self._source, "source", self.findings)
        tasks = match_column_names(rows, [*named, *(where.columns if where else ())], self.findings)
        patches = Patches.read(section.patches, section.id, self.sweep.folder, f"{place}.patches")
        if patches:
            tasks = patches.correct(tasks)
        if where:
            tasks = where.filter(tasks, self.findings)
        if section.sample:
            tasks = sampled(tasks, section.sample, [section.id] if section.id else request_columns)
        if patches:  # Last, so that no other task takes an excluded one's place in a sample, and has to be bought.
            tasks = patches.exclude(tasks)
        if (first := next(tasks, None)) is None:
            raise InputError(f"{place} has no task left after its sample and patches. Take more, or exclude fewer.")
        yield first
        yield from tasks

    def render(self, task: Located) -> Rendered:
        """Render a task, with its few-shot examples and the columns for `setup`."""
        rendered = self.renderer.render(task, self._group(task)) if self._group_column else self.renderer.render(task)
        return (
            msgspec.structs.replace(rendered, for_setup=self._setup_view.of(task.row)) if self._setup_view else rendered
        )

    @property
    def _source(self) -> Source:
        return Source(self.section.source, **self.section.pick(_SOURCE_OPTIONS))

    def _load_examples(self, fewshot: FewShotSection) -> Examples:
        """Read and render the examples. From the benchmark's own source, they inherit its options."""
        own = fewshot.model_dump(include=_SOURCE_OPTIONS, exclude_none=True)
        inherited = {} if fewshot.source not in (None, self.section.source) else self.section.pick(_SOURCE_OPTIONS)
        source, findings = Source(fewshot.source or self.section.source, **inherited | own), Findings()
        columns = self.renderer.example_columns | set(filter(None, [fewshot.same]))
        tasks = list(match_column_names(self._rows(source, "fewshot", findings), columns, findings))
        by_position = not fewshot.unordered and source != self._source
        self.examples_are_ordered, self.example_rows = by_position, [task.row for task in tasks]
        for notice in findings.notices:
            self.findings.note(f"in its examples, {notice}")
        examples = (self.renderer.example(task, self._group(task)) for task in tasks)
        return Examples(fewshot, examples, f"{self.place}.fewshot", by_position)

    def _group(self, task: Located) -> str:
        """The group that a task's few-shot examples come from."""
        return label_of(task, self._group_column, f"{self.place}.fewshot.same") if self._group_column else ""

    def _rows(self, source: Source, key: str, findings: Findings) -> Iterator[Located]:
        with within(f"{self.place}.{key}"):
            yield from read_rows(source, self.sweep.folder, findings)
