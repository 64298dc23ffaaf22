"""Tasks are kept compressed in memory, and come back unchanged."""

import json
import random
import tracemalloc
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

import owed
from owed_runner.tasks import lines
from support.local import run_here


@given(st.lists(st.text(max_size=60), max_size=40), st.randoms())
def test_lines_come_back_whole_from_any_block_in_any_order(texts, draw):
    with mock.patch.multiple(lines, _BLOCK=50, _PLAIN_BYTES=120, _UNPACKED_BLOCKS=2):
        kept = lines.Lines()
        for text in texts:
            kept.append(text)

        order = draw.sample(range(len(texts)), len(texts))
        assert [json.loads(kept[at]) for at in order] == [texts[at] for at in order]
        assert [json.loads(line) for block in kept.blocks() for line in block.splitlines()] == texts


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


def test_a_run_resumes_from_a_bundle_of_compressed_tasks(project, endpoint, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK", 200)
    monkeypatch.setattr(lines, "_PLAIN_BYTES", 0)
    run_here(project)

    assert owed.plan(resume=project.run_folder).cells[0].outcomes.kept == 20
    assert [row["task"] for row in project.export(project.run_folder)] == project.rows
