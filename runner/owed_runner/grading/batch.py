"""Grades a batch of stored answers with one check. This is all that a grading worker does.

It extracts the text to grade, rebuilds each `Trial` with its files, runs the grader, and makes verdicts of the results.
"""

import dataclasses
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

import msgspec

from owed_runner.grading.checks import Check
from owed_runner.grading.deadline import map_with_timeout
from owed_runner.grading.graders.base import Ask, Case, Step
from owed_runner.grading.verdict import NO_VOTE, GradePayload, Verdict
from owed_runner.models.outcome import Payload, Trace, read_payload
from owed_runner.models.reply import Reply
from owed_runner.plugins.api import Grade, Trial, TrialFolder
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import PluginFailure
from owed_runner.records import digests
from owed_runner.tasks.files import EXECUTABLE
from owed_runner.tasks.rendered import Rendered, read_rendered

_NO_REPLY = Reply("")
_RETRY_DELAYS = (0.2, 1.0)
"""Seconds to wait before each retry of a grader that raised an infrastructure error."""


class GradeInput(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """An answer and its task, still encoded as they are stored, so that the driver parses neither."""

    row: bytes
    """Empty unless the grader reads the task."""
    rendered: bytes
    """The rendered task. Its messages may be left out unless the grader reads the task."""
    answer: bytes
    repeat: int
    replies: tuple[Reply, ...] = ()
    """The judge's replies to this answer's `Ask`s so far."""
    files: dict[str, bytes] | None = None
    """The contents of the task's files by digest, if the grader reads files."""

    @property
    def size(self) -> int:
        """Roughly how many bytes it takes to send."""
        return (
            len(self.answer)
            + len(self.row)
            + len(self.rendered)
            + sum(map(len, self.files.values()) if self.files else ())
        )


def grade_batch(check: Check, items: Sequence[GradeInput], processes: Processes) -> list[Verdict | Ask]:
    """Return for each item its verdict, or the judge call that is needed first."""
    answers = [read_payload(item.answer) for item in items]
    extracted = check.extractor.extract([each.reply or _NO_REPLY for each in answers], processes, check.timeout)
    cases = [
        _build_case(item, answer, text)
        for item, answer, text in zip(items, answers, extracted, strict=True)
        if isinstance(text, str)
    ]
    votes = map_with_timeout(check.grader.canonical, (case.trial.extracted or "" for case in cases), check.timeout)
    steps = zip(cases, _grade_with_retries(check, cases, processes), votes, strict=True)
    return [
        _conclude(*next(steps), check) if isinstance(text, str) else _not_extracted(text, check) for text in extracted
    ]


def _grade_with_retries(check: Check, cases: Sequence[Case], processes: Processes) -> list[Step]:
    steps = list(check.grader.grade(cases, processes, check.timeout)) if cases else []
    for delay in _RETRY_DELAYS:
        failed = [
            position
            for position, step in enumerate(steps)
            if isinstance(step, PluginFailure) and check.infra_exceptions & set(step.raised)
        ]
        if not failed:
            break
        time.sleep(delay)
        retried = check.grader.grade([cases[position] for position in failed], processes, check.timeout)
        for position, step in zip(failed, retried, strict=True):
            steps[position] = step
    return steps


def _build_case(item: GradeInput, answer: Payload, extracted: str) -> Case:
    rendered, reply = read_rendered(item.rendered), answer.reply or _NO_REPLY
    # The order of a row's columns is in no key, so they are sorted, and no grade can depend on it.
    row = msgspec.json.decode(msgspec.json.encode(msgspec.json.decode(item.row), order="sorted")) if item.row else {}
    trial = Trial(
        reply.text,
        extracted,
        rendered.target,
        row,
        rendered.prompt,
        item.repeat,
        reply.reasoning,
        reply.truncated,
        other_targets=rendered.other_targets,
    )
    if answer.trace or item.files:
        trial = _with_files(trial, rendered, answer.trace, item.files)
    return Case(trial, item.replies, reply, item.row, rendered)


def _not_extracted(result: PluginFailure | None, check: Check) -> Verdict:
    """The verdict when the extractor found nothing, or failed."""
    if result is None:
        return Verdict(GradePayload(), check.score_of_no_answer, unparsed=True, vote=NO_VOTE)
    return Verdict(GradePayload(error=f"the extractor broke: {result.why}"))


def _conclude(case: Case, step: Step, canonical: str | PluginFailure, check: Check) -> Verdict | Ask:
    """Turn the grader's result into a verdict. An `Ask` or a `Verdict` is passed on as it is."""
    if isinstance(step, Ask | Verdict):
        return step
    whole = case.trial.extracted == case.trial.output
    extracted = None if whole else case.trial.extracted
    if not isinstance(step, Grade):
        return Verdict(GradePayload(extracted, whole, error=step.why))
    scale = check.scale
    score = (scale.best if step.passed else scale.worst) if step.score is None else step.score
    if not (math.isfinite(score) and scale.low <= score <= scale.high):
        return Verdict(GradePayload(extracted, whole, error=_out_of_range(step, check)))
    passed = scale.sign * score >= scale.sign * check.threshold if step.passed is None else step.passed
    vote = digests.text_digest(canonical if isinstance(canonical, str) else case.trial.extracted)
    return Verdict(GradePayload(extracted, whole, step.reason), score, passed, vote=vote)


def _out_of_range(grade: Grade, check: Check) -> str:
    given = "an owed.Grade with none" if grade.score is None else repr(grade.score).removesuffix(".0")
    expected = f"a grader must return a score within its range, {check.scale.range_text}"
    return f"{expected}, not {given}. Mend it, or set range"


def _with_files(trial: Trial, task: Rendered, trace: Trace | None, contents: Mapping[str, bytes] | None) -> Trial:
    """Rebuild the trial's folder from the task's files and the agent's stored changes, and add its transcript.

    `contents` holds the task's files by digest, if the grader reads them.
    """
    trace = trace or Trace()
    visible_digests, hidden_digests = (task.files or {}, task.hidden or {}) if contents else ({}, {})
    removed, written = {*trace.deleted, *trace.left_out}, trace.prepared | trace.files
    kept = {name: contents[digest] for name, digest in visible_digests.items() if contents and name not in removed}
    hidden = {name: contents[digest] for name, digest in hidden_digests.items() if contents}
    executables = set(trace.executable)
    executables |= {name for name, digest in visible_digests.items() if digest.endswith(EXECUTABLE)} - written.keys()
    executables |= {name for name, digest in hidden_digests.items() if digest.endswith(EXECUTABLE)}
    folder = TrialFolder(_without_clashes(kept | written, hidden) | hidden, executables, trace.folders)
    return dataclasses.replace(trial, transcript=trace.transcript, files=trace.files, hidden=hidden, folder=folder)


def _without_clashes(files: dict[str, bytes], hidden: Mapping[str, bytes]) -> dict[str, bytes]:
    """Drop each file that is where a hidden file needs a folder, or beneath a hidden file's path.

    So nothing that an agent wrote can keep a hidden file from being laid out.
    """
    folders = {str(parent) for name in hidden for parent in PurePosixPath(name).parents}
    return {
        name: data
        for name, data in files.items()
        if name not in folders and not any(str(parent) in hidden for parent in PurePosixPath(name).parents)
    }
