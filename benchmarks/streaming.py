"""What streaming costs: how full it keeps an engine's slots, and the client's CPU time for each token."""

import asyncio
import contextlib
import time

import uvloop

from owed_runner.models.client.client import Client
from owed_runner.models.request import Call, Message, Request
from owed_runner.models.serving import Serving
from rig import Rig, meter

_SLOTS = 256
_LONG_REPLIES = ("--reply-bytes", 900, "--latency-ms", 4000)
"""About 200 tokens, at 50 a second."""


def streaming(rig: Rig) -> None:
    for replies, flags, trials in (
        ("200 ms", ("--latency-ms", 200), rig.count(20_000)),
        ("about 200 tokens in 4 s", _LONG_REPLIES, rig.count(10 * _SLOTS)),
    ):
        with meter("--slots", _SLOTS, *flags) as endpoint:
            rig.sweep([{"base_url": endpoint.url, "concurrency": 320, "stream": True}], [rig.tasks(trials)])
            rig.fresh_run()
            counters = endpoint.expect(trials)
        busy = counters["busy_slot_s"] / _SLOTS / counters["active_s"]
        work = f"{_SLOTS} slots × {replies}, {trials:,} trials, streamed"
        rig.row(work, f"busy {busy:.1%}", "at least 95%", busy >= 0.95)

    with meter(*_LONG_REPLIES) as endpoint:
        streamed, whole = (uvloop.run(_microseconds_a_token(endpoint.url, stream)) for stream in (True, False))
    rig.row(f"the client's CPU time a token, {_SLOTS} in flight", f"{streamed:.1f} µs streamed; {whole:.1f} µs whole")

    with meter("--slots", _SLOTS, "--tokens", 200, "--tokens-a-second", 50, program="token_meter.py") as engine:
        with_ids, without = (uvloop.run(_microseconds_a_token(engine.url, True, name)) for name in ("vllm", None))
    rig.row("the same, with token ids", f"{with_ids:.1f} µs; {without:.1f} µs without: {with_ids / without:.2f}×")


async def _microseconds_a_token(url: str, stream: bool, served_by: str | None = None) -> float:
    async def fill_one_slot(slot: int) -> int:
        call, tokens = Call(b"", Request((Message("user", f"What is {slot}+1?"),))), 0
        await asyncio.sleep(slot / _SLOTS)  # An engine's requests don't all begin in the same step.
        for _ in range(3):
            reply = (await client.buy(call))[0].payload.reply
            assert reply is not None
            tokens += reply.completion_tokens
        return tokens

    client = Client(Serving("m", _SLOTS, 0, 0, stream=stream, served_by=served_by), url)
    async with contextlib.AsyncExitStack() as closing:
        closing.push_async_callback(client.close)
        began = time.process_time()
        tokens = sum(await asyncio.gather(*map(fill_one_slot, range(_SLOTS))))
        return (time.process_time() - began) / tokens * 1e6
