"""The folder and S3 behave alike."""

from concurrent.futures import ThreadPoolExecutor

import botocore.credentials

from owed_loaders.store.s3 import connect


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
