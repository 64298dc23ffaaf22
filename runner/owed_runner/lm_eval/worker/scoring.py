"""Has lm-eval grade documents and aggregate their values, with tasks that are loaded again without their datasets."""

import contextlib
import copy
import functools
import json
import os
import random
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias
from unittest import mock

import lm_eval.api.metrics
import msgspec
import numpy as np
from lm_eval.api.group import Group
from lm_eval.api.instance import Instance
from lm_eval.api.task import ConfigurableTask, Task
from lm_eval.config.group import AggMetricConfig
from lm_eval.evaluator_utils import _compute_task_aggregations, _process_results
from lm_eval.models.utils import postprocess_generated_text
from lm_eval.utils import simple_parse_args_string

from owed_loaders.errors import InputError
from owed_runner.lm_eval import values
from owed_runner.lm_eval.exchange import POOLED, SAME_AGGREGATION, Scored, ToGrade, Values
from owed_runner.lm_eval.snapshot import Construction, Header, Options
from owed_runner.lm_eval.worker import index, module_state
from owed_runner.plugins.files import lay_out

Responses: TypeAlias = list[list[Any]]
"""For each of a document's instances, what lm-eval calls its `resps`."""
_SCRATCH, _IMPORT_PATH = os.getcwd(), list(sys.path)
_FEWEST_TO_STRATIFY = 10
_SHOWN_CHARACTERS = 2000


@contextlib.contextmanager
def on_construction(before: Callable[[Any], None]) -> Iterator[None]:
    """Call `before` with each task that lm-eval is about to construct."""

    def patched(kind: Any) -> Any:
        construct = kind.__init__

        @functools.wraps(construct)
        def init(task: Any, *arguments: Any, **options: Any) -> None:
            before(task)
            construct(task, *arguments, **options)

        return mock.patch.object(kind, "__init__", init)

    with patched(Task), patched(ConfigurableTask):
        yield


def apply_options(task: Any, options: Options) -> None:
    """Override a task's settings, as lm-eval's flags do. A task that sets no examples for itself never gets any."""
    if options.gen_kwargs and task.get_config("output_type") == "generate_until":
        given = options.gen_kwargs
        task.set_config("generation_kwargs", simple_parse_args_string(given) if isinstance(given, str) else given, True)
    own = task.get_config("num_fewshot")
    task.set_config("num_fewshot", (own or 0) if options.num_fewshot is None or own == 0 else options.num_fewshot)
    task.set_fewshot_seed(options.seed[3])


def configuration_of(task: Any) -> dict[str, Any]:
    """A task's settings as JSON, with no address in memory and no path to its YAML."""
    configuration: dict[str, Any] = _as_json(task.dump_config())
    configuration.get("metadata", {}).pop("config_source", None)
    return configuration


def root_group(tasks: Mapping[str, Any], groups: Mapping[str, Any]) -> Any:
    """The outermost group, if there is one that holds all of the tasks."""
    return next((each for each in groups.values() if {t.task_name for t in each.get_all_tasks()} == tasks.keys()), None)


def score(task: Any, documents: Sequence[tuple[bytes, Responses]]) -> list[Scored]:
    """Filter the responses to some of a task's documents, and give each document's value of every figure."""
    rows = [values.decode(msgspec.json.decode(row)) for row, _ in documents]
    instances = [
        [Instance(task.OUTPUT_TYPE, copy.deepcopy(row), (), at, resps=list(own)) for at, own in enumerate(responses)]
        for row, (_, responses) in zip(rows, documents, strict=True)
    ]
    task._instances = [each for own in instances for each in own]
    task.apply_filters()
    declared = task.__dict__.setdefault("_declared_metrics", list(task.aggregation()))
    results = []
    for row, own in zip(rows, instances, strict=True):
        random.seed(0)  # A grade must not depend on which documents were graded before it.
        np.random.seed(0)
        found: Values = {}
        for name in own[0].filtered_resps:
            metrics = task.process_results(copy.deepcopy(row), [each.filtered_resps[name] for each in own])
            found |= {f"{metric},{name}": values.encode(value) for metric, value in metrics.items()}
        filtered = {name: str(each)[:_SHOWN_CHARACTERS] for name, each in own[0].filtered_resps.items()}
        results.append(Scored(found, _inherited(task, declared), filtered if isinstance(own[0].resps[0], str) else {}))
    return results


def _inherited(task: Any, declared: Sequence[str]) -> dict[str, str]:
    """The keys of a metric's dict take on its aggregation and its direction, which lm-eval learns only as it grades."""

    def settings(metric: str) -> tuple[Any, Any]:
        return task.aggregation()[metric], task.higher_is_better().get(metric)

    added = [key for key in task.aggregation() if key not in declared]
    return {key: metric for key in added for metric in reversed(declared) if settings(metric) == settings(key)}


