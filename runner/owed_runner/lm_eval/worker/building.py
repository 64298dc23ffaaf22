"""Has lm-eval build a benchmark's requests, in the steps and with the seeds of its own `simple_evaluate`."""

import contextlib
import importlib
import itertools
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import lm_eval
import msgspec
import numpy as np
from lm_eval.api.metrics import mean
from lm_eval.evaluator_utils import get_sample_size

from owed_loaders.errors import InputError, suggest
from owed_runner.lm_eval import values
from owed_runner.lm_eval.cache import Input
from owed_runner.lm_eval.snapshot import Construction, Document, Figure, Header, Options, Subtask, code_digests
from owed_runner.lm_eval.worker import index, scoring
from owed_runner.lm_eval.worker.data import DatasetLoader
from owed_runner.lm_eval.worker.index import PACKAGE, TASKS, explained
from owed_runner.lm_eval.worker.requests import keep_messages, requests_of
from owed_runner.lm_eval.worker.watching import Watcher
from owed_runner.models.request import AnyRequest, LikelihoodRequest, Request
from owed_runner.plugins.files import read_file
from owed_runner.records import digests

_GRADING_CODE = ("api/*.py", "config/task.py", "filters/*.py", "models/utils.py", "utils.py")
_TRIAL_REPLY = "The answer is 1."
_TRIAL_SECONDS = 1.5
"""For how long further documents are graded on trial, since some of a task's dependencies serve only a few."""


def build(options: Options, folder: Path, mirror: Path | None) -> tuple[bytes, list[Input] | None]:
    """The snapshot, and all that it was built from, if that is known. A process can build only one."""
    tempfile.tempdir = os.getcwd()  # The worker starts in a scratch folder, which is removed with it.
    os.chdir(folder)
    entries = index.index_for(options)
    watcher = Watcher([".", *options.include_path, *(os.path.dirname(each) or "." for each in options.names)])
    loader = DatasetLoader(importlib.import_module("datasets"), mirror, watcher)
    random.seed(options.seed[0])
    np.random.seed(options.seed[1])
    constructed: list[Any] = []
    with scoring.on_construction(constructed.append):
        tasks, groups = index.load_tasks(options, entries)
    for name in (options.samples or {}).keys() - tasks.keys():
        raise InputError(f'samples has "{name}", which is none of its tasks. {suggest(name, tasks)}')
    for name, task in tasks.items():
        scoring.apply_options(task, options)
        index.refuse_if_unserved(name, {**vars(task.config), "unsafe_code": getattr(task, "UNSAFE_CODE", False)})
    documents = [_documents(at, name, task, options) for at, (name, task) in enumerate(tasks.items())]
    notices = dict(loader.notices)
    subtasks = [_subtask(name, task, own, notices) for (name, task), own in zip(tasks.items(), documents, strict=True)]
    ungradable = _first_ungradable(tasks, documents)
    constructions = [Construction(values.encode(each.eval_docs[0]), len(each.eval_docs)) for each in constructed]
    inputs = watcher.finish()
    figures, is_pooled = _overall_figures(subtasks, scoring.root_group(tasks, groups))
    task_code = [path for path in _module_files() if path.parent.is_relative_to(TASKS) and path.parent != TASKS]
    code = [*task_code, *(path for pattern in _GRADING_CODE for path in PACKAGE.glob(pattern))]
    header = Header(
        version=lm_eval.__version__,
        options=options,
        subtasks=subtasks,
        figures=figures,
        is_pooled=is_pooled,
        code=code_digests(PACKAGE, {str(path.relative_to(PACKAGE)) for path in code}),
        files=[read_file(path, Path.cwd()) for path in sorted(set(map(Path.absolute, watcher.own_files)))],
        index=[
            each
            for each in entries
            if each.name in tasks or each.name in groups or (each.kind == "TAG" and tasks.keys() >= set(each.tags))
        ],
        constructions=constructions,
        commit=next(iter(loader.commits)) if len(loader.commits) == 1 else None,
        notices=list(notices),
        ungradable=ungradable,
    )
    in_turns = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*documents)))
    return msgspec.json.Encoder().encode_lines([header, *in_turns]), inputs


