"""Holding back for a hosted endpoint."""

import asyncio
import threading
import time

import pytest

import owed
from owed_runner.models.client import throttle
from support.endpoint import add_up, prompt_of, refused
from support.local import run_here
from support.project import sums


def test_concurrency_backs_off_to_what_the_endpoint_takes(project, endpoint):
    slots = threading.Semaphore(3)

    def answer(request):
        if not slots.acquire(blocking=False):
            return refused(429, "too many at once")
        time.sleep(0.02)
        slots.release()
        return add_up(request)

    project.rows, endpoint.answer = sums(300), answer
    project.models["m"]["concurrency"] = 32

    assert run_here(project).cells[0].passed == 270
    assert len(endpoint.requests) < 400


def test_the_limit_halves_once_a_burst_and_recovers():
    async def limits():
        gate = throttle.AdaptiveLimit(16)
        for ticket in [await gate.enter() for _ in range(16)]:
            gate.leave(ticket, replied=False, throttled=True)
        after_burst = gate.limit
        for _ in range(100):
            gate.leave(await gate.enter(), replied=True, throttled=False)
        return after_burst, gate.limit

    assert asyncio.run(limits()) == (8, 16)


@pytest.mark.parametrize("limit", [{"requests_per_minute": 600}, {"tokens_per_minute": 6000}])
def test_a_rate_limit_spreads_the_requests(project, endpoint, limit):
    times = []
    endpoint.answer = lambda request: times.append(time.monotonic()) or add_up(request)
    project.models["m"] |= limit

    assert run_here(project).complete
    assert times[-1] - times[0] > 1.5


def test_headers_are_sent_and_their_secrets_are_not_stored(project, endpoint, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "gateway-secret-value")
    project.models["m"]["headers"] = {"X-Team": "evals", "api-key": "${GATEWAY_KEY}"}
    endpoint.answer = lambda _: refused(401, "gateway-secret-value is no key")

    assert "GATEWAY_KEY" in run_here(project).attempt.stopped

    assert {"X-Team": "evals", "api-key": "gateway-secret-value"}.items() <= endpoint.headers_seen[0].items()
    assert not any(b"secret-value" in path.read_bytes() for path in project.run_folder.rglob("*") if path.is_file())


def test_a_secret_written_into_a_header_is_refused(project):
    project.models["m"]["headers"] = {"Authorization": "Bearer abc"}

    with pytest.raises(owed.InputError, match="holds a secret"):
        owed.plan(project.save())


def test_infra_exceptions_make_an_error_worth_another_try(project, endpoint):
    broke = []

    def answer(request):
        if "3+4" in prompt_of(request) and not broke:
            return broke.append(True) or refused(400, "GatewayHiccup: try again")
        return add_up(request)

    project.sweep["infra_exceptions"], endpoint.answer = ["GatewayHiccup"], answer

    assert run_here(project).complete
    assert len(endpoint.requests) == 21