def grade(header: bytes, documents: Sequence[ToGrade]) -> list[Scored | str]:
    """For each document its values, or why it has none."""
    benchmark = _loaded(header)
    results: dict[int, Scored | str] = {}
    for name in dict.fromkeys(each.subtask for each in documents):
        positions = [at for at, each in enumerate(documents) if each.subtask == name]
        results |= zip(positions, benchmark.grade(name, [documents[at] for at in positions]), strict=True)
    return [results[at] for at in range(len(documents))]


def aggregate(header: bytes, documents: Sequence[tuple[str, Values]], bootstrap_iters: int | None) -> dict[str, Any]:
    """lm-eval's results for these documents, in the shape of its JSON, and the benchmark's figures under POOLED.

    With no `bootstrap_iters`, only the standard errors that have a formula are found.
    """
    benchmark = _loaded(header)
    collected = {
        name: {"task": benchmark.tasks[name], "raw_metrics": metrics, "logged_samples": []}
        for name, metrics in benchmark.by_subtask(_decoded(documents)).items()
    }
    bootstrap = lm_eval.api.metrics.bootstrap_stderr if bootstrap_iters is not None else lambda *_, **__: "N/A"
    with mock.patch.object(lm_eval.api.metrics, "bootstrap_stderr", bootstrap), index.explained("a metric", "broke"):
        found = _process_results(collected, benchmark.groups, 1 if bootstrap_iters is None else bootstrap_iters)
        results = found._to_eval_results() | {POOLED: benchmark.overall(found.metrics)}
    results["configs"] = {name: configuration_of(benchmark.tasks[name]) for name in results["configs"]}
    return dict(_as_json(results))


def resample(
    header: bytes, figure: str, documents: Sequence[tuple[str, list[Values]]], count: int, seconds: float
) -> list[float | None]:
    """A figure of these documents, each with its trials' values, and then of `count` bootstrap samples of them.

    The samples are left out if they would take longer than `seconds`. The same documents always give the same samples.
    """
    benchmark = _loaded(header)
    trials = [_decoded([(name, each) for each in own]) for name, own in documents]

    def value(positions: Sequence[int]) -> float | None:
        by_subtask = benchmark.by_subtask([trial for at in positions for trial in trials[at]])
        metrics = {}
        for name, raw in by_subtask.items():
            figures, size = _compute_task_aggregations(benchmark.tasks[name], raw, 0)
            metrics[name] = figures | {"sample_len": size}
        # A subtask that is measured by itself has the figure even if its group doesn't.
        found = (next(iter(metrics.values())) if len(metrics) == 1 else benchmark.overall(metrics)).get(figure)
        return values.as_number(values.encode(found))

    with index.explained(figure, "broke"):
        results = [value(range(len(trials)))]
    names, generator = np.array([name for name, _ in documents]), np.random.RandomState(0)
    strata = [np.flatnonzero(names == name) for name in np.unique(names)]
    if min(map(len, strata)) < _FEWEST_TO_STRATIFY:
        strata = [np.arange(len(names))]
    started = time.monotonic()
    for done in range(count):
        if done > 1 and (time.monotonic() - started) / done * count > seconds:
            return results[:1]
        try:
            results.append(value(np.concatenate([generator.choice(each, len(each)) for each in strata]).tolist()))
        except Exception:  # A sample may lack what the aggregation needs, such as a rare class.
            results.append(None)
    return results


class _StoredDocuments(list[Any]):
    """Stands in for a task's dataset, as far as its constructor and the results read it."""

    def __init__(self, construction: Construction) -> None:
        super().__init__([values.decode(construction.first_document)])
        self.features, self._count = dict.fromkeys(self[0]), construction.documents

    def __len__(self) -> int:
        return self._count


