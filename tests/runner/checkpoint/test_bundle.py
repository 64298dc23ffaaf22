"""An edit to a large file of a bundle stores little more than what changed, and every version comes back whole."""

import gzip
import hashlib
import json
import random
import shutil
import tracemalloc
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import owed
from owed_loaders.store import open_store
from owed_loaders.store.folder import FolderStore
from owed_runner.checkpoint import blobs, chunking
from owed_runner.checkpoint.blobs import Blobs, Content
from owed_runner.checkpoint.run import LARGE_RUNS, SWEEP, mark_as_run
from owed_runner.lm_eval.snapshot import Document
from owed_runner.models.request import Message, Request
from support.local import run_here

FIXTURE = Path(__file__).parents[2] / "fixtures/large-tasks-5"


def rows_of(count, size):
    draw = random.Random(size)
    return [{"uid": n, "question": f"{draw.randbytes(size // 2).hex()} {n}+1", "answer": n + 1} for n in range(count)]


def corrected(rows, at):
    return [row | {"answer": -1} if n == at % len(rows) else row for n, row in enumerate(rows)]


EDITS = {
    "first": lambda rows: corrected(rows, 0),
    "last": lambda rows: corrected(rows, -1),
    "prompt": lambda rows: [*rows[:70], rows[70] | {"question": f"Now: {rows[70]['question']}"}, *rows[71:]],
    "inserted": lambda rows: [{"uid": -1, "question": "1+1", "answer": 2}, *rows],
    "removed": lambda rows: [*rows[:3], *rows[4:]],
    "moved": lambda rows: [*rows[1:150], rows[0], *rows[150:]],
}


def as_file(rows):
    return msgspec.json.Encoder().encode_lines(rows)


class Saved:
    """Saves one version of a file after another, as a bundle does."""

    def __init__(self, store, scratch):
        self.store, self._path, self._latest = store, scratch / "download", []
        mark_as_run(store, SWEEP)

    @property
    def size(self):
        return sum(self.store.sizes("blobs").values())

    def save(self, data):
        """Gives by what share the store has grown."""
        before, content = self.size, Content.of(lambda: [data])
        Blobs(self.store).save([content], lambda: self._latest)
        self._latest = [content.digest]
        return self.size / max(before, 1) - 1

    def read(self, data):
        Blobs(self.store).download(hashlib.sha256(data).hexdigest()[:32], self._path)
        return self._path.read_bytes()


@pytest.fixture
def saved(tmp_path):
    return Saved(open_store(str(tmp_path / "run")), tmp_path)


@pytest.fixture
def small_blobs(monkeypatch):
    for name, size in {"_SMALL_FILE": 1, "_BLOB_BYTES": 4, "_DOWNLOAD_BYTES": 1, "_BLOCK_BYTES": 1}.items():
        monkeypatch.setattr(blobs, name, size * 50_000)


@pytest.mark.parametrize(("count", "size"), [(200, 50_000), (100_000, 80)])
def test_any_edit_of_one_row_grows_the_store_by_under_two_percent(saved, count, size):
    rows = rows_of(count, size)
    saved.save(as_file(rows))
    assert len(saved.store.sizes("blobs")) == 3
    versions = {name: as_file(edit(rows)) for name, edit in EDITS.items()}

    growth = {name: saved.save(data) for name, data in versions.items()}

    assert max(growth.values()) < 0.02, growth
    assert [name for name, data in versions.items() if saved.read(data) != data] == []


def test_long_documents_of_lm_eval_are_shared_though_all_get_new_numbers(saved):
    def snapshot(rows):
        requests = [(Request((Message("user", f"Q: {row['question']}"),)),) for row in rows]
        return as_file([Document(0, n, row | {"uid": n}, "2", requests[n]) for n, row in enumerate(rows)])

    rows = rows_of(100, 50_000)
    saved.save(snapshot(rows))

    assert saved.save(snapshot(rows[1:])) < 0.02
    assert saved.read(snapshot(rows[1:])) == snapshot(rows[1:])


@pytest.mark.usefixtures("small_blobs")
def test_shuffled_repeated_and_binary_files_come_back_whole(store, tmp_path):
    saved, rows = Saved(store, tmp_path), rows_of(12, 40_000)
    noise = random.Random(0).randbytes(300_000)
    versions = [as_file(rows), as_file(rows[::-1]), as_file(rows[3:5] * 4)[:-1], noise, noise[7:], b"\0" * (3 << 20)]

    for data in versions:
        saved.save(data)

    assert [saved.read(data) == data for data in versions] == [True] * len(versions)


@given(st.lists(st.sampled_from([b"\n", b'","', b'"}', b"a", b"b" * 9_000, b"c" * 40_000])), st.integers(1_000, 50_000))
def test_chunks_hold_every_byte_wherever_the_blocks_end(parts, size):
    data = b"".join(parts)

    chunks = list(chunking.chunks_of(data[at : at + size] for at in range(0, len(data), size)))

    assert b"".join(chunks) == data
    assert chunks == list(chunking.chunks_of([data]))
    assert all(chunks)


