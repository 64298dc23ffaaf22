"""Grades a batch of stored answers with one check. This is all that a grading worker does.

It extracts the text to grade, rebuilds each `Trial` with its files, runs the grader, and makes verdicts of the results.
"""

import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath

import msgspec

from owed_loaders.errors import count
from owed_loaders.rows import Located, Row
from owed_runner.grading.checks import Check
from owed_runner.grading.deadline import map_with_timeout
from owed_runner.grading.extractors.base import Extracted
from owed_runner.grading.graders.base import TIE, Ask, Case, Step
from owed_runner.grading.verdict import NO_VOTE, GradePayload, Verdict
from owed_runner.models.outcome import Payload, Trace, read_payload
from owed_runner.models.reply import Reply
from owed_runner.plugins.api import Grade, ToolCall, Trial, TrialFolder
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import TIMED_OUT, PluginFailure
from owed_runner.records import digests
from owed_runner.sweep.templates import Template, texts_from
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
    """The replies to this answer's `Ask`s so far."""
    files: dict[str, bytes] | None = None
    """The contents of the task's files by digest, if the grader reads files."""
    opponent: bytes = b""
    """If the grader compares it with another model's answer: that answer, unless the model failed for good."""

    @property
    def size(self) -> int:
        """Roughly how many bytes it takes to send."""
        return (
            len(self.answer)
            + len(self.row)
            + len(self.rendered)
            + sum(map(len, self.files.values()) if self.files else ())
        )


class _Extraction(msgspec.Struct, frozen=True, gc=False):
    """An answer in which there is something to grade."""

    text: str
    used_fallback: bool = False
    opponent: Case | None = None
    opponent_used_fallback: bool = False


def grade_batch(check: Check, items: Sequence[GradeInput], processes: Processes) -> list[Verdict | Ask]:
    """Return for each item its verdict, or the model's call that is needed first."""
    answers, tasks = [read_payload(item.answer) for item in items], [read_rendered(item.rendered) for item in items]
    replies = [each.reply or _NO_REPLY for each in answers]
    extracted = _extract(check, replies, tasks, processes)
    results: list[_Extraction | Verdict | Ask] = [
        _Extraction(text) if isinstance(text, str) else _after_extractor(text, reply, task, item, check, processes)
        for text, reply, task, item in zip(extracted, replies, tasks, items, strict=True)
    ]
    if check.grader.opponent:
        results = [_with_opponent(*each, check, processes) for each in zip(results, items, tasks, strict=True)]
    cases = [
        _build_case(item, answer, task, result)
        for item, answer, task, result in zip(items, answers, tasks, results, strict=True)
        if isinstance(result, _Extraction)
    ]
    graded = _grade_with_retries(check, cases, processes)
    steps = zip(cases, graded, _votes(check, cases, graded), strict=True)
    return [
        _marked(_conclude(*next(steps), check), each) if isinstance(each, _Extraction) else each for each in results
    ]


def _extract(
    check: Check, replies: Sequence[Reply], tasks: Sequence[Rendered], processes: Processes
) -> list[Extracted]:
    """Run the extractor. A built-in one gets a second try at each reply on which it times out."""
    found = list(check.extractor.extract(replies, tasks, processes, check.timeout))
    for at, each in enumerate(found):
        if isinstance(each, PluginFailure) and each.timed_out and not check.extractor.code:
            (found[at],) = check.extractor.extract([replies[at]], [tasks[at]], processes, check.timeout)
    return found


def _after_extractor(
    result: PluginFailure | None, reply: Reply, task: Rendered, item: GradeInput, check: Check, processes: Processes
) -> _Extraction | Verdict | Ask:
    """The next step after the extractor has failed or found nothing: a verdict, or `extract_fallback`'s turn.

    Once the fallback has replied, its reply is the first of `item.replies`.
    """
    if result is None and check.fallback and reply.text.strip():
        if not item.replies:
            return check.fallback.ask(reply, task)
        if (reading := item.replies[0]).truncated:
            return Verdict(GradePayload(error="extract_fallback ran out of tokens: raise its model's max_tokens"))
        (extracted,) = _extract(check, [reading], [task], processes)
        if isinstance(extracted, PluginFailure):
            result = extracted
        elif (text := check.fallback.answer_in(reading, extracted)) is not None:
            return _Extraction(text, used_fallback=True)
    if result is None:
        return Verdict(GradePayload(), check.score_of_no_answer, unparsed=True, vote=NO_VOTE)
    if result.timed_out and not check.extractor.code:
        return _timed_out(GradePayload(), "the extractor", check)
    return Verdict(GradePayload(error=f"the extractor broke: {result.why}"))


def _with_opponent(
    own: _Extraction | Verdict | Ask, item: GradeInput, task: Rendered, check: Check, processes: Processes
) -> _Extraction | Verdict | Ask:
    """Add the answer that a pairwise grader compares this with. If neither side has an answer, they tie."""
    if isinstance(own, Ask) or (isinstance(own, Verdict) and not own.unparsed):
        return own
    template = check.grader.opponent.template if check.grader.opponent else None
    answer = _given_answer(template, item, task) if template else read_payload(item.opponent or b"{}")
    if isinstance(answer, Verdict):
        return answer
    other: _Extraction | Verdict | Ask | None = None
    if reply := answer.reply:
        (text,) = _extract(check, [reply], [task], processes)
        if isinstance(text, str) or template:  # A column may hold the bare answer, which is then shown whole.
            other = _Extraction(text if isinstance(text, str) else reply.text)
        else:
            other = _after_extractor(text, reply, task, _past_own_reading(own, item, check), check, processes)
    if isinstance(other, Ask) or (isinstance(other, Verdict) and other.payload.error):
        return other
    if not isinstance(other, _Extraction):
        return msgspec.structs.replace(own, score=TIE) if isinstance(own, Verdict) else own
    if isinstance(own, Verdict):
        return own
    return _Extraction(own.text, own.used_fallback, _build_case(item, answer, task, other), other.used_fallback)


