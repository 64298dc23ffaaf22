"""Cutting and continuing SmolLM2's replies on real engines."""

import asyncio

import pytest

from owed_runner.models import weights
from owed_runner.models.engines import ENGINES
from owed_runner.models.request import Call, Message, Request
from owed_runner.sweep.model_section import ModelSection
from support.buying import ask, client_of, cut, seen
from support.real_engines import CONTEXT, keys_for
from support.servers import ROOT

pytestmark = pytest.mark.slow

TO_REPEAT = "Repeat this: " + "The quick brown fox jumps over the lazy dog. " * 7
LLAMAS = "🦙🦙🦙🦙🦙🦙"


async def check_cutting_and_continuing(buy, is_rounded):
    """Rounding in a quantised model decides between nearly equal tokens, so it gets a prompt that leaves no doubt."""
    for whole_request, counts in (
        (ask(TO_REPEAT if is_rounded else "Tell me a story.", 48), [16]),
        (ask(LLAMAS, 11, raw=True), [3, 4, 5]),
        (ask("1, 2, 3, 4,", 20, raw=True, stop=[", 7,"]), [6, 7]),
        (ask("What is the capital of France? Answer in one word.", 20, stop=["."]), [2]),
    ):
        whole = await buy(whole_request)
        for count in counts:
            request = whole_request.with_token_limit(count)
            short = await buy(request)
            assert seen(cut(whole, request)) == seen(short)
            # The cut reply has all its ids also on llama.cpp, and so may end inside a character.
            for start in {short.payload.reply.token_ids, cut(whole, request).reply.token_ids}:
                continued = await buy(whole_request, start)
                assert seen(continued) == seen(whole)
                assert count - 3 < continued.kept_tokens <= len(start)
                assert continued.payload.reply.token_ids == whole.payload.reply.token_ids


async def check_prompts(buy):
    messages = (Message("user", "What is the capital of France?"), Message("assistant", "The capital of France is"))
    prefilled = await buy(Request(messages, {"temperature": 0, "max_tokens": 1}, prefill=True, verbatim=True))
    assert prefilled.payload.reply.text == " Paris"

    long = await buy(ask("word " * CONTEXT + "1, 2, 3,", CONTEXT - 30, True, ["cut_to_fit"], stop=["5"]))
    reply = long.payload.reply
    assert (reply.text, reply.prompt_tokens, reply.has_tokens, long.limit) == (" 4, ", 30, False, CONTEXT)


@pytest.mark.parametrize("engine", ["llama.cpp", "transformers", "vllm"])
def test_cut_and_continued_replies_equal_unbroken_ones(engine, engine_process):
    """One test, so that parallel workers load each engine once."""
    keys = keys_for(engine) | ({} if engine == "llama.cpp" else {"engine_args": ["--dtype", "float32"]})
    section = ModelSection(**keys)
    pin = weights.resolve(section.model, None, ROOT, [])
    name = ENGINES[engine].invocation(section, pin, section.gpus or 0).served_name

    async def check(process):
        serving = {"launch": process.launched, "base_url": None, "served_by": None, "context_length": CONTEXT}
        async with client_of(process.base_url, name, **serving) as client:

            async def buy(request, start=()):
                return (await client.buy(Call(b"", request, start=start)))[0]

            await check_cutting_and_continuing(buy, engine == "llama.cpp")
            await check_prompts(buy)

    with engine_process(section, pin, OMP_NUM_THREADS="1") as process:
        asyncio.run(check(process))
