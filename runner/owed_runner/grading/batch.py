"""What a CPU actor does with a batch of answers: extract, then grade."""

from collections.abc import Sequence

import msgspec

from owed_runner.grading.checks import Check
from owed_runner.grading.graders.base import Ask, Case, Step
from owed_runner.grading.verdict import Remarks, Verdict
from owed_runner.models.outcome import read_payload
from owed_runner.models.reply import Reply
from owed_runner.plugins.api import Grade, Trial
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import Broke
from owed_runner.solving.rendered import read_rendered


class Item(msgspec.Struct, frozen=True, gc=False):
    """An answer and its task, still as stored: the driver parses neither."""

    row: bytes
    rendered: bytes
    answer: bytes
    repeat: int
    replies: tuple[Reply, ...] = ()


def grade_batch(check: Check, items: Sequence[Item], processes: Processes) -> list[Verdict | Ask]:
    replies = [read_payload(item.answer).reply or Reply("") for item in items]
    extracted = check.extractor.extract([reply.text for reply in replies], processes, check.timeout)
    cases = [
        Case(_trial(item, reply, text), item.replies)
        for item, reply, text in zip(items, replies, extracted, strict=True)
        if isinstance(text, str)
    ]
    steps = zip(cases, check.grader.grade(cases, processes, check.timeout) if cases else (), strict=True)
    return [_concluded(*next(steps), check) if isinstance(text, str) else _not_extracted(text) for text in extracted]


def _trial(item: Item, reply: Reply, extracted: str) -> Trial:
    rendered = read_rendered(item.rendered)
    row = msgspec.json.decode(item.row)
    return Trial(
        reply.text, extracted, rendered.target, row, rendered.prompt, item.repeat, reply.reasoning, reply.truncated
    )


def _not_extracted(result: Broke | None) -> Verdict:
    if result is None:
        return Verdict(Remarks(), unparsed=True)
    return Verdict(Remarks(error=f"the extractor broke: {result.why}"))


def _concluded(case: Case, step: Step, check: Check) -> Verdict | Ask:
    if isinstance(step, Ask):
        return step
    whole = case.trial.extracted == case.trial.output
    extracted = None if whole else case.trial.extracted
    if not isinstance(step, Grade):
        return Verdict(Remarks(extracted, whole, error=step.why))
    score = step.score or 0.0
    passed = score >= check.threshold if step.passed is None else step.passed
    return Verdict(Remarks(extracted, whole, step.reason), score, passed)
