"""Count the task configurations of the installed lm-eval that owed can serve, and print why it can't serve the rest.

No dataset is read. Each task's code is imported, and lm-eval constructs the task up to its first look at a document.
That resolves its output type, metrics and filters. Its sampler and its generation settings are checked after that.
"""

import argparse
import contextlib
import copy
import functools
import logging
import os
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_EVALUATE_OFFLINE="1")

import lm_eval.api.task
from lm_eval.api.samplers import get_sampler
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks import _yaml_loader
from lm_eval.tasks._factory import TaskFactory
from lm_eval.tasks._index import Kind, TaskIndex

from owed_loaders.errors import InputError
from owed_runner.lm_eval.worker import index
from owed_runner.lm_eval.worker.index import TASKS, why_refused
from owed_runner.lm_eval.worker.requests import requests_of
from owed_runner.models.engines import ENGINES
from owed_runner.models.request import Request
from owed_runner.sweep.model_section import ModelSection

SERVED = "served"
_NEEDS_NETWORK = "not tried: it downloads a metric from the hub"
_SHOWN_FOLDERS = 6


class Finding(NamedTuple):
    outcome: str
    detail: str = ""


class _ReachedTheData(BaseException):
    """Stops a task's constructor, whatever that catches."""


def examine(entry: Any) -> Finding:
    if why := why_refused(entry.cfg):
        return Finding(f"refused: {why}")
    try:
        task = _constructed(entry)
        if isinstance(sampler := getattr(task.config.fewshot_config, "sampler", None), str):
            get_sampler(sampler)
    except (Exception, SystemExit) as error:
        return Finding(_why_not_loaded(error), index.describe(error))
    if why := why_refused({**vars(task.config), "unsafe_code": getattr(task, "UNSAFE_CODE", False)}):
        return Finding(f"refused: {why}")
    if task.OUTPUT_TYPE != "generate_until":
        return Finding(SERVED)
    if metric := index.missing_metric(task):
        return Finding(_NEEDS_NETWORK, f"the metric {metric}")
    return _examine_generation(entry.name, task.config.generation_kwargs or {})


def _why_not_loaded(error: BaseException) -> str:
    if package := index.package_of_another_version(error):
        return f"not tried: it needs another version of {package}"
    if index.is_hub_metric_missing(error):
        return _NEEDS_NETWORK
    return (
        "not tried: it needs an optional package"
        if index.is_missing_dependency(error)
        else "lm-eval itself can't load it"
    )


def _examine_generation(name: str, settings: dict[str, Any]) -> Finding:
    try:
        (request,) = requests_of(name, [SimpleNamespace(request_type="generate_until", args=("", settings))])
    except Exception as error:
        return Finding("its generation settings can't be read", index.describe(error))
    assert isinstance(request, Request)
    refusals = {}
    for engine in (each for each in ENGINES if ENGINES[each].loads_weights):
        try:
            ENGINES[engine].check_sampling(_section(engine), request.sampling)
        except InputError as error:
            refusals[engine] = str(error)
    if refusals:
        return Finding(f"its generation settings are refused on {', '.join(refusals)}", next(iter(refusals.values())))
    return Finding(SERVED)


@functools.cache
def _section(engine: str) -> ModelSection:
    return ModelSection.model_construct(model="any", engine=engine)


def _constructed(entry: Any) -> Any:
    """The task as it is when its constructor first wants a document."""
    try:
        return TaskFactory().build(entry, registry={})
    except _ReachedTheData as stopped:
        return stopped.args[0]


@contextlib.contextmanager
def _without_data() -> Iterator[None]:
    def stop(task: Any) -> None:
        raise _ReachedTheData(task)

    def download(task: Any) -> None:
        """A subclass's own `download` may be the first to ask for a package. It finds no data, as all is offline."""
        try:
            if type(task).download is not ConfigurableTask.download:
                type(task).download(task)
        except Exception as error:
            if index.is_missing_dependency(error):
                raise

    def init(task: Any, *arguments: Any, **options: Any) -> None:
        """These are set on the object, so that they also replace those of a subclass."""
        task.download, task.fewshot_docs = lambda *_, **__: download(task), lambda: stop(task)
        construct(task, *arguments, **options)

    def included(path: Path, resolve_func: bool, **_: Any) -> Any:
        return copy.deepcopy(parse_once(path, resolve_func))

    # Thousands of tasks include the same few files, which lm-eval would parse again for each.
    construct, parse = ConfigurableTask.__init__, _yaml_loader.load_yaml
    parse_once = _once(lambda path, resolve_func: parse(path, resolve_func=resolve_func))
    with (
        mock.patch.object(_yaml_loader, "load_yaml", included),
        mock.patch.object(ConfigurableTask, "__init__", init),
        mock.patch.object(_yaml_loader, "_load_module_with_cache", _once(_yaml_loader._load_module_with_cache)),
        mock.patch.object(lm_eval.api.task, "get_metric", _once(lm_eval.api.task.get_metric)),
    ):
        yield


def _once(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `functools.cache`, but it also remembers an exception."""

    @functools.cache
    def outcome(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (Exception, SystemExit) as error:
            return error

    def remembered(*arguments: Any) -> Any:
        if isinstance(found := outcome(*arguments), BaseException):
            raise found
        return found

    return remembered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--details", action="store_true", help="also print each distinct error, with a task that has it"
    )
    options = parser.parse_args()
    logging.disable()
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        _without_data(),
        contextlib.redirect_stdout(sys.stderr),
    ):
        entries = [each for each in TaskIndex.build([TASKS]).values() if each.kind in (Kind.TASK, Kind.PY_TASK)]
        findings = [examine(each) for each in entries]
    folders: dict[str, Counter[str]] = defaultdict(Counter)
    for entry, finding in zip(entries, findings, strict=True):
        folders[finding.outcome][Path(entry.yaml_path).relative_to(TASKS).parts[0]] += 1
    print(f"| of {len(entries):,} tasks | count | share | in lm-eval's folders |\n| --- | --- | --- | --- |")
    for outcome, counts in sorted(folders.items(), key=lambda pair: -pair[1].total()):
        names = [f"`{name}`" for name, _ in counts.most_common(_SHOWN_FOLDERS)]
        where = ", ".join(names) + f" and {len(counts) - len(names)} more" * (len(counts) > len(names))
        print(
            f"| {outcome} | {counts.total():,} | {counts.total() / len(entries):.1%} | {where * (outcome != SERVED)} |"
        )
    if options.details:
        examples = dict(zip(findings, entries, strict=True))
        for finding, count in sorted(Counter(each for each in findings if each.detail).items()):
            print(f"- {finding.outcome}: {count}, such as {examples[finding].name}. {finding.detail}")


if __name__ == "__main__":
    main()
