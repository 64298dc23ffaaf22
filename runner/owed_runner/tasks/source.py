"""Reads a benchmark's rows: matched to the sweep's column names, patched, filtered and sampled."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.rows import Json, Located
from owed_loaders.sources import Findings, Source, open_subsets, read_rows
from owed_loaders.spec import names_several
from owed_loaders.subsets import Subsets, subset_column
from owed_runner.plugins.imports import strings_used_by
from owed_runner.sweep.benchmark_section import BenchmarkSection, FewShotSection
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.section import dotted, within
from owed_runner.sweep.source_sections import SourceOptions
from owed_runner.tasks.columns import label_of, match_column_names
from owed_runner.tasks.fewshot import Example, Examples, group_name
from owed_runner.tasks.files import SweepFolder, TaskFiles
from owed_runner.tasks.filters import Where, sampled
from owed_runner.tasks.hooks import Hook, SetupView, load_hook
from owed_runner.tasks.lines import Lines
from owed_runner.tasks.patches import Patches
from owed_runner.tasks.prompt import PromptRenderer
from owed_runner.tasks.rendered import Rendered
from owed_runner.tasks.subsets import subset_of

_SOURCE_OPTIONS = set(SourceOptions.model_fields) - {"goes_by_subset"}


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
        self.example_rows = Lines()
        """The rows of the few-shot examples, which a bundle must hold."""
        self.examples_are_ordered = True
        self._group_column = None
        self._examples_by_subset = False
        if (fewshot := self.section.fewshot) and fewshot.n:
            self._group_column = fewshot.same
            self._examples_by_subset = fewshot.goes_by_subset
            self.renderer.examples = self._load_examples(fewshot)

    def load_validator(self) -> None:
        """Only a validation calls this, so that no other command needs the function's file or stores it."""
        self.validator = load_hook(self.section.validator, f"{self.place}.validate", self.sweep)

    @property
    def identity(self) -> dict[str, Json]:
        """Its part of a cell's recipe."""
        return self.renderer.identity

    @property
    def request_columns(self) -> list[str]:
        return sorted({name for template in self.renderer.request_templates for name in template.columns})

    def tasks(self, other_columns: Iterable[str] = ()) -> Iterator[Located]:
        """Yield the tasks in the source's order. `other_columns` are the columns that the graders name."""
        section, place = self.section, self.place
        where = None if section.where is None else Where(section.where, f"{place}.where")
        request_columns = self.request_columns
        named = [*request_columns, *(name for template in self.renderer.targets for name in template.columns)]
        named += (self._setup_view.columns or ()) if self._setup_view else ()
        named += filter(None, [section.id, section.group_by, self._group_column, *other_columns])

        rows = self._rows("source", self._subsets.rows() if self._subsets else self._read(self._source, self.findings))
        tasks = match_column_names(rows, [*named, *(where.columns if where else ())], self.findings)
        patches = Patches.read(
            section.patches, section.id, self.sweep.folder, f"{place}.patches", section.goes_by_subset
        )
        if patches:
            tasks = patches.correct(tasks)
        if where:
            tasks = where.filter(tasks, self.findings)
        if section.sample:
            tasks = sampled(
                tasks, section.sample, [section.id] if section.id else request_columns, section.goes_by_subset
            )
        if patches:  # Last, so that no other task takes an excluded one's place in a sample, and has to be bought.
            tasks = patches.exclude(tasks)
        if (first := next(tasks, None)) is None:
            raise InputError(f"{place} has no task left after its sample and patches. Take more, or exclude fewer.")
        yield first
        yield from tasks

    def render(self, task: Located) -> Rendered:
        """Render a task, with its few-shot examples and the columns for `setup`."""
        is_grouped = self._group_column or self._examples_by_subset
        rendered = self.renderer.render(task, self._group(task)) if is_grouped else self.renderer.render(task)
        if not self._setup_view:
            return rendered
        for_setup = self._setup_view.of(task.row)
        if self.section.goes_by_subset and (column := subset_column(task.row)) not in self._named_by_setup:
            # The subset's column would enter the answer's key, which must be the same as when that subset runs alone.
            for_setup.pop(column, None)
        return msgspec.structs.replace(rendered, for_setup=for_setup)

    @cached_property
    def _named_by_setup(self) -> set[str]:
        """The columns that `setup` lists, or else the strings in its code."""
        if not self.setup or not self._setup_view:
            return set()
        code, listed = self.setup.code, self._setup_view.columns
        return set(listed or strings_used_by(code.function, code.file.data, [module.data for module in code.modules]))

    @cached_property
    def _subsets(self) -> Subsets | None:
        """The subsets that a list or "*" stands for. They are settled once, for both the tasks and their examples."""
        if not names_several(self.section.subset):
            return None
        with within(f"{self.place}.source"):
            return open_subsets(self._source, self.sweep.folder, self.findings, mirror=self._mirror(self._source))

    @property
    def _source(self) -> Source:
        return Source(self.section.source, **self.section.pick(_SOURCE_OPTIONS))

    def _load_examples(self, fewshot: FewShotSection) -> Examples:
        """Read and render the examples. From the benchmark's own source, they inherit its options."""
        own = fewshot.model_dump(include=_SOURCE_OPTIONS, exclude_none=True)
        inherited = {} if fewshot.source not in (None, self.section.source) else self.section.pick(_SOURCE_OPTIONS)
        source, findings = Source(fewshot.source or self.section.source, **inherited | own), Findings()
        columns = self.renderer.example_columns | set(filter(None, [fewshot.same]))
        self.examples_are_ordered = not fewshot.unordered and source != self._source

        def rendered() -> Iterator[Example]:
            for task in match_column_names(self._example_rows(source, findings), columns, findings):
                self.example_rows.append(task.row)
                yield self.renderer.example(task, self._group(task))

        examples = Examples(fewshot, rendered(), f"{self.place}.fewshot", self.examples_are_ordered)
        for notice in (*findings.notices, *examples.notices):
            self.findings.note(f"in its examples, {notice}")
        return examples

    def _example_rows(self, source: Source, findings: Findings) -> Iterator[Located]:
        """The examples' rows. In a benchmark of several subsets, its own source is read at the tasks' commit."""
        own = self._source
        if source.location != own.location or not (subsets := self._subsets):
            return self._rows("fewshot", self._read(source, findings))
        names = list(subsets.by_name) if source.subset == own.subset else source.subset
        source = dataclasses.replace(
            source,
            subset=[source.one_subset] if source.one_subset else names,  # A template may show an example's subset.
            revision=self.findings.commit if source.revision == own.revision else source.revision,
        )
        with within(f"{self.place}.fewshot"):
            # A subset with no examples is an error only once one of its tasks needs them, so `where` can leave it out.
            found = open_subsets(source, self.sweep.folder, findings, self._examples_by_subset, self._mirror(source))
        return self._rows("fewshot", found.rows())

    def _group(self, task: Located) -> str:
        """The group that a task's few-shot examples come from."""
        same = label_of(task, self._group_column, f"{self.place}.fewshot.same") if self._group_column else ""
        return group_name(subset_of(task, f"{self.place}.fewshot"), same) if self._examples_by_subset else same

    def _read(self, source: Source, findings: Findings) -> Iterator[Located]:
        if (unsaved := self.sweep.unsaved) and source.location in unsaved.tables:
            from owed_loaders.locations import memory  # It needs pyarrow, which is slow to import.

            yield from memory.read(unsaved.tables[source.location], source)
        else:
            yield from read_rows(source, self.sweep.folder, findings, self._mirror(source))

    def _mirror(self, source: Source) -> Path | None:
        return self.sweep.hub_mirror if source.is_on_hub else None

    def _rows(self, key: str, rows: Iterator[Located]) -> Iterator[Located]:
        with within(f"{self.place}.{key}"):
            yield from rows
