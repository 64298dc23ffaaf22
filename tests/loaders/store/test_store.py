"""The folder and S3 behave alike."""

import fcntl
from concurrent.futures import ThreadPoolExecutor

import botocore.credentials
import pytest

from owed_loaders.errors import StoreError
from owed_loaders.store import open_store, s3
from owed_loaders.store.s3 import connect
from support.s3_proxy import CONFLICT, PRECONDITION_FAILED, like_ceph, needing_quotes, refusing


def test_objects_are_written_listed_read_and_deleted(store):
    assert (store.get("a/x"), store.get_range("a/x", 0, 1), store.sizes("a")) == (None, None, {})
    for name in ("a/y", "a/x", "a/deeper/z", "ab/x"):
        store.put(name, b"0123456789")

    assert list(store.sizes("a").items()) == [("a/x", 10), ("a/y", 10)]
    assert (store.get("a/x"), store.get_range("a/x", 3, 4)) == (b"0123456789", b"3456")
    store.delete("a/x")
    store.delete("a/x")
    assert store.get("a/x") is None


def test_a_swap_needs_the_current_version(store):
    first = store.swap("lease", b"1", None)

    assert store.swap("lease", b"2", None) is None
    second = store.swap("lease", b"2", first)
    assert store.swap("lease", b"3", first) is None
    assert store.get_versioned("lease") == (b"2", second)


@pytest.mark.parametrize("treat", [like_ceph, needing_quotes])
def test_a_swap_spells_the_etag_as_the_server_needs_it(s3_proxy, treat):
    s3_proxy.treat, store = treat, open_store(s3_proxy.store)
    first = store.swap("lease", b"1", None)
    second = store.swap("lease", b"2", first)

    assert store.swap("lease", b"stale", first) is None
    s3_proxy.conditions_seen.clear()
    assert store.swap("lease", b"3", second) == store.get_versioned("lease")[1]
    assert (store.get("lease"), len(s3_proxy.conditions_seen)) == (b"3", 1)


def test_a_swap_is_tried_again_after_a_conflict(s3_proxy):
    s3_proxy.treat = lambda conditions: CONFLICT if len(s3_proxy.conditions_seen) < 3 else conditions

    assert open_store(s3_proxy.store).swap("lease", b"1", None)


@pytest.mark.parametrize("error", [PRECONDITION_FAILED, CONFLICT, (501, "NotImplemented")], ids=lambda error: error[1])
def test_a_server_that_refuses_a_condition_that_holds_is_an_error(s3_proxy, monkeypatch, error):
    monkeypatch.setattr(s3, "_SECONDS_BEFORE_EACH_SWAP", [0, 0, 0])
    s3_proxy.treat = refusing("If-None-Match", error)

    with pytest.raises(StoreError, match=r"supports? conditional writes"):
        open_store(s3_proxy.store).swap("lease", b"1", None)


def test_a_process_that_is_paused_with_the_folders_lock_blocks_no_swap(tmp_path, monkeypatch):
    monkeypatch.setattr("owed_loaders.store.folder._LOCK_PAUSE", 0)
    with open(tmp_path / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)

        assert open_store(str(tmp_path)).swap("lease", b"1", None)


def test_a_race_to_create_has_one_winner(store):
    with ThreadPoolExecutor(8) as threads:
        versions = list(threads.map(lambda number: store.swap("lease", b"%d" % number, None), range(8)))

    (winner,) = (number for number, version in enumerate(versions) if version)
    assert store.get("lease") == b"%d" % winner


def test_a_listing_goes_past_a_thousand_objects(store):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda number: store.put(f"many/{number:04}", b""), range(1003)))

    assert len(store.sizes("many")) == 1003


def test_a_store_outside_aws_never_asks_for_an_instance_role(s3_bucket, monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(botocore.credentials.InstanceMetadataProvider, "load", lambda _: asked.append(True))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")

    connect()

    assert asked == []
