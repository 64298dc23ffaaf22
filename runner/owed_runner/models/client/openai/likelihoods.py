"""Log-likelihoods, from a server that echoes a prompt with the log-probability of each token."""

import math
import string
from collections.abc import Sequence

import msgspec

from owed_loaders.rows import Json
from owed_runner.models.client.openai.completion import Usage
from owed_runner.models.failures import CallError, Fault
from owed_runner.models.reply import Likelihood, Reply, likelihood_reply
from owed_runner.models.request import LikelihoodRequest, as_text

_IMPOSSIBLE = -9999.0
"""The log-probability of a token for which the server gives null."""


class _Logprobs(msgspec.Struct):
    tokens: list[str | int] = []
    token_logprobs: list[float | None] = []


class _Echo(msgspec.Struct):
    index: int = 0
    logprobs: _Logprobs | None = None


class _Echoes(msgspec.Struct):
    choices: list[_Echo]
    usage: Usage = msgspec.field(default_factory=Usage)
    model: str | None = None


def echo_fields(request: LikelihoodRequest) -> dict[str, Json]:
    """The context is also sent alone, to show where its tokens end. Not every engine takes `max_tokens = 0`."""
    text = as_text(request.conversation)
    gap = "" if text[-1:].isspace() else " "
    prompts = [text.rstrip(), *(text + gap + each for each in request.continuations)]
    return {"prompt": prompts, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}


def read_echoes(body: bytes, continuations: Sequence[str]) -> Reply:
    """Raises ValueError if the body is no completion, and CallError if it leaves the log-probabilities out."""
    completion = msgspec.json.decode(body, type=_Echoes)
    echoes = [choice.logprobs for choice in sorted(completion.choices, key=lambda choice: choice.index)]
    usable = [echo for echo in echoes if echo and 1 < len(echo.tokens) == len(echo.token_logprobs)]
    if len(usable) != 1 + len(continuations):
        why = "it returns no log-probabilities of a prompt. Use vLLM or SGLang, or drop likelihood"
        raise CallError(Fault.MODEL, why)
    likelihoods = [
        Likelihood(letter, _sum_after(usable[0], whole), len(text))
        for letter, text, whole in zip(string.ascii_uppercase, continuations, usable[1:], strict=False)
    ]
    reply = likelihood_reply(likelihoods, *completion.usage.counts())
    return msgspec.structs.replace(reply, served_model=completion.model)


def _sum_after(context: _Logprobs, whole: _Logprobs) -> float:
    """The log-probability of the tokens that follow the context.

    Each echo ends in one generated token, which is left out. A token that spans the join belongs to the continuation.
    """
    pairs = list(zip(context.tokens[:-1], whole.tokens[:-1], strict=False))
    start = next((position for position, (ours, its) in enumerate(pairs) if ours != its), len(pairs))
    own = whole.token_logprobs[max(1, start) : -1]
    return math.fsum(_IMPOSSIBLE if value is None else value for value in own)
