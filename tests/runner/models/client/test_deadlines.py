"""A timeout is final only for time in which the server worked on the request."""

import asyncio
import contextlib
import threading
import time

import pytest

from owed_runner.models.client.client import Client
from owed_runner.models.request import Call, Message, Request
from owed_runner.models.serving import Launch, Serving
from support.endpoint import add_up, events_of, prompt_of, refused, token

pytestmark = pytest.mark.slow
TIMEOUT = 1.5


def statuses(endpoint, prompts, stream=False):
    """How each prompt ends, when they are sent in this order and are all in flight together."""

    async def buy(client, position, prompt):
        await asyncio.sleep(0.02 * position)
        outcome, _ = await client.buy(Call(b"", Request((Message("user", prompt),)), TIMEOUT))
        return outcome.status.value

    async def buy_all():
        client = Client(Serving("m", len(prompts), 0, 0, stream=stream), endpoint.url)
        async with contextlib.AsyncExitStack() as closing:
            closing.push_async_callback(client.close)
            return await asyncio.gather(*(buy(client, *each) for each in enumerate(prompts)))

    return asyncio.run(buy_all())


def serving(slots, seconds):
    """A server with a queue, which goes on with a request though its client has left."""
    free = threading.Semaphore(slots)

    def answer(request):
        with free:
            time.sleep(4 if "slow" in prompt_of(request) else seconds)
            return add_up(request)

    return answer


@pytest.mark.parametrize(("slots", "stream"), [(1, False), (2, True)])
def test_a_wait_in_the_queue_is_no_timeout(endpoint, slots, stream):
    endpoint.answer = serving(slots, 0.7)

    assert statuses(endpoint, ["1+1"] * 6 * slots, stream) == ["ok"] * 6 * slots


@pytest.mark.parametrize("slots", [1, 8])
def test_a_slow_reply_times_out_and_those_that_waited_behind_it_do_not(endpoint, slots):
    endpoint.answer = serving(slots, 0.1)

    assert statuses(endpoint, ["1+1", "slow 1+1", "1+2", "1+3"]) == ["ok", "timeout", "ok", "ok"]


def test_a_server_that_stalls_and_recovers_causes_no_timeout(endpoint):
    awake_at = time.monotonic() + 4
    endpoint.answer = lambda request: time.sleep(max(0, awake_at - time.monotonic())) or add_up(request)

    assert statuses(endpoint, ["1+1"] * 5) == ["ok"] * 5


def test_a_reply_that_streams_past_its_time_has_timed_out_with_no_other_request(endpoint):
    endpoint.answer = lambda _: (200, (time.sleep(0.05) or token("and ") for _ in range(200)))

    assert (statuses(endpoint, ["1+1"], stream=True), len(endpoint.requests)) == (["timeout"], 1)


def test_a_stream_that_stalls_with_its_server_is_no_timeout(endpoint):
    awake_at = time.monotonic() + 4

    def stalling(request):
        for piece in events_of(add_up(request)[1]):
            yield piece
            time.sleep(max(0, awake_at - time.monotonic()))

    endpoint.answer = lambda request: (200, stalling(request))

    assert statuses(endpoint, ["1+1"] * 3, stream=True) == ["ok"] * 3


def test_a_trivial_request_that_is_turned_down_at_once_does_not_hide_the_queue(endpoint):
    queued = serving(1, 0.6)
    endpoint.answer = lambda request: refused(400, "too few") if request.get("max_tokens") == 1 else queued(request)

    assert statuses(endpoint, ["1+1"] * 8) == ["ok"] * 8


def test_a_reply_that_never_ends_times_out_on_a_server_that_is_slow_with_every_request(endpoint):
    endpoint.answer = lambda request: time.sleep(60 if "slow" in prompt_of(request) else 1.2) or add_up(request)

    assert statuses(endpoint, ["1+1", "slow 1+1"]) == ["ok", "timeout"]


def test_an_engine_that_streams_may_serve_its_queue_in_any_order(endpoint):
    def last_come_first_served(request):
        time.sleep({"1+1": 3, "1+2": 2, "1+3": 1}.get(prompt_of(request), 0))
        return add_up(request)

    async def buy_all():
        launch = Launch("vllm", ("vllm",), (), 0, 1, {}, None)
        client = Client(Serving("m", 3, 0, 0, launch, stream=True), endpoint.url)
        calls = [Call(b"", Request((Message("user", prompt),)), TIMEOUT) for prompt in ("1+1", "1+2", "1+3")]
        async with contextlib.AsyncExitStack() as closing:
            closing.push_async_callback(client.close)
            return [outcome.status.value for outcome, _ in await asyncio.gather(*map(client.buy, calls))]

    endpoint.answer = last_come_first_served

    assert asyncio.run(buy_all()) == ["ok"] * 3
