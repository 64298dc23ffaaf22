"""Selects a cell's trials and reads them in full from the checkpoint.

Filters are applied to the checkpoint's index first, so only the payloads of the selected trials are read, and those a
chunk at a time.
"""

import base64
import contextlib
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from owed_loaders.errors import InputError, suggest
from owed_loaders.rows import Json, Row
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.grading.checks import main_check
from owed_runner.grading.verdict import GradePayload, read_grade_payload
from owed_runner.lm_eval.source import LmEvalSource
from owed_runner.models.outcome import Payload, read_payload
from owed_runner.planning.plan import CellState
from owed_runner.records.keys import Mask
from owed_runner.records.record import ABSENT, Status
from owed_runner.results.trial_figures import TrialFigures, figures_of
from owed_runner.tasks.rendered import read_rendered

OWED = "owed"
"""The status of a trial or a grade that has no result yet."""
STATUSES = [*(status.value for status in Status), OWED]
_BINARY_PREFIX = "data:application/octet-stream;base64,"
_CHUNK = 4096
_STATUS_NAMES = {status.code: status.value for status in Status} | {ABSENT: OWED}
_LOOKALIKES = {
    "'": re.compile("[\u00b4\u02bc\u2018-\u201b\u2032\u2039\u203a]"),
    '"': re.compile("[\u00ab\u00bb\u201c-\u201f\u2033]"),
    "-": re.compile("[\u2010-\u2015\u2212\ufe58]"),
}
"""The typographic quotes and dashes that a search takes for each plain one."""
_ODD_SPACE = re.compile(r"\s{2,}|[^\S ]")


@dataclass(frozen=True, slots=True)
class GradeRow:
    """One grader's verdict on a trial."""

    status: str
    passed: bool | None = None
    score: float | None = None
    extracted: str | None = None
    reason: str | None = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class LmEvalGradeRow(GradeRow):
    """The grade of an lm-eval benchmark's document."""

    metrics: dict[str, Any] = field(default_factory=dict)
    """The document's value of each figure."""
    lm_eval_version: str = ""
    task_version: str = ""


@dataclass(frozen=True, slots=True)
class TrialRow:
    """What `owed export` writes for one trial."""

    model: str
    benchmark: str
    id: Json
    repeat: int
    task: Row
    output: str | None
    extracted: str | None
    target: str | None
    status: str
    passed: bool | None
    grades: dict[str, GradeRow]
    tries: int
    prompt: str
    reasoning: str | None
    truncated: bool
    errors: Sequence[str]
    targets: Sequence[str] = ()
    transcript: Sequence[dict[str, Any]] = ()
    files: dict[str, str] = field(default_factory=dict)
    """What an agent wrote, as text. A file that is not UTF-8 is a data: URL."""
    seconds: float | None = None
    teardown_error: str | None = None
    score: float | None = None
    """Its part in the benchmark's score. None if it is not scored, or if that score is no mean over trials."""
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    finish_reason: str | None = None
    # Two rows are equal if their results are, whenever those were bought.
    attempt: int | None = field(default=None, compare=False)
    """The attempt that bought the answer, or 0 if it comes from `reuse_from`."""
    served_model: str | None = None
    time: str | None = field(default=None, compare=False)
    """When the answer was stored, in ISO 8601 and UTC."""
    step: int | None = None
    group: str | None = None
    graders: dict[str, float | None] = field(default_factory=dict)
    """Each grader's score as the report counts it, so the worst if the trial failed. A file has a column for each."""
    tool_calls: Sequence[dict[str, str]] = ()
    """The `id`, `name` and `arguments` of each call in the reply. The arguments are text, as the model wrote them."""


@dataclass(frozen=True)
class Filter:
    """The filters of `owed show` and `owed export`.

    A trial must meet every one that is set, and any one value of a list.
    """

    ids: Sequence[str] = ()
    groups: Sequence[str] = ()
    statuses: Sequence[str] = ()
    passed: bool = False
    wrong: bool = False
    truncated: bool = False
    unparsed: bool = False
    disagree: bool = False
    search: str | None = None

    def __post_init__(self) -> None:
        for status in self.statuses:
            if status not in STATUSES:
                raise InputError(f"--status {status}: no trial ends so. {suggest(status, STATUSES)}")
        if self.passed and self.wrong:
            raise InputError("--passed and --wrong leave no trial between them. Drop one.")


def trial_rows(state: CellState, checkpoint: Checkpoint, only: Mask | None = None) -> Iterator[TrialRow]:
    """A cell's trials, in the order of the source. With the mask `only`, no other trial's payloads are read."""
    trials = np.arange(len(state)) if only is None else np.flatnonzero(only)
    figures = figures_of(state, checkpoint, trials)
    for start in range(0, len(trials), _CHUNK):
        chunk = trials[start : start + _CHUNK]
        answers = checkpoint.payloads_at(state.answers[chunk])
        grades = [checkpoint.payloads_at(found[chunk]) for found in state.grades]
        for trial, answer, *grade_payloads in zip(chunk.tolist(), answers, *grades, strict=True):
            yield _row(state, trial, read_payload(answer) if answer else None, grade_payloads, next(figures))


