"""Has lm-eval build a benchmark's requests, in the steps and with the seeds of its own `simple_evaluate`."""

import importlib
import itertools
import os
import random
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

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
from owed_runner.lm_eval.worker.index import PACKAGE, explained
from owed_runner.lm_eval.worker.module_state import ModuleStates, module_files
from owed_runner.lm_eval.worker.requests import keep_messages, requests_of
from owed_runner.lm_eval.worker.trial import aggregate_on_trial, first_ungradable, grade_on_trial
from owed_runner.lm_eval.worker.watching import DependencyRecorder
from owed_runner.plugins.files import read_file
from owed_runner.plugins.imports import local_modules
from owed_runner.records import digests

_ONLY_FOR_REQUESTS = ("num_fewshot", "generation_kwargs")
_GRADING_CODE = ("api/*.py", "config/task.py", "filters/*.py", "models/utils.py", "utils.py")


def build(options: Options, folder: Path, mirror: Path | None) -> tuple[bytes, list[Input] | None]:
    """The snapshot, and all that it was built from, if that is known. A process can build only one."""
    tempfile.tempdir = os.getcwd()  # The worker starts in a scratch folder, which is removed with it.
    os.chdir(folder)
    entries = index.index_for(options)
    recorder = DependencyRecorder(
        [".", *options.include_path, *(os.path.dirname(each) or "." for each in options.names)]
    )
    loader = DatasetLoader(importlib.import_module("datasets"), mirror, recorder)
    random.seed(options.seed[0])
    np.random.seed(options.seed[1])
    constructed: list[Any] = []
    states = ModuleStates(recorder.is_task_file)
    with scoring.on_construction(constructed.append), scoring.on_construction(lambda _: states.note_new_modules()):
        tasks, groups = index.load_tasks(options, entries)
    for name in (options.samples or {}).keys() - tasks.keys():
        raise InputError(f'samples has "{name}", which is none of its tasks. {suggest(name, tasks)}')
    for name, task in tasks.items():
        scoring.apply_options(task, options)
        index.refuse_if_unserved(name, {**vars(task.config), "unsafe_code": getattr(task, "UNSAFE_CODE", False)})
        if metric := index.missing_metric(task):
            raise InputError(
                f'{name} can\'t grade: neither lm-eval nor the hub gave the metric "{metric}". Correct its name. If it '
                "is one of the hub's, it needs the network, or a copy in the cache of evaluate."
            )
    rows = {name: _build_requests(name, task, options) for name, task in tasks.items()}
    documents = [_documents(at, name, task, rows[name], options) for at, (name, task) in enumerate(tasks.items())]
    state, notices = states.changes(), dict(loader.notices)
    subtasks = [_subtask(name, task, own, notices) for (name, task), own in zip(tasks.items(), documents, strict=True)]
    ungradable = first_ungradable(tasks, documents)
    constructions = [Construction(values.encode(each.eval_docs[0]), len(each.eval_docs)) for each in constructed]
    inputs, roots = recorder.finish(), [Path.cwd() / each for each in (".", *options.python_path)]
    own_files = {*recorder.own_files, *local_modules(recorder.own_files, roots)}
    # Code can read a file through a compiled library, which leaves no trace. lm-eval's own tasks are known not to.
    if any(each.suffix == ".py" for each in own_files) or any(each.config.custom_dataset for each in tasks.values()):
        inputs = None
    figures, is_pooled = _overall_figures(subtasks, scoring.root_group(tasks, groups))
    task_code = [path for path in map(Path, module_files()) if index.is_packaged_task_code(path)]
    code = [*task_code, *(path for pattern in _GRADING_CODE for path in PACKAGE.glob(pattern))]
    header = Header(
        version=lm_eval.__version__,
        options=options,
        subtasks=subtasks,
        figures=figures,
        is_pooled=is_pooled,
        code=code_digests(PACKAGE, {str(path.relative_to(PACKAGE)) for path in code}),
        files=[read_file(path, Path.cwd()) for path in sorted(own_files)],
        index=[
            each
            for each in entries
            if each.name in tasks or each.name in groups or (each.kind == "TAG" and tasks.keys() >= set(each.tags))
        ],
        constructions=constructions,
        state=state,
        commit=next(iter(loader.commits)) if len(loader.commits) == 1 else None,
        notices=list(notices),
        ungradable=ungradable,
    )
    in_turns = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*documents)))
    return msgspec.json.Encoder().encode_lines([header, *in_turns]), inputs


def _build_requests(name: str, task: Any, options: Options) -> list[Any]:
    """Have the task build its requests, and give the encoded documents that it built them from."""
    rows, read = [], task.doc_iterator

    def noting(**selection: Any) -> Iterator[tuple[int, Any]]:
        for number, document in read(**selection):
            rows.append(values.encode(document))
            yield number, document

    with explained(name, "can't build its requests"), mock.patch.object(task, "doc_iterator", noting):
        samples = (options.samples or {}).get(name)
        if samples and max(samples) >= len(task.eval_docs):
            raise InputError(f"samples has {max(samples)}, and {name} has documents 0 to {len(task.eval_docs) - 1}.")
        task.build_all_requests(
            limit=get_sample_size(task, options.limit),
            samples=samples,
            system_instruction=options.system_instruction,
            apply_chat_template=options.apply_chat_template,
            fewshot_as_multiturn=options.fewshot_as_multiturn,
            chat_template=keep_messages if options.apply_chat_template else None,
        )
    return rows


def _documents(position: int, name: str, task: Any, rows: Sequence[Any], options: Options) -> list[Document]:
    instances: dict[int, list[Any]] = {}
    for instance in sorted(task.instances, key=lambda each: each.idx):
        instances.setdefault(instance.doc_id, []).append(instance)
    numbers = sorted(set((options.samples or {}).get(name, ()))) or range(len(rows))
    with explained(name, "can't build its requests"):
        return [
            Document(
                position,
                numbers[at],
                msgspec.Raw(msgspec.json.encode(row)),
                str(task.doc_to_target(values.decode(row))),
                requests_of(name, instances[at]),
            )
            for at, row in enumerate(rows)
        ]


def _doubts(name: str, task: Any, documents: Sequence[Document]) -> Iterator[str]:
    """What lm-eval would get wrong about a task without a word."""
    first, target = documents[0], task.config.doc_to_target
    if msgspec.json.encode(values.encode(task.eval_docs[first.number])) != bytes(first.row):
        yield (
            f"{name} gives other documents each time that they are read. Each reply is graded against the one that "
            "was asked. lm-eval itself reads them again to grade, so its figures will differ."
        )
    if isinstance(target, str) and target.isidentifier() and len(documents) > 1 and first.target == target:
        yield f'the target of {name} is the word "{target}", since its documents have no such column.'


def _subtask(name: str, task: Any, documents: Sequence[Document], notices: dict[str, None]) -> Subtask:
    """Describe a task. Its first document is graded on trial, which shows its figures and what it lacks."""
    configuration = digests.digest(scoring.configuration_of(task) | dict.fromkeys(_ONLY_FOR_REQUESTS)).hex()
    filters = [each.name for each in task._filters]
    declared = [f"{metric},{each}" for metric in task.aggregation() for each in filters]
    try:
        given = grade_on_trial(name, task, documents[0])
    except InputError:
        raise
    except Exception as error:
        notices[f"{name} could not grade a made-up reply: {index.describe(error)}"] = None
        given = {}
    aggregate_on_trial(name, task, given)
    notices |= dict.fromkeys(_doubts(name, task, documents))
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
