"""Log-likelihoods, from a server that echoes a prompt with the log-probability of each token.

It computes a context again for every continuation, so it is only for servers that `client/likelihood/` doesn't know.
"""

import math

import msgspec

from owed_loaders.rows import Json
from owed_runner.models.client.openai.completion import Usage
from owed_runner.models.failures import CallError, Fault
from owed_runner.models.reply import Likelihood, Reply, likelihood_reply
from owed_runner.models.request import LikelihoodRequest, RollingRequest, as_text, option_letter

_IMPOSSIBLE = -9999.0
"""The log-probability of a token for which the server gives null."""


class _Logprobs(msgspec.Struct):
    tokens: list[str | int] = []
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float | None] | None] | None = None


class _Echo(msgspec.Struct):
    index: int = 0
    logprobs: _Logprobs | None = None


class _Echoes(msgspec.Struct):
    choices: list[_Echo]
    usage: Usage = msgspec.field(default_factory=Usage)
    model: str | None = None


def echo_fields(request: LikelihoodRequest | RollingRequest) -> dict[str, Json]:
    """Each context is also sent alone, to show where its tokens end. Not every engine takes `max_tokens = 0`."""
    if isinstance(request, RollingRequest) or request.chat:
        what = "rolling likelihood" if isinstance(request, RollingRequest) else "apply_chat_template"
        raise CallError(Fault.MODEL, f"{what} needs the model's tokenizer, which this server doesn't offer")
    wholes = [as_text(context) + continuation for context, continuation in request.pairs()]
    prompts = [*dict.fromkeys(_contexts(request)), *wholes]
    return {"prompt": prompts, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}


def read_echoes(body: bytes, request: LikelihoodRequest) -> Reply:
    """Raises ValueError if the body is no completion, and CallError if it leaves the log-probabilities out."""
    completion, contexts = msgspec.json.decode(body, type=_Echoes), _contexts(request)
    distinct = list(dict.fromkeys(contexts))
    echoes = [choice.logprobs for choice in sorted(completion.choices, key=lambda choice: choice.index)]
    usable = [echo for echo in echoes if echo and 1 < len(echo.tokens) == len(echo.token_logprobs)]
    if len(usable) != len(distinct) + len(contexts):
        if usable and "" in distinct:
            raise CallError(Fault.REJECTED, "its context is empty, and this server puts no start token before a text")
        raise CallError(Fault.MODEL, "it returns no log-probabilities of a prompt")
    likelihoods = [
        _likelihood(index, len(request.continuations[index]), usable[distinct.index(context)], whole)
        for index, (context, whole) in enumerate(zip(contexts, usable[len(distinct) :], strict=True))
    ]
    reply = likelihood_reply(likelihoods, *completion.usage.counts())
    return msgspec.structs.replace(reply, served_model=completion.model)


def _contexts(request: LikelihoodRequest) -> list[str]:
    return [as_text(context).rstrip() for context, _ in request.pairs()]


def _likelihood(index: int, characters: int, context: _Logprobs, whole: _Logprobs) -> Likelihood:
    """The likelihood of the tokens that follow the context.

    Each echo ends in one generated token, which is left out. A token that spans the join belongs to the continuation.
    """
    pairs = list(zip(context.tokens[:-1], whole.tokens[:-1], strict=False))
    start = max(1, next((position for position, (ours, its) in enumerate(pairs) if ours != its), len(pairs)))
    own = [_IMPOSSIBLE if value is None else value for value in whole.token_logprobs[start:-1]]
    best = [
        max(_IMPOSSIBLE if each is None else each for each in top.values())
        for top in (whole.top_logprobs or [])[start:-1]
        if top
    ]
    greedy = all(ours >= top for ours, top in zip(own, best, strict=True)) if len(best) == len(own) else None
    return Likelihood(option_letter(index), math.fsum(own), characters, len(own), greedy)