def _past_own_reading(own: _Extraction | Verdict, item: GradeInput, check: Check) -> GradeInput:
    """The item without the fallback's reply about its own answer, so that the one about the opponent's comes first."""
    text = (read_payload(item.answer).reply or _NO_REPLY).text
    was_read = own.used_fallback if isinstance(own, _Extraction) else bool(check.fallback and text.strip())
    return msgspec.structs.replace(item, replies=item.replies[was_read:])


def _given_answer(template: Template, item: GradeInput, task: Rendered) -> Payload | Verdict:
    """The answer that the row holds, with a reply for each of the task's turns, or else an error."""
    texts = texts_from([template], Located({**_row_of(item), "target": task.target}, "the task", 0))
    if len(texts) != (turns := len(task.later_turns) + 1):
        given = f"{template.field} gives {count(len(texts), 'text')} for a task with {count(turns, 'turn')}"
        return Verdict(GradePayload(error=f"{given}. Give it a list with one for each"))
    return Payload(Reply(texts[-1]), trace=Trace([{"role": "assistant", "content": text} for text in texts]))


def _grade_with_retries(check: Check, cases: Sequence[Case], processes: Processes) -> list[Step]:
    """Run the grader, again after an infrastructure error, and once more where a built-in one times out."""
    steps = list(check.grader.grade(cases, processes, check.timeout)) if cases else []

    def retry(should_retry: Callable[[PluginFailure], object], delay: float = 0) -> None:
        if failed := [at for at, step in enumerate(steps) if isinstance(step, PluginFailure) and should_retry(step)]:
            time.sleep(delay)
            retried = check.grader.grade([cases[at] for at in failed], processes, check.timeout)
            for at, step in zip(failed, retried, strict=True):
                steps[at] = step

    for delay in _RETRY_DELAYS:
        retry(lambda failure: check.infra_exceptions & set(failure.raised), delay)
    retry(lambda failure: failure.timed_out and not check.grader.code)
    return steps


def _votes(check: Check, cases: Sequence[Case], steps: Sequence[Step]) -> list[str | PluginFailure]:
    """Each answer's canonical form, which is worked out only for those that got a grade."""
    texts = (case.trial.extracted if isinstance(step, Grade) else None for case, step in zip(cases, steps, strict=True))
    return map_with_timeout(lambda text: "" if text is None else check.grader.canonical(text), texts, check.timeout)


def _marked(result: Verdict | Ask, extraction: _Extraction) -> Verdict | Ask:
    is_by_fallback = extraction.used_fallback and isinstance(result, Verdict)
    return msgspec.structs.replace(result, used_fallback=True) if is_by_fallback else result


def _timed_out(payload: GradePayload, what: str, check: Check) -> Verdict:
    """The verdict on a reply that has made built-in code time out twice. It is final, as a retry would time out too."""
    payload = msgspec.structs.replace(payload, reason=f"{what} timed out twice: {TIMED_OUT} {check.timeout:g} s")
    return Verdict(payload, check.score_of_no_answer, vote=NO_VOTE, timed_out_after=check.timeout)


def _build_case(item: GradeInput, answer: Payload, rendered: Rendered, extraction: _Extraction) -> Case:
    reply = answer.reply or _NO_REPLY
    trial = Trial(
        reply.text,
        extraction.text,
        rendered.target,
        _row_of(item),
        rendered.prompt,
        item.repeat,
        reply.reasoning,
        reply.truncated,
        other_targets=rendered.other_targets,
    )
    if reply.tool_calls:
        trial.tool_calls = tuple(ToolCall(call.id, call.name, call.arguments) for call in reply.tool_calls)
    if answer.trace or item.files:
        trial = _with_files(trial, rendered, answer.trace, item.files)
    replies = item.replies[extraction.used_fallback + extraction.opponent_used_fallback :]
    return Case(trial, replies, reply, item.row, rendered, extraction.opponent)


def _row_of(item: GradeInput) -> Row:
    """The task's row with its columns sorted. Their order is in no key, so no grade may depend on it."""
    if not item.row:
        return {}
    row: Row = msgspec.json.decode(msgspec.json.encode(msgspec.json.decode(item.row), order="sorted"))
    return row


def _conclude(case: Case, step: Step, canonical: str | PluginFailure, check: Check) -> Verdict | Ask:
    """Turn the grader's result into a verdict. An `Ask` or a `Verdict` is passed on as it is."""
    if isinstance(step, Ask | Verdict):
        return step
    whole = case.trial.extracted == case.trial.output
    extracted = None if whole else case.trial.extracted
    if not isinstance(step, Grade):
        if step.timed_out and not check.grader.code:
            return _timed_out(GradePayload(extracted, whole), "the grader", check)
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
