"""Buying calls through a `Client`, with no run around it."""

import asyncio
import contextlib

import msgspec

from owed_runner.models import continuation
from owed_runner.models.client.client import Client
from owed_runner.models.outcome import read_payload
from owed_runner.models.request import Call, Message, Request
from owed_runner.models.serving import Serving


def ask(prompt, max_tokens, raw=False, flags=(), **sampling):
    """A greedy request, unless `sampling` says otherwise. `flags` names those of `Request` to set."""
    sampling = {"temperature": 0, **({"max_tokens": max_tokens} if max_tokens else {}), **sampling}
    return Request((Message("user", prompt),), sampling, raw, **dict.fromkeys(flags, True))


@contextlib.asynccontextmanager
async def client_of(url, model="m", **serving):
    serving = {"served_by": "vllm", "stream": True, "base_url": url, **serving}
    client = Client(Serving(model, 8, 3, 0, **serving), url)
    try:
        yield client
    finally:
        await client.close()


def buy(url, request, start=(), **serving):
    """The outcome of one call on a new client, as it is after being stored."""

    async def run():
        async with client_of(url, **serving) as client:
            return (await client.buy(Call(b"key", request, start=tuple(start))))[0]

    outcome = asyncio.run(run())
    return msgspec.structs.replace(outcome, payload=read_payload(msgspec.json.encode(outcome.payload)))


def seen(outcome_or_payload):
    """All of a reply that may reach a score or a count."""
    payload = getattr(outcome_or_payload, "payload", outcome_or_payload)
    assert payload.reply, payload.errors
    reply = payload.reply
    return reply.text, reply.reasoning, reply.finish_reason, reply.prompt_tokens, reply.completion_tokens


def cut(outcome, request):
    """The outcome's payload, shortened to this request's `max_tokens`."""
    return continuation.shortened(outcome.payload, request.sampling["max_tokens"], None, request.sampling)
