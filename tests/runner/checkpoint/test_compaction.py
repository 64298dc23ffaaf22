"""Merging segments keeps every record, also for a reader that is part of the way through."""

import numpy as np
import pytest

import owed
from owed_loaders.errors import StoreError
from owed_runner.checkpoint import compaction, segments, writer
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.records.record import Record, Status
from support.local import run_here
from support.project import sums
from support.segments import table_of

ALL = {b"%016d" % n: b"%d" % n for n in range(120)}


@pytest.fixture
def store(store):
    records = [Record(key, "answer", Status.OK, payload) for key, payload in ALL.items()]
    for sequence in range(40):
        store.put(*segments.encode(table_of(records[3 * sequence :][:3], 1, sequence), 1, sequence))
    return store


def opened(store):
    checkpoint = Checkpoint(store)
    checkpoint.refresh()
    return checkpoint


def contents(checkpoint):
    payloads = checkpoint.payloads(checkpoint.refs(np.arange(len(checkpoint.index.key))))
    return dict(zip(checkpoint.index.key.tolist(), payloads, strict=True))


def merge_all(store, skip=()):
    while compaction.compact(store, 4, set(skip)):
        pass


def test_a_reader_finds_its_records_after_they_are_merged(store):
    reader = opened(store)

    merge_all(store)

    assert len(segments.listed(store)) < 4
    assert contents(reader) == contents(opened(store)) == ALL


def test_a_merge_that_dies_before_it_deletes_loses_nothing(store, monkeypatch):
    def delete(_):
        raise StoreError("down")

    with monkeypatch.context() as patch:
        patch.setattr(store, "delete", delete)
        with pytest.raises(StoreError):
            merge_all(store)

    assert contents(opened(store)) == ALL
    merge_all(store)
    assert contents(opened(store)) == ALL


def test_parts_are_kept_if_the_merge_does_not_read_back(store, monkeypatch):
    parts, put = segments.listed(store).keys(), store.put
    monkeypatch.setattr(store, "put", lambda name, data: put(name, data[:-1]))

    with pytest.raises(StoreError, match="its parts are kept"):
        merge_all(store)

    assert parts <= segments.listed(store).keys()


def test_a_damaged_segment_is_left_as_it_is(store):
    store.put(damaged := min(segments.listed(store)), b"garbage")

    merge_all(store)

    assert store.get(damaged) == b"garbage"
    assert contents(opened(store)) == dict(list(ALL.items())[3:])


def test_a_run_of_many_commits_ends_with_few_segments(project, monkeypatch):
    monkeypatch.setattr(writer, "INTERVAL", 0.001)
    project.rows, project.models["m"]["concurrency"] = sums(300), 1

    run_here(project)

    names = [path.name for path in project.run_folder.glob("segments/*")]
    assert len(names) < compaction.AT_THE_END
    assert any(map(segments.is_merged, names))
    assert sum(row.passed for row in owed.export(project.run_folder)) == 270