def _row(
    state: CellState, trial: int, answer: Payload | None, grade_payloads: Sequence[bytes | None], figures: TrialFigures
) -> TrialRow:
    cell, benchmark = state.cell, state.cell.benchmark
    task, repeat = divmod(trial, cell.repeats)
    row, rendered = benchmark.tasks.row(task), read_rendered(benchmark.tasks.rendered[task])
    reply, trace = (answer.reply, answer.trace) if answer else (None, None)
    grades = {
        check.name: _grade(state, task, int(found[trial]), read_grade_payload(payload) if payload else None, reply.text)
        for check, found, payload in zip(benchmark.checks, state.grades, grade_payloads, strict=True)
        if reply
    }
    status = _status(state, trial, answer, grades)
    scored = status in (Status.OK, Status.FAILED, Status.TIMEOUT)
    main, groups = benchmark.checks[main_check(benchmark.checks)], benchmark.tasks.groups
    return TrialRow(
        model=cell.model_name,
        benchmark=benchmark.name,
        id=benchmark.tasks.id_of(task, row),
        repeat=repeat,
        task=row,
        output=reply.text if reply else None,
        extracted=grades[main.name].extracted if grades else None,
        target=rendered.target,
        status=status,
        passed=bool(state.passed[trial]) if scored else None,
        grades=grades,
        tries=answer.tries if answer else 0,
        prompt=rendered.prompt,
        reasoning=reply.reasoning if reply else None,
        truncated=bool(reply and reply.truncated),
        errors=list(answer.errors) if answer else [],
        targets=rendered.targets,
        transcript=trace.transcript if trace else (),
        files={name: _as_text(data) for name, data in trace.files.items()} if trace else {},
        seconds=answer.seconds if answer and trace else None,
        teardown_error=answer.teardown_error if answer else None,
        score=figures.score if scored else None,
        prompt_tokens=figures.prompt_tokens if answer else None,
        completion_tokens=figures.completion_tokens if answer else None,
        finish_reason=reply.finish_reason if reply else None,
        attempt=figures.attempt if answer else None,
        served_model=reply.served_model if reply else None,
        time=figures.time if answer else None,
        step=figures.step,
        group=groups.names[groups.of_task[task]] if groups else None,
        graders={
            check.name: score if scored else None
            for check, score in zip(benchmark.checks, figures.graders, strict=True)
        },
        tool_calls=[
            {"id": call.id, "name": call.name, "arguments": call.arguments}
            for call in (reply.tool_calls if reply else ())
        ],
    )


def bytes_of(text: str) -> bytes:
    """The original bytes of a file in `TrialRow.files`."""
    return base64.b64decode(text.removeprefix(_BINARY_PREFIX)) if text.startswith(_BINARY_PREFIX) else text.encode()


def _as_text(data: bytes) -> str:
    """A file's text, or a data: URL if it is not UTF-8 or could be mistaken for such a URL."""
    with contextlib.suppress(UnicodeDecodeError):
        if not (text := data.decode()).startswith(_BINARY_PREFIX):
            return text
    return _BINARY_PREFIX + base64.b64encode(data).decode()


def _grade(state: CellState, task: int, position: int, payload: GradePayload | None, output: str) -> GradeRow:
    if payload is None:
        return GradeRow(OWED)
    index, extracted = state.index, output if payload.whole else payload.extracted
    if payload.error is not None:
        return GradeRow(Status.GRADER_ERROR.value, extracted=extracted, error=payload.error)
    score = None if math.isnan(index.score[position]) else float(index.score[position])
    fields = (Status.OK.value, bool(index.passed[position]), score, extracted, payload.reason)
    if isinstance(source := state.cell.benchmark.source, LmEvalSource):
        header = source.snapshot.header
        version = header.subtasks[source.document(task).subtask].version
        return LmEvalGradeRow(
            *fields, metrics=payload.values or {}, lm_eval_version=header.version, task_version=version
        )
    return GradeRow(*fields)


def _status(state: CellState, trial: int, answer: Payload | None, grades: dict[str, GradeRow]) -> str:
    """The answer's status, unless a grader has failed on it or has yet to grade it.

    A timeout that is not final is owed.
    """
    status = _STATUS_NAMES[int(state.index.status[state.answers[trial]])] if answer else OWED
    if status == Status.TIMEOUT and not state.timed_out[trial]:
        return OWED
    grade_statuses = {grade.status for grade in grades.values()}
    return next((each for each in (Status.GRADER_ERROR.value, OWED) if each in grade_statuses), status)


def selected_rows(states: Sequence[CellState], checkpoint: Checkpoint, wanted: Filter) -> Iterator[TrialRow]:
    """The trials that meet the filter, cell by cell. Bad input is raised by this call, before any row is read."""
    masks = zip(states, selected_masks(states, wanted), strict=True)
    rows = (row for each, mask in masks for row in trial_rows(each, checkpoint, mask))
    return (row for row in rows if contains_text(row, wanted.search)) if wanted.search else rows


