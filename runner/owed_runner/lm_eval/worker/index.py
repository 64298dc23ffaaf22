"""Finds tasks by name and has lm-eval load them. It refuses those that owed can't serve, before their code runs."""

import contextlib
import fnmatch
import importlib.metadata
import os
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import lm_eval
import msgspec
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks import TaskManager, _factory
from lm_eval.tasks._index import Entry, Kind, TaskIndex
from lm_eval.tasks._yaml_loader import load_yaml

from owed_loaders.errors import InputError, short_reason, suggest
from owed_runner.lm_eval import cache
from owed_runner.lm_eval.snapshot import IndexEntry, Options

PACKAGE = Path(lm_eval.__file__).resolve().parent
TASKS = PACKAGE / "tasks"
_UNSAFE = "it runs generated code outside a sandbox"
_UNMARKED_UNSAFE_CODE = tuple(f"{TASKS / folder}/" for folder in ("score/math", "slr_bench"))
"""Tasks whose code runs a reply, though they don't set `unsafe_code`: with sympy's `parse_expr`, and with Prolog."""


def why_refused(config: Mapping[str, Any]) -> str | None:
    """Why owed can't serve a task with this configuration, or None if it can."""
    for key, medium in (("doc_to_audio", "audio"), ("doc_to_image", "images")):
        if config.get(key):
            return f"it needs {medium}, and owed sends only text"
    if config.get("unsafe_code") or _file_of(config.get("process_results")).startswith(_UNMARKED_UNSAFE_CODE):
        return _UNSAFE
    if int((config.get("generation_kwargs") or {}).get("num_beams") or 1) > 1:
        return "it needs beam search, which engines don't serve"
    return None


def _file_of(function: object) -> str:
    """Where a `!function` is. Until it is imported, it is a path that ends in its name."""
    return function if isinstance(function, str) else getattr(getattr(function, "__code__", None), "co_filename", "")


def missing_metric(task: Any) -> str | None:
    """A metric that a task's generations need, and that neither lm-eval nor the hub gave. lm-eval only warns of it."""
    is_default = type(task).process_results is ConfigurableTask.process_results and not task.config.process_results
    if not is_default or task.OUTPUT_TYPE != "generate_until":
        return None
    return next((str(name) for name, function in task._metric_fn_list.items() if function is None), None)


def refuse_if_unserved(name: str, config: Mapping[str, Any]) -> None:
    if why := why_refused(config):
        instead = ", and use the code grader, as the preset humaneval does" * (why == _UNSAFE)
        raise InputError(f"{name} can't be run: {why}. Leave it out{instead}.")


def encoded_index() -> bytes:
    """Every task, group and tag of the package, as JSON. lm-eval reads all its YAML files for that, so it is cached."""
    name = ["index", PACKAGE]
    if (stored := cache.load(name)) is None:
        inputs = [cache.Input.of("tree", str(TASKS))]
        stored = msgspec.json.encode([_stored_form(each) for each in TaskIndex.build([TASKS]).values()])
        cache.save(name, inputs, stored)
    return stored


def index_for(options: Options) -> list[IndexEntry]:
    """The package's index, or none if the benchmark names only the YAML files of single tasks."""
    if all(is_path(name) and "group" not in _read_yaml(name) for name in options.names):
        return []
    return msgspec.json.decode(encoded_index(), type=list[IndexEntry])


def is_path(name: str) -> bool:
    return name.endswith((".yaml", ".yml"))


def load_tasks(options: Options, index: Sequence[IndexEntry]) -> tuple[dict[str, Any], dict[str, Any]]:
    """lm-eval's task objects and group objects, by name. The current folder must be the sweep's, or a copy of it."""
    if missing := next((path for path in options.include_path if not os.path.isdir(path)), None):
        raise InputError(f'include_path has "{missing}", which is no folder. Paths start at {os.getcwd()}.')
    if options.include_path or any(map(is_path, options.names)):
        sys.path += [os.path.abspath(path) for path in (".", *options.python_path)]
    manager = TaskManager(include_path=options.include_path, include_defaults=False, metadata=options.metadata)
    known = manager.task_index
    for group_file in (name for name in options.names if is_path(name) and "group" in _read_yaml(name)):
        known.pop(_read_yaml(group_file)["group"], None)
        # A group's own tasks usually lie beside it.
        for path in [Path(group_file), *sorted(Path(group_file).parent.glob("*.yaml"))]:
            with contextlib.suppress(Exception):  # As in lm-eval's index, a file that is no task is skipped.
                TaskIndex.process_cfg(load_yaml(path, resolve_func=False), path.resolve(), known)
    for each in index:
        known.setdefault(
            each.name, Entry(each.name, Kind[each.kind], each.path and TASKS / each.path, None, {*each.tags})
        )
    names = list(dict.fromkeys(found for name in options.names for found in _matching(name, known, options)))
    with mock.patch.object(_factory, "load_yaml", _load_if_served), explained(", ".join(options.names), "doesn't load"):
        loaded = manager.load(names)
    return loaded["tasks"], loaded["groups"]


