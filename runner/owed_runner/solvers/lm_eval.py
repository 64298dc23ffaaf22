"""The solver of an lm-eval benchmark: a trial's answer is the model's response to all of a document's requests."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import msgspec
import numpy as np

from owed_loaders.errors import InputError, listing
from owed_loaders.rows import Json
from owed_runner.checkpoint.checkpoint import Index
from owed_runner.lm_eval.source import LmEvalSource
from owed_runner.models.context_length import UNSTATED, has_changed
from owed_runner.models.outcome import Outcome, Payload
from owed_runner.models.reply import Reply
from owed_runner.models.request import TOKEN_LIMITS, AnyRequest, Call, Request, for_repeat
from owed_runner.records import keys
from owed_runner.records.record import Status
from owed_runner.solvers.base import (
    CallPattern,
    CallResult,
    KeyedTasks,
    ModelSolver,
    OwedTrial,
    OwedTrials,
    SolverContext,
    SolverIdentity,
    TrialsToBuy,
)
from owed_runner.solvers.likelihood import check_likelihoods, likelihood_tokens
from owed_runner.tasks.table import Tasks

_DECIDED_BY_THE_TASK = frozenset({"temperature", "do_sample", "stop", *TOKEN_LIMITS})
_MOST_STOPS_OF_AN_API = 4
"""OpenAI's limit. The grader cuts a reply at all of them anyway."""
_SEEDS_A_REPEAT = 10_000
"""How far a seed moves with each of owed's repeats, which leaves room for the seeds of lm-eval's."""


