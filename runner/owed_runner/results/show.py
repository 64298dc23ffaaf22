"""`owed show`: picks single trials and prints them for reading.

Trials are ordered by task, so that all the models' answers to one task come together. The HTML page's trial browser
uses the same order and wording.
"""

import dataclasses
import heapq
import json
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from owed_loaders.errors import count
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.display.document import Block, Table, one_line, printable
from owed_runner.display.notebook import Tabular
from owed_runner.planning.plan import CellState
from owed_runner.records.keys import Mask
from owed_runner.results.trials import (
    Filter,
    GradeRow,
    TrialRow,
    by_benchmark,
    contains_text,
    selected_masks,
    trial_rows,
)
from owed_runner.tasks.rendered import read_rendered

_LONGEST_FIELD, _LONGEST_IN_A_TABLE = 2000, 300


@dataclass(frozen=True, slots=True)
class ShownTrial(TrialRow):
    """A trial, with the messages that came before its prompt."""

    context: Sequence[tuple[str, str]] = ()
    """The role and text of each message that the model got besides the prompt: a system message, and examples."""


@dataclass(frozen=True)
class Shown(Tabular):
    """What `owed show --json` prints."""

    run: str
    matched: int
    trials: list[ShownTrial]

    def _rows(self) -> Iterable[object]:
        return self.trials

    def _blocks(self) -> Iterator[Block]:
        rows = [["model", "benchmark", "task", "prompt", "reply", "extracted", "target", "outcome"]]
        for row in self.trials:
            texts = (
                clipped(each or "", _LONGEST_IN_A_TABLE) for each in (row.prompt, row.output, row.extracted, row.target)
            )
            rows.append([row.model, row.benchmark, str(row.id), *texts, outcome_text(row)])
        yield Table(rows)
        yield f"Shown: {len(self.trials):,} of {count(self.matched, 'trial')}."


