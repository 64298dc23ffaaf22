"""The check of an lm-eval benchmark, which has the worker apply the task's own filters and metrics to each answer."""

import importlib.metadata
from collections.abc import Sequence
from functools import cached_property

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.grading.checks import Check
from owed_runner.grading.extractors import NAMED
from owed_runner.grading.graders.base import Case, Grader, Step
from owed_runner.grading.verdict import GradePayload, Verdict
from owed_runner.lm_eval.exchange import SAME_AGGREGATION, Scored, ToGrade, Values
from owed_runner.lm_eval.metric import first_rates
from owed_runner.lm_eval.process import NOT_INSTALLED, call_worker
from owed_runner.lm_eval.snapshot import code_digests, package_folder
from owed_runner.lm_eval.source import LmEvalSource
from owed_runner.lm_eval.values import as_number
from owed_runner.models.reply import Likelihood, Reply
from owed_runner.plugins.files import digests as file_digests
from owed_runner.plugins.isolation import LOAD_TIMEOUT, Processes
from owed_runner.plugins.worker import PluginFailure
from owed_runner.records import digests
from owed_runner.tasks.rendered import LmEvalDocument

_SECONDS_A_DOCUMENT = 300.0
_read_parts = msgspec.json.Decoder(list[str | tuple[Likelihood, ...]]).decode


class LmEvalGrader(Grader):
    """Stores a document's value of every figure. It passes by its subtask's first rate, such as `acc`."""

    reads_task = True

    def __init__(self, source: LmEvalSource) -> None:
        self._header, self._encoded = source.snapshot.header, source.encoded_header
        self._is_bundled = source.section.lm_eval_snapshot is not None
        self.rates = first_rates(source)
        self.packages = {"lm_eval": self._header.version}

    @property
    def identity(self) -> dict[str, Json]:
        header = self._header
        identity: dict[str, Json] = {
            "kind": "lm_eval",
            "version": 1,
            "lm_eval": header.version,
            "task_versions": sorted({each.version for each in header.subtasks}),
            "configuration": digests.digest(sorted(each.configuration for each in header.subtasks)).hex(),
            "code": digests.digest([header.code, header.state]).hex(),
            "files": file_digests(header.files),
        }
        return identity | ({"think_end_token": token} if (token := header.options.think_end_token) else {})

    def preflight(self) -> str | None:
        """A snapshot that was built here has been tried already. One from a bundle may need what this machine lacks."""
        return self._why_not_loaded if self._is_bundled else None

    @cached_property
    def _why_not_loaded(self) -> str | None:
        if why := self._why_other_code():
            return why
        try:
            with Processes() as processes:
                self._load(processes)
        except InputError as error:
            return str(error)
        return None

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]:
        if why := self._why_other_code():
            return [PluginFailure(why)] * len(cases)
        documents = [to_grade(case.row, case.task.lm_eval, case.reply) for case in cases if case.task.lm_eval]
        try:
            self._load(processes)
        except InputError as error:
            return [PluginFailure(str(error))] * len(cases)
        results = zip(documents, self._scored(documents, processes, timeout), strict=True)
        return [PluginFailure(each) if isinstance(each, str) else self._verdict(one, each) for one, each in results]

    def _load(self, processes: Processes) -> None:
        call_worker(processes, "scoring:grade", self._encoded, [], timeout=LOAD_TIMEOUT)

    def _scored(self, documents: Sequence[ToGrade], processes: Processes, timeout: float) -> list[Scored | str]:
        """If the worker hangs or dies, halving finds the document that is to blame, and the rest get their grades."""
        try:
            return list(call_worker(processes, "scoring:grade", self._encoded, documents, timeout=timeout))
        except InputError as error:
            if not (half := len(documents) // 2):
                return [str(error)]
        return [
            *self._scored(documents[:half], processes, timeout),
            *self._scored(documents[half:], processes, timeout),
        ]

    def _verdict(self, document: ToGrade, scored: Scored) -> Verdict:
        rate = self.rates[document.subtask]
        score = min(1.0, max(0.0, as_number(scored.values.get(rate)) or 0.0)) if rate else 1.0
        numbers = {name: number for name, value in scored.values.items() if (number := as_number(value)) is not None}
        reason = "; ".join(f"{name} = {number:.6g}" for name, number in numbers.items())
        extracted = scored.filtered.get((rate or "").rpartition(",")[2], next(iter(scored.filtered.values()), None))
        if extracted is None and len(document.responses) > 1:
            extracted = str(max(range(len(document.responses)), key=lambda at: _logprob(document.responses[at][0])))
        payload = GradePayload(extracted, reason=reason or None, values=stored_values(scored))
        return Verdict(payload, score, score == 1, vote=digests.text_digest(extracted or " "))

    def _why_other_code(self) -> str | None:
        """A grade's key covers the code that the snapshot was built with, so no other may give the grade."""
        if (package := package_folder()) is None:
            return NOT_INSTALLED
        if code_digests(package, self._header.code) == self._header.code:
            return None
        return (
            f"its requests were built with lm-eval {self._header.version}, and the lm-eval here "
            f"({importlib.metadata.version('lm_eval')}) has other code. Install that one, or run the sweep file, which "
            "grades with this one."
        )


def lm_eval_check(source: LmEvalSource) -> Check:
    """The benchmark's one check. It has the name of the metric that says whether a trial passes."""
    grader = LmEvalGrader(source)
    name = next((rate.rpartition(",")[0] for rate in grader.rates.values() if rate), "scored")
    return Check(name, f"{source.place}.lm_eval", NAMED["whole"], False, grader, 1.0, _SECONDS_A_DOCUMENT, frozenset())


def to_grade(row: bytes, document: LmEvalDocument, reply: Reply) -> ToGrade:
    """Take an answer apart into a response for each request that lm-eval made."""
    parts = iter([reply.likelihoods or reply.text] if document.samples == (1,) else _read_parts(reply.text))
    responses: list[Sequence[str | float | tuple[float, bool | None]]] = []
    for samples in document.samples:
        own = [next(parts) for _ in range(samples)]
        if isinstance(own[0], str):
            responses.append(list(map(str, own)))
        else:  # Only the likelihood of a whole text has its size in words.
            responses += [[(each.logprob, each.greedy) if each.words is None else each.logprob] for each in own[0]]
    return ToGrade(document.subtask, row, responses, document.stops)


def stored_values(scored: Scored) -> Values:
    return scored.values | ({SAME_AGGREGATION: scored.same_aggregation} if scored.same_aggregation else {})


def _logprob(response: str | float | tuple[float, bool | None]) -> float:
    return response[0] if isinstance(response, tuple) else float("-inf")