class LmEvalSolver(ModelSolver):
    """Most documents take one call, whose reply is the answer.

    One that is sampled several times, or has requests of two kinds, takes several. Those are stored as they arrive, and
    the answer's text is a JSON list of their replies.
    """

    kind = "lm_eval"
    raw = False
    source: LmEvalSource

    @cached_property
    def keyed_tasks(self) -> Sequence[KeyedTasks]:
        return [
            KeyedTasks(
                SolverIdentity(self.model.identity, self._sampling_for(sampling), {"solver": self.kind}),
                tasks,
                is_one_reply=is_one_call and sampling is not None,
            )
            for sampling, is_one_call, tasks in self.source.settings
        ]

    @cached_property
    def sampling(self) -> Mapping[str, Json]:
        """What the sampling of all its generations has in common."""
        first, *others = [each.identity.sampling for each in self.keyed_tasks if each.identity.sampling] or [{}]
        return {key: value for key, value in first.items() if all(each.get(key) == value for each in others)}

    @property
    def calls(self) -> Mapping[str, CallPattern]:
        return {self.server: CallPattern.UP_FRONT if self._is_one_call.all() else CallPattern.TURN_BY_TURN}

    def check(self) -> None:
        if self.model.agent:
            raise InputError("an agent can't answer lm-eval's requests. Leave it out with the benchmark's models.")
        if self.source.asks_for_likelihoods:
            check_likelihoods(self.model)
        for each in self.keyed_tasks:
            self.model.check_sampling(each.identity.sampling)
        varied = self.source.sweep.section.models[self.model.origin].matrix.keys()
        if self._generates and (overridden := sorted(varied & _DECIDED_BY_THE_TASK)):
            raise InputError(
                f"lm-eval's task decides {overridden[0]}, so {self.model.field('matrix')} would give the same answers "
                "several names. Write a benchmark with gen_kwargs for each value."
            )

    def warnings(self) -> Iterator[str]:
        own = self.model.section.sampling
        ignored = [key for key in own if key in _DECIDED_BY_THE_TASK and own[key] != self.sampling.get(key)]
        if ignored and self._generates:
            yield (
                f"{self.source.place} leaves out {listing(ignored)} of {self.model.field('sampling')}, since lm-eval's "
                "task decides that. To override the task, give the benchmark gen_kwargs."
            )

    def prompt_tokens(self, tasks: Tasks, owed: Iterable[int]) -> int | None:
        if self._generates:
            return None
        return likelihood_tokens(self.model, (each for task in owed for each in self.source.document(task).requests))

    def call_keys(self, task: int, repeat: int) -> list[bytes]:
        parts = () if self._is_one_call[task] else self._parts(task, repeat)
        return [keys.call_key(self.model.identity, request.content(), scope) for request, scope in parts]

    def count_calls(self, to_buy: TrialsToBuy, index: Index) -> int:
        tasks, repeats = to_buy.positions, to_buy.repeats
        several = ~self._is_one_call[tasks]
        trials = list(zip(tasks[several].tolist(), repeats[several].tolist(), strict=True))
        if not several.any() or not index.is_call.any():
            return int((~several).sum()) + sum(1 for trial in trials for _ in self._parts(*trial))
        wanted = keys.column({key for trial in trials for key in self.call_keys(*trial)})
        (found,) = index.find([wanted])
        is_owed = ~index.has(Status.OK, found) | has_changed(index.limit[found], self.model.context_length)
        return int((~several).sum()) + int(is_owed.sum())

    async def solve(self, trials: OwedTrials, context: SolverContext) -> None:
        if (is_one_call := self._is_one_call).all():
            calls = (list(map(self._call, batch)) for batch in trials.batches)
            await context.calls.buy(self.server, calls, trials.count, trials.deliver)
            return
        batches = list(trials.batches)
        single = [own for batch in batches if (own := [each for each in batch if is_one_call[each.task]])]
        several = [each for batch in batches for each in batch if not is_one_call[each.task]]
        waiting = iter(several)
        async with asyncio.TaskGroup() as buying:
            calls = (list(map(self._call, batch)) for batch in single)
            buying.create_task(context.calls.buy(self.server, calls, sum(map(len, single)), trials.deliver))
            for _ in range(min(len(several), self.model.concurrency * self.model.section.replicas)):
                buying.create_task(self._answer_in_parts(waiting, trials, context))

    @cached_property
    def _is_one_call(self) -> keys.Mask:
        found = np.zeros(len(self.source.table), np.bool_)
        for each in self.source.settings:
            found[each.tasks] = each.is_one_call
        return found

    @property
    def _generates(self) -> bool:
        return any(each.sampling for each in self.source.settings)

    def _sampling_for(self, of_task: Mapping[str, Json] | None) -> Mapping[str, Json]:
        """The model's sampling, under the task's, under the benchmark's. The limit keeps the sweep's name for it."""
        if of_task is None:
            return {}
        of_model, of_benchmark = self.model.section.sampling, self.source.section.sampling
        sampling = {key: value for key, value in of_model.items() if key not in _DECIDED_BY_THE_TASK} | dict(of_task)
        names = [name for given in (of_benchmark, of_model) for name in TOKEN_LIMITS if name in given]
        sampling[names[0] if names else "max_tokens"] = sampling.pop("max_tokens")
        if self.source.section.think_end_token:  # A stop applies only after the reasoning, so the grader cuts there.
            sampling.pop("stop", None)
        elif self.model.section.base_url and isinstance(stops := sampling.get("stop"), list):
            sampling["stop"] = stops[:_MOST_STOPS_OF_AN_API]
        return sampling | of_benchmark

    def _as_sent(self, request: AnyRequest, sample: int) -> AnyRequest:
        if not isinstance(request, Request):
            return request
        return msgspec.structs.replace(request, sampling=for_repeat(self._sampling_for(request.sampling), sample))

    def _timeout(self, request: AnyRequest, trial: OwedTrial) -> float | None:
        """An engine has its watchdog, and a likelihood's wait in its queue says nothing."""
        return trial.timeout if isinstance(request, Request) or not self.model.engine else None

    def _call(self, trial: OwedTrial) -> Call:
        (request,) = self.source.document(trial.task).requests
        return Call(trial.key, self._as_sent(request, trial.repeat), self._timeout(request, trial), start=trial.start)

    def _parts(self, task: int, repeat: int) -> Iterator[tuple[AnyRequest, tuple[Json, ...]]]:
        """The request and the scope of each call of a trial that takes several."""
        document, occurrence = self.source.document(task), int(self.source.occurrences[task])
        for request, samples in zip(document.requests, self.source.samples(document), strict=True):
            for sample in range(samples):
                yield self._as_sent(request, repeat * _SEEDS_A_REPEAT + sample), (self.kind, occurrence, repeat, sample)

    async def _answer_in_parts(self, waiting: Iterator[OwedTrial], trials: OwedTrials, context: SolverContext) -> None:
        """Answer the waiting trials one after another. Raising a task's `repeats` finds the earlier samples stored."""
        for trial in waiting:
            results = await asyncio.gather(
                *(
                    context.calls.ask_in_trial(self.server, request, scope, self._timeout(request, trial))
                    for request, scope in self._parts(trial.task, trial.repeat)
                )
            )
            if None in results or (context.problems.has_stopped(self.server) and not _are_whole(results)):
                return
            trials.deliver([_joined(trial.key, list(filter(None, results)))])


def _are_whole(results: Iterable[CallResult | None]) -> bool:
    return all(each and each.status is Status.OK for each in results)


def _joined(key: bytes, results: Sequence[CallResult]) -> Outcome:
    """The answer that these calls make. If one of them gave no reply, the trial ends as that call did."""
    for status in (Status.INFRA_ERROR, Status.TIMEOUT, Status.FAILED):
        if failed := next((each for each in results if each.status is status), None):
            return Outcome(key, status, Payload(None, failed.payload.tries, failed.payload.errors), failed.limit)
    replies = [each.payload.reply for each in results if each.payload.reply]
    reply = Reply(
        msgspec.json.encode([each.likelihoods or each.text for each in replies]).decode(),
        finish_reason="length" if any(each.truncated for each in replies) else "stop",
        prompt_tokens=sum(each.prompt_tokens for each in replies),
        completion_tokens=sum(each.completion_tokens for each in replies),
        served_model=replies[0].served_model,
    )
    # A limit that names one context length is stricter than those, all below it, that ask for at least some length.
    limits = sorted(each.limit for each in results if each.limit)
    strictest = next((limit for limit in limits if limit >= UNSTATED), min(limits, default=0.0))
    return Outcome(key, Status.OK, Payload(reply), strictest)