def _documents(position: int, name: str, task: Any, options: Options) -> list[Document]:
    with explained(name, "can't build its requests"):
        limit, samples = get_sample_size(task, options.limit), (options.samples or {}).get(name)
        if samples and max(samples) >= len(task.eval_docs):
            raise InputError(f"samples has {max(samples)}, and {name} has documents 0 to {len(task.eval_docs) - 1}.")
        task.build_all_requests(
            limit=limit,
            samples=samples,
            system_instruction=options.system_instruction,
            apply_chat_template=options.apply_chat_template,
            fewshot_as_multiturn=options.fewshot_as_multiturn,
            chat_template=keep_messages if options.apply_chat_template else None,
        )
        instances: dict[int, list[Any]] = {}
        for instance in sorted(task.instances, key=lambda each: each.idx):
            instances.setdefault(instance.doc_id, []).append(instance)
        numbers = sorted(set(samples)) if samples else range(len(task.eval_docs))
        with _random_state_kept():  # lm-eval reads the documents again only once every task's requests are built.
            return [
                Document(
                    position,
                    numbers[at],
                    msgspec.Raw(msgspec.json.encode(values.encode(document))),
                    str(task.doc_to_target(document)),
                    requests_of(name, instances[at]),
                )
                for at, document in task.doc_iterator(limit=limit, samples=samples)
            ]


@contextlib.contextmanager
def _random_state_kept() -> Iterator[None]:
    states = random.getstate(), np.random.get_state()
    yield
    random.setstate(states[0])
    np.random.set_state(states[1])


def _subtask(name: str, task: Any, documents: Sequence[Document], notices: dict[str, None]) -> Subtask:
    """Describe a task. Its first document is graded on trial, which shows its figures and what it lacks."""
    configuration = digests.digest(scoring.configuration_of(task)).hex()
    filters = [each.name for each in task._filters]
    declared = [f"{metric},{each}" for metric in task.aggregation() for each in filters]
    try:
        given = list(_grade_on_trial(name, task, documents[0]))
    except InputError:
        raise
    except Exception as error:
        notices[f"{name} could not grade a made-up reply: {index.describe(error)}"] = None
        given = []
    # A metric that returns a dict gives its keys in place of its own name.
    names = dict.fromkeys([*(each for each in declared if each in given), *given, *declared])
    figures = {}
    for figure in names:
        metric = figure.rpartition(",")[0]
        is_mean, is_higher = task.aggregation().get(metric, mean) is mean, task.higher_is_better().get(metric)
        figures[figure] = Figure(is_mean, is_higher is not False)
    if not figures:
        raise InputError(f"{name} has no metric. Give it a metric_list.")
    return Subtask(name, str(task.VERSION), configuration, figures, task.config.repeats)


def _grade_on_trial(name: str, task: Any, document: Document) -> dict[str, Any]:
    """Raises InputError if the task lacks a dependency, and else whatever its code raises."""
    responses = [[each] * task.config.repeats for request in document.requests for each in _made_up(request)]
    try:
        return scoring.score(task, [(bytes(document.row), responses)])[0].values
    except Exception as error:
        if index.is_missing_dependency(error):
            raise InputError(f"{name} can't grade: {index.describe(error)}") from None
        raise


def _made_up(request: AnyRequest) -> list[Any]:
    if isinstance(request, LikelihoodRequest):
        return [(-1.0 - at, False) for at in range(len(request.continuations))]
    return [_TRIAL_REPLY if isinstance(request, Request) else -1.0]


def _first_ungradable(tasks: Mapping[str, Any], documents: Sequence[Sequence[Document]]) -> tuple[int, int, str] | None:
    deadline = time.monotonic() + _TRIAL_SECONDS
    for (name, task), own in zip(tasks.items(), documents, strict=True):
        for document in own[1:] if callable(task.config.process_results) else ():
            if time.monotonic() > deadline:
                return None
            try:
                _grade_on_trial(name, task, document)
            except InputError as error:
                return document.subtask, document.number, str(error)
            except Exception:
                break
    return None


def _overall_figures(subtasks: Sequence[Subtask], group: Any) -> tuple[dict[str, Figure], bool]:
    """The figures of the whole benchmark, and whether owed pools the subtasks for them."""
    of_subtasks: dict[str, list[Figure]] = {}
    for subtask in subtasks:
        for name, figure in subtask.figures.items():
            of_subtasks.setdefault(name, []).append(figure)
    by_size: dict[str, bool] = {}
    for rule in (group and group.aggregate_metric_list) or ():
        filters = rule.filter_list or [name.rpartition(",")[2] for name in of_subtasks]
        by_size |= {name: rule.weight_by_size for each in filters if (name := f"{rule.metric},{each}") in of_subtasks}
    is_pooled = not by_size and len(subtasks) > 1
    return {
        name: Figure(
            all(each.is_mean for each in of_subtasks[name]) and (is_weighted or len(of_subtasks[name]) == 1),
            of_subtasks[name][0].higher_is_better,
        )
        for name, is_weighted in (by_size or dict.fromkeys(of_subtasks, True)).items()
    }, is_pooled


def _module_files() -> list[Path]:
    paths = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return [Path(path).resolve() for path in paths if isinstance(path, str) and "lm_eval" in path]
