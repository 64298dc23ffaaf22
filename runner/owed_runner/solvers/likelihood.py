"""The solver of a benchmark with `likelihood`: a trial's answer is the log-likelihood of each of its continuations."""

import bisect
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.models.model import Model
from owed_runner.models.request import AnyRequest, Call, LikelihoodRequest, RollingRequest, as_text
from owed_runner.solvers.base import ModelSolver, OwedTrials, SolverContext
from owed_runner.tasks.rendered import read_rendered
from owed_runner.tasks.table import Tasks

_BYTES_A_TOKEN = 4.4
"""Of English prose. Code, numbers and most other languages take more tokens."""


class LikelihoodSolver(ModelSolver):
    """Asks for all of a task's continuations in one call, or for its whole prompt if the likelihood is rolling."""

    @property
    def kind(self) -> str | None:
        section = self.source.section
        return "rolling" if section.likelihood == "rolling" else "continuation" if section.continuation else None

    @cached_property
    def sampling(self) -> Mapping[str, Json]:
        """Nothing is sampled, so a change of the sweep's sampling costs nothing here."""
        return {}

    @property
    def raw(self) -> bool:
        return True

    def check(self) -> None:
        if self.model.agent:
            raise InputError("an agent has no likelihoods. Leave it out with the benchmark's models.")
        check_likelihoods(self.model)

    def warnings(self) -> Iterator[str]:
        return self.warnings_of_lost_media()

    def prompt_tokens(self, tasks: Tasks, owed: Iterable[int]) -> int:
        return likelihood_tokens(self.model, (self._request(tasks, task) for task in owed))

    async def solve(self, trials: OwedTrials, context: SolverContext) -> None:
        is_timed = not self.model.engine  # An engine has a watchdog, and time in its queue is not the model's fault.
        calls = (
            [
                Call(trial.key, self._request(trials.tasks, trial.task), trial.timeout if is_timed else None)
                for trial in batch
            ]
            for batch in trials.batches
        )
        await context.calls.buy(self.server, calls, trials.count, trials.deliver)

    def _options(self) -> dict[str, Json]:
        section = self.source.section
        own: dict[str, Json] = {
            "target_delimiter": section.target_delimiter,
            "apply_chat_template": section.apply_chat_template or None,
        }
        return super()._options() | {key: value for key, value in own.items() if value is not None}

    def _request(self, tasks: Tasks, task: int) -> LikelihoodRequest | RollingRequest:
        rendered = read_rendered(tasks.rendered[task])
        if self.kind == "rolling":
            return RollingRequest(rendered.messages)
        texts = rendered.continuations
        contexts = [as_text(each) for each in rendered.contexts] or [as_text(rendered.messages)] * len(texts)
        delimiters = tuple(map(self._delimiter, contexts, texts))
        chat = self.source.section.apply_chat_template
        return LikelihoodRequest(rendered.messages, texts, rendered.contexts, delimiters, chat)

    def _delimiter(self, context: str, continuation: str) -> str:
        """The text between context and continuation: by default a space, unless white space is there already.

        White space at the start of an option doesn't count, since stored answers were scored that way.
        """
        section = self.source.section
        if section.target_delimiter is not None:
            return section.target_delimiter
        is_parted = context[-1:].isspace() or (section.continuation and continuation[:1].isspace())
        return "" if is_parted or section.apply_chat_template or not context else " "


def check_likelihoods(model: Model) -> None:
    """Raises InputError if the model's engine can't give log-likelihoods."""
    if model.engine and not model.engine.likelihoods:
        raise InputError(
            f"likelihood needs the log-probabilities of a prompt, which {model.section.engine} doesn't "
            "return. Use vllm, sglang or transformers, or leave this model out with the benchmark's models."
        )
    if model.engine:
        model.engine.check_likelihoods(model.section)


def likelihood_tokens(model: Model, requests: Iterable[AnyRequest]) -> int:
    """The tokens that these requests will take. It goes by the size of their text, since a plan loads no tokenizer."""
    continuations: dict[str, list[str]] = {}
    for request in requests:
        pairs = request.pairs() if isinstance(request, LikelihoodRequest) else [(request.conversation, "")]
        for context, text in pairs:
            continuations.setdefault(as_text(context), []).append(text)
    with_cache = model.engine and model.engine.likelihood_tokens
    total, previous = 0.0, ""
    for text in sorted(continuations):
        length, scored = _tokens_in(text), [max(1.0, _tokens_in(each)) for each in continuations[text]]
        whole, new = length * len(scored) + sum(scored), _tokens_in(text[_shared_length(previous, text) :])
        # A continuation's last token is never read. A server that only echoes also gets the context alone.
        total += with_cache(new, sum(scored) - len(scored), whole) if with_cache else whole + length
        previous = text
    return round(total)


def _tokens_in(text: str) -> float:
    return len(text.encode()) / _BYTES_A_TOKEN


def _shared_length(first: str, second: str) -> int:
    return bisect.bisect_left(range(len(first)), True, key=lambda length: not second.startswith(first[: length + 1]))