@contextlib.contextmanager
def explained(subject: str, failure: str) -> Iterator[None]:
    """Turn whatever a task's YAML or code raises into a message with its cause and its mend."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{subject} {failure}: {describe(error)}") from None


def describe(error: BaseException) -> str:
    """An exception of lm-eval's or of a task's, with where it was raised and what to do."""
    words = " ".join(str(error).split()).strip("* ").partition(" For more information see:")[0]  # NLTK's is long.
    text = f"{type(error).__name__}: {words[:600]}".rstrip(": .")
    stack = [(Path(each.filename), each.lineno) for each in traceback.extract_tb(error.__traceback__)]
    frames = [(path, line) for path, line in stack if is_packaged_task_code(path) or _is_own_code(path)]
    if frames:
        path, line = frames[-1]
        text += f" ({path.relative_to(PACKAGE.parent) if path.is_relative_to(PACKAGE) else os.path.relpath(path)}"
        text += f":{line})"
    if isinstance(error, KeyError) and stack and stack[-1][0].name == "dataset_dict.py":
        return f"{text}. Its dataset has no such split. Add it to the data or the mirror, or mend the task's splits."
    if package := package_of_another_version(error):
        return f"{text}. Install a version of {package} that has it, where owed runs."
    if is_hub_metric_missing(error):
        return f"{text}. It downloads that metric, so it needs the network, or a copy in the cache of evaluate."
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"{text}. Install the package that has {error.name.partition('.')[0]}, where owed runs."
    if is_missing_dependency(error):
        return f"{text}. Install what it needs, where owed runs."
    if any(path == PACKAGE / "api" / "samplers.py" for path, _ in stack):
        return f"{text}. It has too few examples, so lower fewshot."
    if isinstance(error, OSError) and not any(_is_own_code(path) for path, _ in frames):
        return (
            f"{text}. If it downloads that, run it once with the hub in reach, or copy the cache of a machine that has."
        )
    if isinstance(error, FileNotFoundError):
        return f"{text}. Correct the path. If the task reads that file while grading, list it in depends_on."
    return f"{text}. Mend the task's YAML or its code."


def is_missing_dependency(error: BaseException) -> bool:
    """NLTK raises a plain LookupError for data that has not been downloaded, and some tasks only ask in words."""
    return isinstance(error, ImportError) or type(error) is LookupError or "Please install" in str(error)


def package_of_another_version(error: BaseException) -> str | None:
    """The installed package that lacks the module or the name which an import asked it for."""
    package = (error.name or "").partition(".")[0] if isinstance(error, ImportError) else ""
    return package if package in sys.modules and package in importlib.metadata.packages_distributions() else None


def is_hub_metric_missing(error: BaseException) -> bool:
    """The package evaluate says this, also when it can't reach the hub. Tasks wrap its error in their own."""
    return "Couldn't find a module script" in str(error)


def is_packaged_task_code(path: Path) -> bool:
    return path.parent.is_relative_to(TASKS) and path.parent != TASKS


def _is_own_code(path: Path) -> bool:
    return path.is_relative_to(Path.cwd()) and "site-packages" not in path.parts and not path.is_relative_to(PACKAGE)


def _matching(name: str, known: Mapping[str, Any], options: Options) -> list[str]:
    """The names that one entry of `lm_eval` stands for. It may have wildcards."""
    if is_path(name):
        if (config := _read_yaml(name)).keys().isdisjoint({"task", "group"}):
            raise InputError(f"{name} defines no task. Give it the key task, or group.")
        return [config["group"] if "group" in config and "class" not in config else name]
    if found := [name] if name in known else sorted(fnmatch.filter(known, name)):
        return found
    if os.path.isdir(name):
        raise InputError(f"{name} is a folder. Put it in include_path, and name a task, group or tag in it.")
    # lm-eval skips a file that doesn't load, which may be the one that was meant.
    for path in (path for folder in options.include_path for path in sorted(Path(folder).rglob("*.yaml"))):
        if name in path.read_text(errors="replace"):
            _read_yaml(str(path))
    raise InputError(
        f'lm-eval {lm_eval.__version__} has no task, group or tag "{name}". {suggest(name, known)} '
        "`owed presets --lm-eval WORD` searches them."
    )


def _read_yaml(path: str) -> dict[str, Any]:
    """A file's configuration, with its functions named and not imported."""
    if not os.path.isfile(path):
        raise InputError(f"{path} does not exist. Paths start at {os.getcwd()}.")
    try:
        config: dict[str, Any] = load_yaml(path, resolve_func=False)
    except Exception as error:  # The parser, the file system and lm-eval each have errors of their own.
        reason = " ".join(str(error).split()) or short_reason(error)
        raise InputError(f"{path} doesn't load: {reason.rstrip('.')}. Mend that file.") from None
    return config


def _load_if_served(path: Path, resolve_func: bool) -> Any:
    config = _read_yaml(str(path))
    name = config["task"] if isinstance(config.get("task"), str) else config.get("group", path.name)
    refuse_if_unserved(name, config)
    with explained(name, "doesn't load"):
        return load_yaml(path, resolve_func=resolve_func)


def _stored_form(entry: Any) -> IndexEntry:
    path = entry.yaml_path and str(entry.yaml_path.relative_to(TASKS))
    if entry.kind is not Kind.TASK:
        return IndexEntry(entry.name, entry.kind.name, path, sorted(entry.tags))
    output_type = entry.cfg.get("output_type", "generate_until")
    return IndexEntry(entry.name, entry.kind.name, path, sorted(entry.tags), output_type, why_refused(entry.cfg))
