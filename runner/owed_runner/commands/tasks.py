"""`owed tasks`: a source's rows as they are loaded, or a sweep's tasks as they will be sent and graded."""

import itertools
import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from owed_loaders.errors import InputError, suggest
from owed_loaders.rows import Json, Row
from owed_loaders.sources import Findings, Source, read_rows
from owed_runner.lm_eval.source import LmEvalSource
from owed_runner.models.request import as_text
from owed_runner.sweep.file import Sweep, Unsaved, hub_mirror_from_environment, read_sweep
from owed_runner.sweep.section import within
from owed_runner.tasks.rendered import read_rendered
from owed_runner.tasks.source import TaskSource
from owed_runner.tasks.table import read_tasks

log = logging.getLogger("owed")


@dataclass(frozen=True, slots=True)
class Task:
    """One task as `owed tasks` prints it. `task` is its row."""

    benchmark: str
    id: Json
    system: str | None
    prompt: str
    target: str | None
    task: Row
    targets: Sequence[str]
    messages: Json
    """Every message that is sent, including few-shot examples."""
    continuations: Sequence[str]
    contexts: Json = ()
    """The messages before each continuation, if they differ."""


@dataclass(frozen=True, slots=True)
class ChatTask(Task):
    """A task of a benchmark with `tools` or `turns`."""

    tools: Json = ()
    """The tools that the model is offered, as they are sent."""
    later_turns: Sequence[str] = ()
    """The user's turns that follow the reply to `messages`."""


@dataclass(frozen=True, slots=True)
class CompletionTask(Task):
    """A task that a model gets as plain text, with no chat template."""

    completion_prompt: str = ""
    """The exact string that is sent. With `likelihood`, it is the context that the continuations are scored after."""
    later_turns: Sequence[str] = ()


def source_rows(source: Source, limit: int | None) -> Iterator[Row]:
    """The first rows of a source, exactly as they are loaded."""
    findings, mirror = Findings(), hub_mirror_from_environment() if source.is_on_hub else None
    for task in itertools.islice(read_rows(source, Path.cwd(), findings, mirror), limit):
        yield task.row
    _log_notices(findings.notices, source.location, findings.commit)


def sweep_tasks(
    source: Path | Unsaved, benchmarks: Sequence[str], settings: Sequence[str], limit: int | None
) -> Iterator[Task]:
    """The first tasks of each chosen benchmark, rendered.

    This needs no model, so it works on a sweep that has none yet.
    """
    sweep = read_sweep(source, settings)
    known, benchmarks = sweep.section.benchmarks, sweep.section.with_members(benchmarks)
    for name in benchmarks:
        if name not in known:
            raise InputError(f"--benchmark {name}: {sweep.label} has no such benchmark. {suggest(name, known)}")
    if not known:
        raise InputError(f"{sweep.label}: the sweep has no benchmarks. Add a section like [benchmarks.sums].")
    for name in dict.fromkeys(benchmarks or known):
        with within(sweep.label):
            tasks = LmEvalSource(sweep, name).table if known[name].lm_eval else read_tasks(TaskSource(sweep, name), ())
        _log_notices(tasks.notices, known[name].source, tasks.commit)
        is_plain_text = _is_sent_as_plain_text(sweep, name)
        for position in range(len(tasks))[: limit and tasks.count_within(limit)]:
            row, rendered = tasks.row(position), read_rendered(tasks.rendered[position])
            shown = (rendered.system, rendered.prompt, rendered.target, row, rendered.targets)
            messages = msgspec.to_builtins(list(rendered.messages))
            contexts = [msgspec.to_builtins(list(each)) for each in rendered.contexts]
            fields = (name, tasks.id_of(position, row), *shown, messages, rendered.continuations, contexts)
            if is_plain_text:
                yield CompletionTask(*fields, as_text(rendered.messages), rendered.later_turns)
            elif known[name].tools or known[name].turns:
                yield ChatTask(*fields, json.loads(rendered.tools or "[]"), rendered.later_turns)
            else:
                yield Task(*fields)


def _is_sent_as_plain_text(sweep: Sweep, name: str) -> bool:
    """Whether any model gets this benchmark's tasks without a chat template."""
    benchmark = sweep.section.benchmarks[name]
    if benchmark.lm_eval or benchmark.likelihood:
        return not benchmark.apply_chat_template
    if benchmark.api or benchmark.tools:
        return benchmark.api == "completions"
    return any(
        model.api == "completions" and f"{listed}/".startswith(f"{section}/")
        for section, model in sweep.section.models.items()
        for listed in benchmark.models or [section]
    )


def _log_notices(notices: Sequence[str], source: str, commit: str | None) -> None:
    for notice in notices:
        log.warning("%s", notice)
    if commit:
        log.info("%s was read at commit %s.", source, commit)
