"""The log-likelihoods of continuations, from an engine that echoes a prompt with its tokens' log-probabilities."""

import math
import string
from collections.abc import Sequence

import msgspec

from owed_loaders.rows import Json
from owed_runner.models.reply import Reply, Usage
from owed_runner.models.request import Request, as_text

_IMPOSSIBLE = -9999.0


class NoLikelihoods(Exception):
    """The server answered, and left the prompt's log-probabilities out."""


class Option(msgspec.Struct, frozen=True):
    """A list of these, as JSON, is the reply's text."""

    letter: str
    logprob: float
    characters: int


class _Logprobs(msgspec.Struct):
    tokens: list[str | int] = []
    token_logprobs: list[float | None] = []


class _Choice(msgspec.Struct):
    index: int = 0
    logprobs: _Logprobs | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]
    usage: Usage = msgspec.field(default_factory=Usage)


def fields(request: Request) -> dict[str, Json]:
    """The context goes alone as well, to show where its tokens end. Not every engine takes `max_tokens = 0`."""
    text = as_text(request.conversation)
    gap = "" if text[-1:].isspace() else " "
    prompts = [text.rstrip(), *(text + gap + each for each in request.continuations)]
    return {"prompt": prompts, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}


def parse(body: bytes, continuations: Sequence[str]) -> Reply:
    """Raises ValueError if the body is no completion."""
    completion = msgspec.json.decode(body, type=_Completion)
    echoes = [choice.logprobs for choice in sorted(completion.choices, key=lambda choice: choice.index)]
    usable = [echo for echo in echoes if echo and 1 < len(echo.tokens) == len(echo.token_logprobs)]
    if len(usable) != 1 + len(continuations):
        raise NoLikelihoods
    options = [
        Option(letter, _sum_after(usable[0], whole), len(text))
        for letter, text, whole in zip(string.ascii_uppercase, continuations, usable[1:], strict=False)
    ]
    return Reply(msgspec.json.encode(options).decode(), None, "stop", *completion.usage.counts())


def _sum_after(context: _Logprobs, whole: _Logprobs) -> float:
    """Each echo ends in one generated token. A token that straddles the join belongs to the continuation."""
    pairs = list(zip(context.tokens[:-1], whole.tokens[:-1], strict=False))
    start = next((position for position, (ours, its) in enumerate(pairs) if ours != its), len(pairs))
    own = whole.token_logprobs[max(1, start) : -1]
    return math.fsum(_IMPOSSIBLE if value is None else value for value in own)


read_options = msgspec.json.Decoder(list[Option]).decode
