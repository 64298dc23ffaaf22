import fcntl
import json
import threading
import time

import pytest

import owed
from owed_loaders.errors import StoreError
from owed_loaders.store import open_store
from owed_loaders.store.folder import FolderStore
from owed_runner.checkpoint import attempts, compaction, lease
from owed_runner.checkpoint.guarded_store import GuardedStore, LeaseLost
from owed_runner.checkpoint.lease import Lease
from owed_runner.lifecycle.errors import Unfinished
from support.endpoint import add_up
from support.local import run_here
from support.s3_proxy import ignoring, like_ceph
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


@pytest.fixture
def pause(monkeypatch):
    """No heartbeat comes by itself, and `pause(seconds)` puts the clocks forward."""
    clocks = [0.0, 0.0]
    monkeypatch.setattr(lease, "HEARTBEAT", 2.5)
    monkeypatch.setattr(lease, "_clocks", lambda: tuple(clocks))
    monkeypatch.setattr(Lease, "_send_heartbeats", lambda _: None)

    def pause(seconds, asleep=False):
        clocks[:] = clocks[0] + seconds * (not asleep), clocks[1] + seconds

    return pause


@pytest.mark.parametrize(("seconds", "asleep"), [(5, False), (35, False), (35, True)])
def test_after_a_pause_a_lease_counts_only_once_it_is_renewed(store, pause, seconds, asleep):
    with lease_on(store) as held:
        pause(seconds, asleep)
        assert not held.is_confirmed

        held.confirm()
        assert held.is_confirmed


def test_a_lease_that_is_gone_is_lost_and_guards_against_every_write(store, pause):
    lost, guarded = [], GuardedStore(store)
    with lease_on(store, lost.append) as held, guarded.guarded_by(held.confirm):
        guarded.put("x", b"kept")
        pause(5)
        store.delete(lease.NAME)

        for write in (lambda: guarded.put("x", b""), lambda: guarded.delete("x"), lambda: guarded.swap("y", b"", None)):
            with pytest.raises(LeaseLost, match="the lease is gone"):
                write()
        assert (len(lost), store.get(lease.NAME), store.get("x")) == (1, None, b"kept")


def test_a_renewal_that_was_paused_while_another_driver_came_and_went_loses_the_lease(store, pause):
    with Lease(store, lambda _: None, threading.Event(), is_superseded=lambda: True) as held:
        pause(35)

        with pytest.raises(LeaseLost, match="taken by another driver"):
            held.confirm()


def test_a_lease_that_cannot_be_renewed_is_warned_of_and_then_given_up(tmp_path, monkeypatch, caplog):
    def refuse(*_):
        raise StoreError("the store is down.")

    monkeypatch.setattr(lease, "_OVERDUE_AFTER", 0)
    lost, store = [], FolderStore(tmp_path)
    with lease_on(store, lost.append):
        store.swap = refuse
        wait_until(lambda: "Nothing is bought until the lease is renewed" in caplog.text, "it warns")
        monkeypatch.setattr(lease, "WRITE_RETRY_SECONDS", 0)
        wait_until(lambda: lost, "it is lost")

    assert "the store is down" in lost[0]


def test_the_lease_keeps_a_second_driver_out_where_etags_go_unquoted(s3_proxy, caplog):
    s3_proxy.treat, store = like_ceph, open_store(s3_proxy.store)

    with lease_on(store), pytest.raises(owed.InputError, match="is being run by"), lease_on(open_store(s3_proxy.store)):
        pass

    assert "conditional" not in caplog.text


@pytest.mark.parametrize("headers", [["If-Match"], ["If-None-Match"], ["If-None-Match", "If-Match"]], ids=" ".join)
def test_a_store_that_ignores_a_condition_is_warned_of_and_a_takeover_is_still_noticed(
    s3_proxy, pause, caplog, headers
):
    s3_proxy.treat, store = ignoring(*headers), open_store(s3_proxy.store)

    with lease_on(store, lambda _: None) as held:
        store.put(lease.NAME, json.dumps(ELSEWHERE).encode())
        with pytest.raises(LeaseLost, match="ci on pod-7"):
            held.renew()

    assert f"ignores conditional writes ({' and '.join(headers)})" in caplog.text


@pytest.mark.parametrize(("name", "error"), [("lease", "can't take the lease"), ("attempts", "attempts 1 to 10 exist")])
def test_a_write_that_always_loses_its_race_ends_in_an_error(project, endpoint, monkeypatch, name, error):
    swap = FolderStore.swap
    monkeypatch.setattr(FolderStore, "swap", lambda *given: None if given[1].startswith(name) else swap(*given))
    monkeypatch.setattr(lease, "_POLL_SECONDS", 0)
    monkeypatch.setattr(attempts, "_PAUSE_SECONDS", 0)

    with pytest.raises(StoreError, match=error):
        run_here(project)
    assert not endpoint.requests


def test_merging_ends_with_a_warning_where_a_deletion_has_no_effect(project, monkeypatch, caplog):
    monkeypatch.setattr(FolderStore, "delete", lambda *_: None)
    monkeypatch.setattr(compaction, "AT_THE_END", 2)
    monkeypatch.setattr(compaction, "_smallest", lambda sizes, _: sorted(sizes))

    assert run_here(project).complete
    assert "is still listed after it was deleted" in caplog.text


def test_a_reply_that_comes_seconds_after_the_lease_was_deleted_is_kept(project, endpoint):
    project.models["m"]["concurrency"] = 1

    def answer(request):
        with open(project.run_folder / ".lock") as lock:  # So that no heartbeat puts it back.
            fcntl.flock(lock, fcntl.LOCK_EX)
            (project.run_folder / lease.NAME).unlink()
        time.sleep(2)
        return add_up(request)

    endpoint.answer = answer

    assert "the lease is gone" in run_here(project).attempt.stopped
    assert (len(endpoint.requests), owed.plan(project.save()).to_infer) == (1, 19)


def test_a_driver_that_loses_the_lease_at_its_very_end_does_not_claim_success(project, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT", 1e3)
    monkeypatch.setattr("support.local.LocalExecutor.close", lambda _: (project.run_folder / lease.NAME).unlink())

    with pytest.raises(Unfinished, match="lost the lease"):
        run_here(project)

    assert not json.loads((project.run_folder / "summary.json").read_text())["complete"]
    assert run_here(project).attempt.inferred == 0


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