def selected_masks(states: Sequence[CellState], wanted: Filter) -> list[Mask]:
    """For each cell, a mask of the trials that meet the filter, except for `search`, which needs their payloads."""
    _check_names(states, wanted)
    tasks: dict[str, Mask] = {}
    for name, group in by_benchmark(states).items():
        tasks[name] = _matching_tasks(group[0], wanted) & (disagreement(group) if wanted.disagree else True)
    return [
        np.repeat(tasks[each.cell.benchmark.name], each.cell.repeats) & _matching_trials(each, wanted)
        for each in states
    ]


def contains_text(row: TrialRow, search: str) -> bool:
    """Whether `search` occurs in any of the trial's texts, ignoring case, typography and the length of white space."""
    wanted, texts = _ODD_SPACE.sub(" ", _folded(search)), map(_folded, _searchable_texts(row))
    return any(wanted in (_ODD_SPACE.sub(" ", text) if " " in wanted else text) for text in texts)


def _folded(text: str) -> str:
    """The text in lower case and in one Unicode form, with plain quotes and dashes."""
    if text.isascii():
        return text.lower()
    # Normalising takes some lookalikes apart, and makes others.
    return _plain(unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", _plain(text)).casefold()))


def _plain(text: str) -> str:
    for plain, lookalikes in _LOOKALIKES.items():
        text = lookalikes.sub(plain, text)
    return text


def by_benchmark(states: Sequence[CellState]) -> dict[str, list[CellState]]:
    groups: dict[str, list[CellState]] = {}
    for each in states:
        groups.setdefault(each.cell.benchmark.name, []).append(each)
    return groups


def disagreement(cells: Sequence[CellState]) -> Mask:
    """For each task of one benchmark, whether two models that have scored it pass it at different rates."""
    scored = np.array([each.scored.reshape(-1, each.cell.repeats).sum(axis=1) for each in cells])
    passed = np.array([each.passed.reshape(-1, each.cell.repeats).sum(axis=1) for each in cells])
    rates = passed / np.maximum(scored, 1)
    differ: Mask = np.where(scored, rates, -1).max(axis=0) > np.where(scored, rates, 2).min(axis=0)
    return differ


def _unparsed(state: CellState) -> Mask:
    some: Mask = np.logical_or.reduce(state.index.unparsed[state.grades])
    return some


def _check_names(states: Sequence[CellState], wanted: Filter) -> None:
    benchmarks = by_benchmark(states)
    groups = [
        name for (first, *_) in benchmarks.values() if (g := first.cell.benchmark.tasks.groups) for name in g.names
    ]
    for group in wanted.groups:
        if group not in groups:
            hint = suggest(group, groups) if groups else "Give the benchmark a group_by column."
            raise InputError(f"--group {group}: no task is in such a group. {hint}")
    if wanted.disagree and all(len(cells) < 2 for cells in benchmarks.values()):
        raise InputError("--disagree needs two models on one benchmark. For two runs, use `owed compare`.")


def _matching_tasks(state: CellState, wanted: Filter) -> Mask:
    tasks, total = state.cell.benchmark.tasks, len(state) // state.cell.repeats
    mask = np.ones(total, bool)
    if ids := set(wanted.ids):
        mask &= [str(tasks.id_of(task, tasks.row(task))) in ids for task in range(total)]
    if wanted.groups:
        named = [name in wanted.groups for name in tasks.groups.names] if tasks.groups else []
        mask &= np.array(named)[tasks.groups.of_task[:total]] if tasks.groups else False
    return mask


def _matching_trials(state: CellState, wanted: Filter) -> Mask:
    mask = state.used.copy()
    for is_set, meets in (
        (wanted.passed, state.passed),
        (wanted.wrong, state.scored & ~state.passed),
        (wanted.truncated, state.index.truncated[state.answers]),
        (wanted.unparsed, _unparsed(state)),
    ):
        mask &= meets if is_set else True
    if wanted.statuses:
        by_status = _masks_by_status(state)
        mask &= np.logical_or.reduce([by_status[status] for status in wanted.statuses])
    return mask


def _masks_by_status(state: CellState) -> dict[str, Mask]:
    """The trials that each `--status` selects.

    `owed` is every trial with no score, so it includes both kinds of error.
    """
    index = state.index
    return {
        Status.OK: state.graded,
        Status.FAILED: index.has(Status.FAILED, state.answers),
        Status.TIMEOUT: state.timed_out,
        Status.INFRA_ERROR: index.has(Status.INFRA_ERROR, state.answers),
        Status.GRADER_ERROR: np.logical_or.reduce(index.has(Status.GRADER_ERROR, state.grades)),
        OWED: ~state.scored,
    }


def _searchable_texts(row: TrialRow) -> Iterator[str]:
    yield from filter(None, (str(row.id), row.prompt, row.output, *row.targets, row.reasoning, *row.errors))
    yield from (str(value) for message in row.transcript for key, value in message.items() if value and key != "role")
    yield from (call[part] for call in row.tool_calls for part in ("name", "arguments"))
    yield from filter(None, (grade.reason or grade.error for grade in row.grades.values()))