def test_a_large_file_is_never_held_whole(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(blobs, "_BLOB_BYTES", 1 << 20)
    lines = [as_file([row]) for row in rows_of(150, 200_000)]
    content = Content.of(lambda: lines)

    tracemalloc.start()
    Blobs(saved.store).save([content], list)
    Blobs(saved.store).download(content.digest, tmp_path / "copy")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < content.size / 2
    assert (tmp_path / "copy").read_bytes() == b"".join(lines)


@pytest.fixture
def large(project, small_blobs):
    project.rows = rows_of(20, 40_000)
    return project


def format_of(project):
    return json.loads((project.run_folder / "run.json").read_text())["format"]


def stored_bytes(project):
    return sum(path.stat().st_size for path in project.run_folder.glob("blobs/*"))


def test_a_small_sweep_stays_in_whole_blobs_and_in_its_format(project):
    project.rows = rows_of(20, 40_000)
    run_here(project)
    project.rows = corrected(project.rows, 3)
    run_here(project)

    assert format_of(project) == 1
    for manifest in project.run_folder.glob("bundles/*"):
        for entry in json.loads(manifest.read_text())["files"].values():
            data = gzip.decompress((project.run_folder / f"blobs/{entry['blob']}.gz").read_bytes())
            assert entry == {"blob": hashlib.sha256(data).hexdigest()[:32]}


def test_the_first_edit_after_an_upgrade_shares_the_whole_blob_and_its_bundle_stays(large, monkeypatch, tmp_path):
    first = large.rows
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(blobs, "_SMALL_FILE", 1 << 40)
        run_here(large)
    before = stored_bytes(large)
    run_here(large)
    assert (format_of(large), stored_bytes(large), len(list(large.run_folder.glob("bundles/*")))) == (1, before, 1)

    large.rows = corrected(first, 7)
    run_here(large)

    assert (format_of(large), stored_bytes(large) < 1.02 * before) == (LARGE_RUNS, True)
    for attempt, rows in ((1, first), (3, large.rows)):
        owed.checkout(large.run_folder, tmp_path / str(attempt), attempt=attempt)
        assert (tmp_path / f"{attempt}/tasks/sums.jsonl").read_bytes() == as_file(rows)
    plan = owed.plan(resume=large.run_folder)
    assert (plan.to_infer, plan.to_grade) == (0, 0)


def test_an_edit_of_the_examples_stores_only_that(large):
    shots, large.rows = large.rows, rows_of(2, 10)
    large.benchmark["fewshot"] = {"n": 1, "source": "shots.jsonl"}
    large.write("shots.jsonl", as_file(shots).decode())
    run_here(large)
    before = stored_bytes(large)
    large.write("shots.jsonl", as_file(corrected(shots, 0)).decode())

    assert run_here(large, reinfer=True).attempt.inferred == 2

    assert stored_bytes(large) < 1.02 * before
    assert owed.plan(resume=large.run_folder).to_infer == 0


def test_older_releases_are_refused_before_there_is_anything_that_they_cannot_read(large, monkeypatch):
    formats, put = {}, FolderStore.put

    def noting(store, name, data):
        if name.endswith(".parts.gz") or name.startswith("bundles/"):
            formats[name] = format_of(large)
        put(store, name, data)

    monkeypatch.setattr(FolderStore, "put", noting)
    run_here(large)

    assert list(formats.values()) == [LARGE_RUNS] * 2


@pytest.mark.parametrize("damage", [b"", b"x", gzip.compress(b"{}"), None], ids=["empty", "noise", "other", "gone"])
@pytest.mark.parametrize("victim", [0, -1], ids=["a blob", "the list"])
def test_a_damaged_part_is_named_and_running_the_sweep_stores_it_again(large, damage, victim):
    run_here(large)
    large.rows = corrected(large.rows, 0)
    lists = set(large.run_folder.glob("blobs/*.parts.gz"))
    run_here(large)
    largest = max(large.run_folder.glob("blobs/*"), key=lambda path: path.stat().st_size)
    path = [largest, *set(large.run_folder.glob("blobs/*.parts.gz")) - lists][victim]
    path.unlink() if damage is None else path.write_bytes(damage)

    with pytest.raises(owed.InputError, match=f"{path.name[:32]}.* is missing or damaged"):
        owed.plan(resume=large.run_folder)
    path.unlink(missing_ok=True)

    assert run_here(large).attempt.inferred == 0
    assert owed.plan(resume=large.run_folder).cells[0].outcomes.kept == 20


@pytest.mark.usefixtures("released_graders")
def test_a_stored_run_with_a_file_in_parts_opens_whole(tmp_path):
    """Attempt 1 stored its 10 tasks of 500 KB whole, and attempt 2 corrected a target. Never edit the fixture."""
    run = shutil.copytree(FIXTURE, tmp_path / "run")

    plan, rows = owed.plan(resume=run), list(owed.export(run))

    assert (plan.to_infer, plan.to_grade) == (0, 0)
    assert [row.task["question"] for row in rows] == [f"{f'Note {n}. ' * 62_500}What is {n}+1?" for n in range(10)]
    assert [row.target for row in rows] == [*map(str, range(1, 10)), "11"]