def shown_trials(states: Sequence[CellState], checkpoint: Checkpoint, wanted: Filter, limit: int, run: str) -> Shown:
    """The first `limit` trials that meet the filter, and how many meet it in all."""
    masks = dict(zip(states, selected_masks(states, wanted), strict=True))
    matched, trials = 0 if wanted.search else sum(int(mask.sum()) for mask in masks.values()), list[ShownTrial]()
    for cells in by_benchmark(states).values():
        needed = [masks[each] & (bool(wanted.search) or masks[each].cumsum() <= limit - len(trials)) for each in cells]
        for task, row in task_by_task(cells, needed, checkpoint):
            if wanted.search and not contains_text(row, wanted.search):
                continue
            matched += bool(wanted.search)
            if len(trials) < limit:
                fields = {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
                trials.append(ShownTrial(**fields, context=context_of(cells[0], task)))
    return Shown(run, matched, trials)


def task_by_task(
    cells: Sequence[CellState], masks: Sequence[Mask], checkpoint: Checkpoint
) -> Iterator[tuple[int, TrialRow]]:
    """The masked trials of one benchmark's cells, merged in task order, each with its task's position."""
    streams = [
        zip((np.flatnonzero(mask) // each.cell.repeats).tolist(), trial_rows(each, checkpoint, mask), strict=True)
        for each, mask in zip(cells, masks, strict=True)
    ]
    return iter(heapq.merge(*streams, key=lambda pair: pair[0]))


def context_of(state: CellState, task: int) -> list[tuple[str, str]]:
    """The role and text of each message that is sent for a task, except a final user message, which is the prompt."""
    rendered = read_rendered(state.cell.benchmark.tasks.rendered[task])
    messages = [(each.role, each.text) for each in rendered.messages]
    messages += [("user", text) for text in rendered.later_turns]
    return messages[:-1] if messages and messages[-1][0] == "user" else messages


def outcome_text(row: TrialRow) -> str:
    """`passed` or `wrong` for a graded trial, and its status for any other."""
    return row.status if row.status != "ok" else "passed" if row.passed else "wrong"


def verdict_text(grade: GradeRow) -> str:
    if grade.passed is None:
        return f"{grade.status}: {grade.error}" if grade.error else grade.status
    score = grade.score
    partial = "" if score is None or score == grade.passed else f" (score {score:.{3 if abs(score) < 1 else 6}g})"
    return ("pass" if grade.passed else "fail") + partial + (f": {grade.reason}" if grade.reason else "")


def message_text(message: Mapping[str, Any]) -> str:
    """A transcript's message, with its reasoning and its tool calls."""
    content, thought = message.get("content"), message.get("reasoning_content") or message.get("reasoning")
    parts = content if isinstance(content, list) else [content] * bool(content)
    lines = [f"(reasoning) {thought}"] * bool(thought)
    lines += [
        _as_string(part.get("text", f"[{part.get('type')}]") if isinstance(part, dict) else part) for part in parts
    ]
    calls = message.get("tool_calls") or []
    lines += [f"→ {call_text(call)}" for call in (calls if isinstance(calls, list) else [calls])]
    return "\n".join(lines)


def call_text(call: object) -> str:
    """A tool call as `name(arguments)`. An agent's own messages may hold anything in its place."""
    function = call.get("function", call) if isinstance(call, dict) else call
    if isinstance(function, dict) and "name" in function:
        return f"{function['name']}({_as_string(function.get('arguments', ''))})"
    return _as_string(call)


def clipped(text: str, longest: int) -> str:
    """Shorten a long text by leaving out its middle. The end is kept because that is where a reply has its answer."""
    if len(text) <= longest:
        return text
    half = longest // 2
    return f"{text[:half]}\n[… {count(len(text) - 2 * half, 'character')} left out …]\n{text[-half:]}"


def shown_text(shown: Shown, full: bool, width: int | None) -> str:
    """The trials as terminal text. `full` shortens nothing, and lines are wrapped to `width` if it is given."""
    if not shown.matched:
        return "No trial matches."
    more = ". --limit N shows more" if len(shown.trials) < shown.matched else ""
    closing = f"{len(shown.trials):,} of {count(shown.matched, 'matching trial')}{more}."
    return "\n\n".join([*(_trial_text(row, full, width) for row in shown.trials), closing])


def _trial_text(row: ShownTrial, full: bool, width: int | None) -> str:
    title = f"── {row.model} × {row.benchmark}, task {row.id}" + f", repeat {row.repeat}" * bool(row.repeat)
    lines = [one_line(f"{title}: {outcome_text(row)}{', truncated' * row.truncated}")]
    fields = [(one_line(label)[:24], text) for label, text in _fields(row, full) if text is not None]
    margin = max(len(label) for label, _ in fields)
    for label, text in fields:
        # Every line of a model's text is printed after the bar, so that none can be mistaken for a title or label.
        own = (
            printable((text if full else clipped(text, _LONGEST_FIELD)).replace("\r\n", "\n"))
            .expandtabs(4)
            .splitlines()
        )
        if width:
            own = [part for line in own for part in textwrap.wrap(line, max(width - margin - 3, 20)) or [""]]
        lines += [f"{label if not at else '':{margin}} │ {line}".rstrip() for at, line in enumerate(own or [""])]
    return "\n".join(lines)


def _fields(row: ShownTrial, full: bool) -> Iterator[tuple[str, str | None]]:
    """The label and text of each part of a trial. A part whose text is None is not printed."""
    yield from ((role, text) for role, text in row.context if full or role == "system")
    yield "prompt", row.prompt
    if row.transcript:
        yield "transcript", "\n".join(f"[{each.get('role')}] {message_text(each)}" for each in row.transcript)
    yield "reasoning", row.reasoning
    yield "reply", row.output
    yield from (("tool call", call_text(call)) for call in row.tool_calls)
    if row.grades and row.extracted != row.output:
        yield "extracted", "(nothing)" if row.extracted is None else row.extracted
    yield from (("target", target) for target in row.targets)
    yield from ((name, verdict_text(grade)) for name, grade in row.grades.items())
    yield from (("error", error) for error in row.errors)
    yield "teardown", row.teardown_error
    if full:
        yield from (("file", f"{name}\n{text}") for name, text in row.files.items())
        yield "task", _as_string(row.task)
    elif row.files:
        yield "files", ", ".join(row.files)


def _as_string(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
