"""Tasks are kept compressed, in memory or on disk, and come back unchanged."""

import gc
import json
import os
import random
import resource
import tempfile
import tracemalloc
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import owed
from owed_runner.tasks import lines
from support.local import run_here


@given(st.lists(st.text(max_size=60), max_size=40), st.randoms(), st.sampled_from([0, 200, 1 << 30]))
def test_lines_come_back_whole_from_any_block_in_any_order(texts, draw, memory):
    allowance = lines._space.in_memory + memory
    with mock.patch.multiple(lines, _BLOCK=50, _PLAIN_BYTES=120, _MEMORY_BYTES=allowance, _FILE_BYTES=300):
        kept = lines.Lines()
        for text in texts:
            kept.append(text)

        order = draw.sample(range(len(texts)), len(texts))
        assert [json.loads(kept[at]) for at in order] == [texts[at] for at in order]
        assert [json.loads(line) for block in kept.blocks() for line in block.splitlines()] == texts
        assert [kept.size_of(at) for at in order] == [len(kept[at]) for at in order]


def test_a_short_line_is_read_without_unpacking_a_long_neighbour():
    kept = lines.Lines()
    for text in ("short", "long " * 100_000, "short"):
        kept.append(text)

    assert list(map(len, kept.blocks())) == [8, 500_003, 8]


def test_a_header_that_every_task_repeats_takes_little_memory():
    header, kept = random.randbytes(2000).hex(), lines.Lines()
    tracemalloc.start()
    for number in range(20_000):
        kept.append(f"{header} {number}")
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert held < 20_000 * len(header) / 4


def test_a_run_resumes_from_a_bundle_of_tasks_that_were_on_disk(project, endpoint, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK", 200)
    monkeypatch.setattr(lines, "_MEMORY_BYTES", 0)
    run_here(project)

    assert owed.plan(resume=project.run_folder).cells[0].outcomes.kept == 20
    assert [row["task"] for row in project.export(project.run_folder)] == project.rows


@pytest.fixture
def spilling(tmp_path, monkeypatch):
    """The folder for temporary files, with 1 MiB of memory left for tasks."""
    gc.collect()
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(lines, "_MEMORY_BYTES", lines._space.in_memory + (1 << 20))
    monkeypatch.setattr(lines._space, "_latest", None)
    return folder


def open_files_in(folder):
    links = (f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd"))
    return sum(os.path.realpath(link).startswith(str(folder)) for link in links)


def long_rows(project, count=100):
    project.rows = [
        {"uid": n, "question": f"{random.randbytes(100_000).hex()} {n}+1", "answer": n + 1} for n in range(count)
    ]
    return 200_000 * count


@pytest.mark.parametrize(
    ("benchmarks", "keys"),
    [(1, {}), (10, {}), (1, {"sample": {"n": 90}}), (1, {"fewshot": {"n": 1, "seed": 0, "source": "tasks.jsonl"}})],
    ids=["one benchmark", "many benchmarks", "a sample", "examples"],
)
def test_a_plan_holds_few_of_its_long_tasks_and_leaves_no_file(project, spilling, benchmarks, keys):
    owed.plan(project.save())  # Its imports don't count.
    size = benchmarks * long_rows(project, 200 // benchmarks)
    project.sweep["benchmarks"] = {f"b{n}": project.benchmark | keys for n in range(benchmarks)}
    sweep, before = project.save(), project.files()

    tracemalloc.start()
    owed.plan(sweep)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    gc.collect()

    assert peak < size / 3
    assert (project.files(), os.listdir(spilling), open_files_in(spilling)) == (before, [], 0)


def test_long_examples_and_samples_give_the_keys_that_they_give_in_memory(project, monkeypatch):
    long_rows(project, 6)
    project.benchmark.update(sample={"n": 4}, fewshot={"n": 2, "source": "shots.jsonl"})
    project.write("shots.jsonl", "".join(json.dumps(row | {"answer": 0.5}) + "\n" for row in project.rows[:3]))
    run_here(project)
    monkeypatch.setattr("owed_runner.tasks.filters._LONG_ROW", 1 << 30)
    monkeypatch.setattr("owed_runner.tasks.fewshot._LONG_QUESTION", 1 << 30)

    plan = owed.plan(project.save())

    assert (plan.to_infer, plan.to_grade, plan.cells[0].outcomes.kept) == (0, 0, 4)


def test_the_memory_of_a_list_that_is_gone_serves_the_next(spilling):
    for _ in range(3):
        kept = lines.Lines()
        kept.append(random.randbytes(400_000).hex())
        assert open_files_in(spilling) == 0


def test_a_forked_process_overwrites_none_of_its_parents_lines(spilling):
    texts, kept = [random.randbytes(600_000).hex() for _ in range(3)], lines.Lines()
    kept.append(texts[0])
    wait, go = os.pipe()
    if not (child := os.fork()):
        os.read(wait, 1)
        kept.append(texts[2])
        os._exit(0)
    kept.append(texts[1])
    os.write(go, b"!")
    os.waitpid(child, 0)

    assert [json.loads(kept[at]) for at in range(2)] == texts[:2]


@pytest.mark.parametrize("resume", [False, True])
def test_no_room_for_temporary_files_is_bad_input_that_says_what_to_do(project, spilling, resume):
    long_rows(project, 10)
    run_here(project)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(owed.InputError, match=f"can't be written to {spilling} .*TMPDIR"):
            owed.plan(resume=project.run_folder) if resume else owed.plan(project.folder / "eval.toml")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
