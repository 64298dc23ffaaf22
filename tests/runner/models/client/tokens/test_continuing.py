import asyncio
import itertools
import json
import statistics
import threading

import pytest

from owed_runner.models.request import Call, Message, Request
from owed_runner.models.serving import Launch
from owed_runner.records.record import Status
from owed_runner.sweep.schema import PinSection
from support.buying import ask, buy, client_of, cut, seen
from support.endpoint import Endpoint
from support.generating_engine import END, GeneratingEngine, decode, encode

SCRIPTS = {
    "plain": ("yes one two", {}, {}),
    "characters": ("a é🦙龘 b", {}, {}),
    "separator": ("a~b~~", {}, {}),
    "special token": ("a<|pad|>b[i]", {}, {}),
    "tags": ("<think>\nso</think>\n\nyes", {}, {}),
    "tags of several tokens": ("<thought>so</thought> yes", {}, {}),
    "reasoning after text": ("a<think>b</think>c<think>d</think>e", {}, {}),
    "opened": ("so</think>\n\nyes", {}, {"opens_block": True}),
    "opened and never closed": ("so so", {}, {"opens_block": True}),
    "parsed": ("<think>\nso é</think>\n\nyes", {}, {"parses_reasoning": True}),
    "opened and parsed": ("so</think>\n\nyes", {}, {"opens_block": True, "parses_reasoning": True}),
    "stop": ("a\nb\n\nQ\n\nQ: c d e", {"stop": ["\n\nQ:"]}, {}),
    "stop of wide characters": ("a龘b龘🦙 c d", {"stop": "龘🦙"}, {}),
    "merged events": ("<think>so é</think> one two", {"stop": ["zz"]}, {"tokens_an_event": 3}),
}


@pytest.fixture
def engine():
    with GeneratingEngine() as engine:
        yield engine


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("script", SCRIPTS)
def test_reply_that_is_cut_or_continued_after_any_token_equals_an_unbroken_one(engine, script, stream):
    text, sampling, options = SCRIPTS[script]
    vars(engine).update(options)
    whole_request = ask(f"SAY:{text}", 100, **sampling)
    whole = buy(engine.url, whole_request, stream=stream)
    total = whole.payload.reply.completion_tokens
    assert whole.payload.reply.has_tokens
    for count in range(1, total):
        request = whole_request.with_token_limit(count)
        short = buy(engine.url, request, stream=stream)
        assert seen(cut(whole, request)) == seen(short)
        assert short.payload.reply.token_ids == cut(whole, request).reply.token_ids == tuple(encode(text)[:count])
        before = engine.generated
        continued = buy(engine.url, whole_request, short.payload.reply.token_ids, stream=stream)
        assert seen(continued) == seen(whole)
        assert (continued.kept_tokens, engine.generated - before) == (count, total - count)
        assert seen(cut(continued, request)) == seen(short)


@pytest.mark.parametrize("raw", [True, False])
def test_reply_that_is_cut_off_again_can_be_continued_and_cut_again(engine, raw):
    first, second, third = (ask("LENGTH=90\nA:" if raw else "LENGTH=90", count, raw) for count in (16, 48, 70))
    start = buy(engine.url, first).payload.reply.token_ids
    middle = buy(engine.url, second, start)
    assert seen(middle) == seen(buy(engine.url, second))
    assert cut(middle, first).reply.token_ids == start
    assert seen(buy(engine.url, third, middle.payload.reply.token_ids)) == seen(buy(engine.url, third))


def test_first_request_stays_on_the_chat_route(engine):
    buy(engine.url, ask("hi", 4))
    assert ["messages" in each for each in engine.requests] == [True]


@pytest.mark.parametrize(
    ("start", "max_tokens", "context", "expected"),
    [
        ([*encode("ab"), END], 9, 999, ("ab", "stop", 3)),
        (encode("abSTOPcd"), 9, 999, ("ab", "stop", 6)),
        (encode("abcd"), 4, 999, ("abcd", "length", 4)),
        ([*encode("abcd"), END], 2, 999, ("ab", "length", 2)),
        (encode("abcd"), 9, 24, ("abc", "length", 3)),
        (encode("abcd"), None, 25, ("abcd", "length", 4)),
    ],
)
def test_start_that_is_already_whole_buys_nothing(engine, start, max_tokens, context, expected):
    engine.context = context
    outcome = buy(engine.url, ask("hi", max_tokens, stop=["STOP"], temperature=1), start, context_length=context)
    reply = outcome.payload.reply
    assert (reply.text, reply.finish_reason, reply.completion_tokens) == expected
    assert (outcome.kept_tokens, engine.requests) == (expected[2], [])
    assert outcome.limit == (context if context < 999 else 0)


