"""Segments: precedence, damage, and a store that fails."""

import os
import threading

import pyarrow.parquet as pq
import pytest

import owed
from owed_loaders.errors import StoreError
from owed_loaders.store.folder import FolderStore
from owed_runner.checkpoint import segments, writer
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.records import keys
from owed_runner.records.record import Record, Status
from support.endpoint import add_up, said
from support.local import run_here
from support.project import sums
from support.segments import table_of

KEY = b"k" * 16


@pytest.mark.parametrize(
    ("records", "winner"),
    [
        ([(Status.INFRA_ERROR, 0), (Status.TIMEOUT, 9), (Status.FAILED, 0), (Status.OK, 0)], 3),
        ([(Status.TIMEOUT, 9), (Status.FAILED, 0), (Status.INFRA_ERROR, 0)], 1),
        ([(Status.TIMEOUT, 5), (Status.TIMEOUT, 9), (Status.TIMEOUT, 7), (Status.INFRA_ERROR, 0)], 1),
        ([(Status.OK, 0), (Status.OK, 0)], 0),
    ],
)
def test_the_best_record_of_a_key_counts_and_ties_go_to_the_earliest(tmp_path, records, winner):
    store = FolderStore(tmp_path)
    for attempt, (status, limit) in enumerate(records):
        table = table_of([Record(KEY, "answer", status, b"%d" % attempt, limit=limit)], attempt, 1)
        # Names in the opposite order, since they must not decide.
        store.put(*segments.encode(table, 9 - attempt, 1))
    checkpoint = Checkpoint(store)
    checkpoint.refresh()

    (found,) = checkpoint.index.find([keys.column(KEY)])

    assert checkpoint.payloads(checkpoint.refs(found)) == [b"%d" % winner]


def segments_of(project, kind):
    return [
        path
        for path in sorted(project.run_folder.glob("segments/*"))
        if kind in pq.read_table(path)["kind"].to_pylist()
    ]


def flip_a_byte(data):
    return data[:100] + bytes([data[100] ^ 1]) + data[101:]


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: os.urandom(len(data)), lambda _: b"", flip_a_byte]
)
def test_a_damaged_segment_is_named_and_only_its_work_is_owed(project, endpoint, damage):
    run_here(project, limit=5)
    run_here(project)
    path = segments_of(project, "answer")[0]
    lost = pq.read_table(path)["kind"].to_pylist().count("answer")
    path.write_bytes(damage(path.read_bytes()))
    endpoint.take()

    result = project.owed("plan", "eval.toml")

    assert path.name in result.stderr
    assert f"{lost} to infer" in result.stdout
    assert run_here(project).cells[0].passed == 18
    assert len(endpoint.requests) == lost <= 5
    assert path.exists()


def test_a_plan_reads_no_answer_of_a_large_segment_and_damage_there_is_found_later(
    project, endpoint, monkeypatch, caplog
):
    project.rows = sums(1)
    endpoint.answer = lambda _: said(f"{os.urandom(1 << 20).hex()} 1")
    run_here(project)
    read, get_range = [], FolderStore.get_range
    monkeypatch.setattr(FolderStore, "get_range", lambda *given: read.append(get_range(*given)) or read[-1])
    assert owed.plan(project.save()).to_grade == 0
    assert sum(map(len, filter(None, read))) < 100_000

    (path,) = segments_of(project, "answer")
    path.write_bytes(flip_a_byte(path.read_bytes()))
    project.benchmark["graders"] = [{"kind": "exact"}]

    assert not run_here(project).complete
    assert path.name in caplog.text
    assert owed.plan(project.save()).to_infer == 1
    assert run_here(project).complete


@pytest.mark.parametrize("folder", ["attempts", "tasks"])
def test_damage_to_what_only_explains_loses_no_answer(project, folder, caplog):
    run_here(project)
    (path,) = project.run_folder.glob(f"{folder}/*")
    path.write_bytes(b"\xff{")
    project.rows += sums(1, 100)

    assert run_here(project).attempt.inferred == 1
    assert path.name in caplog.text


def test_a_damaged_bundle_is_never_used(project):
    run_here(project)
    next(project.run_folder.glob("blobs/*")).write_bytes(b"x")

    with pytest.raises(owed.InputError, match="missing or damaged"):
        owed.plan(resume=project.run_folder)


def fail_segments_while(monkeypatch, condition):
    put = FolderStore.put

    def failing(store, name, data):
        if name.startswith("segments/") and condition():
            raise StoreError("the disk is full.")
        put(store, name, data)

    monkeypatch.setattr(FolderStore, "put", failing)


def test_while_the_store_is_down_answers_are_held_and_buying_pauses(project, endpoint, monkeypatch):
    project.rows, project.models["m"]["concurrency"] = sums(200), 1
    up, counts = threading.Event(), []
    endpoint.answer = lambda request: (up.wait(0.05), add_up(request))[1]
    fail_segments_while(monkeypatch, lambda: not up.is_set())

    def watch():
        while len(counts) < 3 or not counts[-1] or counts[-1] != counts[-3]:
            up.wait(0.3)
            counts.append(len(endpoint.requests))
        up.set()

    threading.Thread(target=watch, daemon=True).start()

    assert run_here(project).complete
    assert counts[-1] < 60
    assert len(endpoint.requests) == 200


def test_a_store_that_stays_down_is_never_a_success(project, monkeypatch):
    monkeypatch.setattr(writer, "WRITE_RETRY_SECONDS", 0.2)
    fail_segments_while(monkeypatch, lambda: True)

    with pytest.raises(owed.Unfinished, match=r"the disk is full\. \d+ results could not be saved"):
        run_here(project)

    assert '"complete": false' in (project.run_folder / "summary.json").read_text()
