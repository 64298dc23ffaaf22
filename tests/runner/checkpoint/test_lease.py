import json
import threading
import time

import pytest

import owed
from owed_runner.checkpoint import lease
from owed_runner.checkpoint.lease import Lease
from support.endpoint import add_up
from support.local import run_here
from support.servers import wait_until

ELSEWHERE = {
    "token": "x",
    "user": "ci",
    "host": "pod-7",
    "pid": 1,
    "pid_space": "other",
    "process_age": 0,
    "since": "noon",
}


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT", 0.1)


def lease_on(store, on_lost=None):
    return Lease(store, on_lost, threading.Event())


def test_a_beating_holder_keeps_it_and_releases_it(store):
    with lease_on(store), pytest.raises(owed.InputError, match=r"is being run by .* \(pid \d+"), lease_on(store):
        pass

    assert store.get(lease.NAME) is None


def test_a_silent_holder_elsewhere_is_waited_for_and_then_replaced(store, monkeypatch):
    monkeypatch.setattr(lease, "STALE_AFTER", 0.6)
    store.put(lease.NAME, json.dumps(ELSEWHERE).encode())
    started = time.monotonic()

    with lease_on(store) as taken:
        assert taken.held
        assert time.monotonic() - started >= 0.6


@pytest.mark.parametrize("change", [{"pid": 2**22 + 1}, {"process_age": -100}], ids=["gone", "pid reused"])
def test_a_holder_that_is_dead_here_is_replaced_without_a_wait(store, monkeypatch, change):
    monkeypatch.setattr(lease, "STALE_AFTER", 1e9)
    with lease_on(store):
        holder = json.loads(store.get(lease.NAME))
    store.put(lease.NAME, json.dumps(holder | change).encode())

    with lease_on(store) as taken:
        assert taken.held


def test_a_lost_lease_is_noticed_and_left_to_its_new_holder(store):
    lost = []
    with lease_on(store, lost.append):
        wait_until(
            lambda: store.put(lease.NAME, json.dumps(ELSEWHERE).encode()) or time.sleep(0.3) or lost, "it is lost"
        )

    assert "ci on pod-7" in lost[0]
    assert json.loads(store.get(lease.NAME)) == ELSEWHERE


def test_a_driver_that_loses_the_lease_saves_what_it_has_and_stops(project, endpoint):
    project.models["m"]["concurrency"] = 1

    def answer(request):
        (project.run_folder / lease.NAME).write_text(json.dumps(ELSEWHERE))
        time.sleep(0.3)
        return add_up(request)

    endpoint.answer = answer

    summary = run_here(project)

    assert "the lease was taken by ci on pod-7" in summary.attempt.stopped
    assert 0 < len(endpoint.requests) == 20 - owed.plan(project.save()).to_infer < 20


def test_a_driver_acts_only_on_a_plan_made_under_the_lease(project, endpoint, monkeypatch):
    enter = Lease.__enter__

    def let_another_finish_first(self):
        monkeypatch.setattr(Lease, "__enter__", enter)
        run_here(project)
        return enter(self)

    monkeypatch.setattr(Lease, "__enter__", let_another_finish_first)

    assert (run_here(project).attempt.inferred, len(endpoint.requests)) == (0, 20)