def test_reply_with_no_limit_is_continued_to_its_end(engine):
    request = ask("LENGTH=40", None)
    start = buy(engine.url, request.with_token_limit(5)).payload.reply.token_ids
    assert seen(buy(engine.url, request, start)) == seen(buy(engine.url, request))


@pytest.mark.parametrize(
    ("sampling", "serving", "cause"),
    [
        ({}, {}, "/tokenize"),
        ({}, {"served_by": None}, "gives no token ids"),
        ({"presence_penalty": 1}, {}, "presence_penalty"),
    ],
)
def test_start_that_cannot_be_continued_is_redrawn_only_if_greedy(engine, sampling, serving, cause):
    if cause == "/tokenize":
        engine.routes.clear()
    sampled = buy(engine.url, ask("hi", 9, **sampling, temperature=1), encode("ab"), **serving)
    assert sampled.status is Status.INFRA_ERROR
    assert cause in sampled.payload.errors[-1]
    assert not engine.generated
    greedy = buy(engine.url, ask("hi", 9, **sampling), encode("ab"), **serving)
    assert seen(greedy) == seen(buy(engine.url, ask("hi", 9), served_by=None))
    assert greedy.kept_tokens == 0


def test_each_continuation_of_a_sampled_reply_has_its_own_seed(engine):
    for _ in range(2):
        buy(engine.url, ask("hi", 9, temperature=1), encode("ab"))
    assert len({each["seed"] for each in engine.requests}) == 2


def test_continued_samples_are_as_long_as_unbroken_ones(engine):
    engine.seed, engine.end_chance = 1, 0.1

    async def length(client, number):
        request = ask(f"task {number}", 8, temperature=1)
        reply = (await client.buy(Call(b"", request)))[0].payload.reply
        if reply.truncated:
            reply = (await client.buy(Call(b"", request.with_token_limit(500), start=reply.token_ids)))[0].payload.reply
        return reply.completion_tokens

    async def run():
        async with client_of(engine.url, stream=False) as client:
            return [await length(client, number) for number in range(400)]

    # The mean is 10, with a standard error of 0.5. Drawing the cut-off replies again would make it 6.6.
    assert statistics.mean(asyncio.run(run())) == pytest.approx(10, abs=1.5)


def test_broken_stream_goes_on_from_its_tokens_which_are_no_waste(engine):
    request = ask("LENGTH=30", 40)
    whole = buy(engine.url, request)
    engine.drops_after, engine.generated = [10, 7], 0

    async def run():
        async with client_of(engine.url) as client:
            return (await client.buy(Call(b"", request)))[0], client.take_waste()

    outcome, waste = asyncio.run(run())
    assert seen(outcome) == seen(whole)
    assert (engine.generated, outcome.kept_tokens, waste.failed_requests, waste.completion_tokens) == (31, 0, 2, 0)


def test_broken_stream_that_cannot_be_continued_is_waste(engine):
    engine.drops_after = [10]
    engine.routes.clear()

    async def run():
        async with client_of(engine.url) as client:
            return (await client.buy(Call(b"", ask("hi", 20, temperature=1, top_k=1))))[0], client.take_waste()

    engine.end_chance = 0
    outcome, waste = asyncio.run(run())
    assert (outcome.payload.reply.completion_tokens, waste.completion_tokens) == (20, 10)
    assert not outcome.payload.reply.has_tokens


