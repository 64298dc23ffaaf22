"""What a CPU actor does with a batch of answers: extract, then grade."""

import time
from collections.abc import Sequence

import msgspec

from owed_runner.grading.checks import Check
from owed_runner.grading.deadline import map_within
from owed_runner.grading.graders.base import Ask, Case, Step
from owed_runner.grading.trial_files import with_files
from owed_runner.grading.verdict import NO_VOTE, GradePayload, Verdict
from owed_runner.models.outcome import Payload, read_payload
from owed_runner.models.reply import Reply
from owed_runner.plugins.api import Grade, Trial
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import PluginFailure
from owed_runner.records import digests
from owed_runner.tasks.rendered import read_rendered

_NO_REPLY = Reply("")
_PAUSES = (0.2, 1.0)
"""Before each retry of a grader whose surroundings failed."""


class GradeInput(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """An answer and its task, still as stored: the driver parses neither."""

    row: bytes
    rendered: bytes
    """For a grader that doesn't read the task, the row is empty and this may have no messages."""
    answer: bytes
    repeat: int
    replies: tuple[Reply, ...] = ()
    files: dict[str, bytes] | None = None
    """The task's, by digest, for a grader that reads them."""

    @property
    def size(self) -> int:
        return (
            len(self.answer)
            + len(self.row)
            + len(self.rendered)
            + sum(map(len, self.files.values()) if self.files else ())
        )


def grade_batch(check: Check, items: Sequence[GradeInput], processes: Processes) -> list[Verdict | Ask]:
    answers = [read_payload(item.answer) for item in items]
    extracted = check.extractor.extract([each.reply or _NO_REPLY for each in answers], processes, check.timeout)
    cases = [
        Case(_trial(item, answer, text), item.replies)
        for item, answer, text in zip(items, answers, extracted, strict=True)
        if isinstance(text, str)
    ]
    votes = map_within(check.grader.canonical, (case.trial.extracted or "" for case in cases), check.timeout)
    steps = zip(cases, _steps(check, cases, processes), votes, strict=True)
    return [_concluded(*next(steps), check) if isinstance(text, str) else _not_extracted(text) for text in extracted]


def _steps(check: Check, cases: Sequence[Case], processes: Processes) -> list[Step]:
    steps = list(check.grader.grade(cases, processes, check.timeout)) if cases else []
    for pause in _PAUSES:
        again = [
            at
            for at, step in enumerate(steps)
            if isinstance(step, PluginFailure) and check.infra_exceptions & set(step.raised)
        ]
        if not again:
            break
        time.sleep(pause)
        for at, step in zip(
            again, check.grader.grade([cases[at] for at in again], processes, check.timeout), strict=True
        ):
            steps[at] = step
    return steps


def _trial(item: GradeInput, answer: Payload, extracted: str) -> Trial:
    rendered, reply = read_rendered(item.rendered), answer.reply or _NO_REPLY
    # Sorted, since the order of a row's columns is in no key.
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
    return with_files(trial, rendered, answer.trace, item.files) if answer.trace or item.files else trial


def _not_extracted(result: PluginFailure | None) -> Verdict:
    if result is None:
        return Verdict(GradePayload(), unparsed=True, vote=NO_VOTE)
    return Verdict(GradePayload(error=f"the extractor broke: {result.why}"))


def _concluded(case: Case, step: Step, canonical: str | PluginFailure, check: Check) -> Verdict | Ask:
    if isinstance(step, Ask):
        return step
    whole = case.trial.extracted == case.trial.output
    extracted = None if whole else case.trial.extracted
    if not isinstance(step, Grade):
        return Verdict(GradePayload(extracted, whole, error=step.why))
    score = step.score or 0.0
    passed = score >= check.threshold if step.passed is None else step.passed
    vote = digests.text_digest(canonical if isinstance(canonical, str) else case.trial.extracted)
    return Verdict(GradePayload(extracted, whole, step.reason), score, passed, vote=vote)