class _Benchmark:
    """A snapshot's tasks and groups."""

    def __init__(self, header: Header) -> None:
        self._header, constructions = header, iter(header.constructions)

        def without_dataset(task: Any) -> None:
            stored = _StoredDocuments(next(constructions))
            members = {"eval_docs": stored, "download": lambda *_, **__: None, "fewshot_docs": lambda _: None}
            task.__class__ = type(type(task).__name__, (type(task),), members)

        self.folder = lay_out(header.files, Path(tempfile.mkdtemp(dir=_SCRATCH)))
        os.chdir(self.folder)
        for path in header.options.include_path:
            os.makedirs(path, exist_ok=True)
        # Another benchmark's own modules may have the same names as this one's.
        sys.path[:] = _IMPORT_PATH
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(_SCRATCH):
                del sys.modules[name]
        with on_construction(without_dataset):
            self.tasks, self.groups = index.load_tasks(header.options, header.index)
        module_state.restore(header.state)
        for task in self.tasks.values():
            apply_options(task, header.options)
        self._whole = root_group(self.tasks, self.groups)
        if header.is_pooled or not (self._whole and self._whole.aggregate_metric_list):
            rules = [AggMetricConfig(metric) for metric in dict.fromkeys(n.rpartition(",")[0] for n in header.figures)]
            self._whole = Group(name=POOLED, aggregate_metric_list=rules)
            for task in self.tasks.values():
                self._whole.add(task)

    def grade(self, name: str, documents: Sequence[ToGrade]) -> list[Scored | str]:
        """A task's filters can be slow to start, so its documents are graded together, unless one of them breaks it."""
        task = self.tasks[name]
        try:
            results = score(task, [(each.row, self._responses(each, True)) for each in documents])
            if len(documents) > 1 and self._score_alone(task, documents[-1], True).filtered != results[-1].filtered:
                return [f"a filter of {name} depends on other documents, and owed grades each by itself"] * len(results)
            return [
                result
                if not each.may_be_greedy or self._score_alone(task, each, False).values == result.values
                else "its metric needs to know whether the continuation is the likeliest, and the server doesn't tell"
                for each, result in zip(documents, results, strict=True)
            ]
        except Exception as error:
            if len(documents) == 1:
                return [index.describe(error)]
            return [self.grade(name, [each])[0] for each in documents]

    def by_subtask(self, documents: Sequence[tuple[str, Values]]) -> dict[str, dict[tuple[str, str], list[Any]]]:
        """Decoded values as lm-eval collects them: by task, and then by metric and filter."""
        collected: dict[str, dict[tuple[str, str], list[Any]]] = {}
        for name, found in documents:
            for figure, value in found.items():
                if figure == SAME_AGGREGATION:
                    for settings in (self.tasks[name].aggregation(), self.tasks[name].higher_is_better()):
                        settings |= {key: settings[metric] for key, metric in value.items() if metric in settings}
                else:
                    metric, _, filter_name = figure.rpartition(",")
                    collected.setdefault(name, {}).setdefault((metric, filter_name), []).append(value)
        return {name: collected[name] for name in self.tasks if name in collected}

    def overall(self, by_task: Mapping[str, Mapping[str, Any]]) -> Mapping[str, Any]:
        """The figures of the whole benchmark."""
        if len(self.tasks) == 1:
            return by_task.get(next(iter(self.tasks)), {})
        numbers = {
            name: {key: value for key, value in own.items() if isinstance(value, int | float | np.number | str)}
            for name, own in by_task.items()
        }
        figures: Mapping[str, Any] = self._whole.aggregate(numbers)
        return figures

    def _score_alone(self, task: Any, document: ToGrade, if_unknown: bool) -> Scored:
        return score(task, [(document.row, self._responses(document, if_unknown))])[0]

    def _responses(self, document: ToGrade, if_unknown: bool) -> Responses:
        """`if_unknown` stands for whether a continuation is the likeliest, where the server doesn't tell."""
        repeats, think_end = self.tasks[document.subtask].config.repeats, self._header.options.think_end_token

        def response(given: Any) -> Any:
            if isinstance(given, str):
                return postprocess_generated_text(given, list(document.stops), think_end)
            return (given[0], if_unknown) if isinstance(given, tuple) and given[1] is None else given

        # What involves no sampling is bought once, however often the task repeats it.
        return [list(map(response, own)) * (repeats // len(own)) for own in document.responses]


def _loaded(header: bytes) -> _Benchmark:
    benchmark = _load(header)
    os.chdir(benchmark.folder)
    return benchmark


@functools.lru_cache(maxsize=64)
def _load(header: bytes) -> _Benchmark:
    parsed = msgspec.json.decode(header, type=Header)
    benchmark = _Benchmark(parsed)
    if list(benchmark.tasks) != [each.name for each in parsed.subtasks]:
        raise InputError(f"this lm-eval has other tasks under that name. Install lm-eval=={parsed.version}.")
    return benchmark


def _decoded(documents: Sequence[tuple[str, Values]]) -> list[tuple[str, Values]]:
    return [(name, values.decode(found)) for name, found in documents]


def _as_json(value: Any) -> Any:
    def plain(other: Any) -> Any:
        return other.tolist() if isinstance(other, np.generic | np.ndarray) else str(other)

    return json.loads(re.sub(r" at 0x[0-9a-f]+>", ">", json.dumps(value, default=plain, skipkeys=True)))