def _taken_until_cancelled(engine, request, start=(), **serving):
    """What `take_new_tokens` gives for a call whose stream falls silent after 60 tokens, and is then cancelled."""
    complete, silent = engine.complete, threading.Event()

    def falling_silent(body):
        status, events = complete(body)
        return status, itertools.chain(itertools.islice(events, 60), iter(silent.wait, True))

    async def run():
        async with client_of(engine.url, **serving) as client:
            buying, taken = asyncio.create_task(client.buy(Call(b"key", request, start=tuple(start)))), []
            while engine.generated < 30:
                taken += client.take_new_tokens()
                await asyncio.sleep(0.001)
            while engine.generated < 60:
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.3)
            buying.cancel()
            await asyncio.wait([buying])
            return taken + client.take_new_tokens(), client.take_waste(), client.take_new_tokens()

    engine.complete, engine.delay = falling_silent, 0.003
    try:
        return asyncio.run(run())
    finally:
        silent.set()


@pytest.mark.parametrize("start", [(), encode("0123")])
def test_every_token_that_arrived_is_handed_out_once(engine, start):
    text = "0123456789" * 9
    taken, waste, later = _taken_until_cancelled(engine, ask(f"SAY:{text}", 99), start)
    ids = list(start)
    for new in taken:
        assert (new.key, new.offset) == (b"key", len(ids))
        ids += new.token_ids
    assert decode(ids) == text[: len(start) + 60]
    assert (waste.completion_tokens, later) == (0, [])


def test_no_tokens_are_handed_out_for_a_reply_that_cannot_be_continued(engine):
    taken, waste, _ = _taken_until_cancelled(engine, ask("LENGTH=90", 99, frequency_penalty=1))
    assert not taken
    assert waste.completion_tokens >= 60


def test_tokens_that_spell_a_secret_are_neither_handed_out_nor_stored(engine):
    secret = "sk-9fQ2xLm7Zp4Rt8Vw1Yb6Nc3Kd5Hs0Ja"
    request, secrets = ask(f"SAY:it is {secret} {'x' * 60}", 70), {secret: "KEY"}
    reply = buy(engine.url, request, secrets=secrets).payload.reply
    assert (secret in reply.text, reply.has_tokens, reply.token_ids) == (False, False, ())
    engine.generated = 0
    taken, _, _ = _taken_until_cancelled(engine, request, secrets=secrets)
    assert secret[:6] not in decode([token for new in taken for token in new.token_ids])


def test_server_that_gives_no_ids_gets_no_other_request():
    with Endpoint() as endpoint:
        reply = buy(endpoint.url, ask("1+2", 9)).payload.reply
        assert (reply.text, reply.has_tokens, len(endpoint.requests)) == ("The answer is 3.", False, 1)


@pytest.mark.parametrize("served_by", ["transformers", "llama.cpp"])
def test_server_without_its_engines_routes_is_not_asked_for_ids(served_by):
    with Endpoint() as endpoint:
        buy(endpoint.url, ask("1+2", 9), served_by=served_by, stream=False)
        assert [set(each) for each in endpoint.requests] == [{"model", "messages", "temperature", "max_tokens"}]


def test_reply_has_no_tokens_if_tokenize_gives_another_prompt(engine):
    tokenize = engine.routes["/tokenize"]
    engine.routes["/tokenize"] = lambda body: tokenize(body) | ({"tokens": [1, 2]} if "messages" in body else {})
    assert not buy(engine.url, ask("hi", 4)).payload.reply.has_tokens


def test_reply_has_no_tokens_if_they_spell_another_text(engine):
    engine.routes["/detokenize"] = lambda body: {"prompt": decode(body["tokens"]).upper()}
    assert not buy(engine.url, ask("hi", 4)).payload.reply.has_tokens


def test_reply_to_an_image_has_no_tokens(engine):
    request = Request((Message("user", [{"type": "image_url", "image_url": {"url": "data:,"}}]),), {"max_tokens": 4})
    assert not buy(engine.url, request).payload.reply.has_tokens


@pytest.mark.parametrize(("penalty", "has_tokens"), [(0, True), (1.5, False)])
def test_penalty_in_the_models_own_settings_leaves_replies_without_tokens(engine, tmp_path, penalty, has_tokens):
    (tmp_path / "generation_config.json").write_text(json.dumps({"presence_penalty": penalty}))
    launch = Launch("vllm", ("vllm",), (), 0, 1, {}, PinSection(model="m", folder=str(tmp_path)))
    assert buy(engine.url, ask("hi", 4), launch=launch, base_url=None).payload.reply.has_tokens == has_tokens
