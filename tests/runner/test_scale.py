"""What keeps a run fast, in counts: the fast paths agree with the plain ones, and little is read, sent or imported."""

import json
import pickle
import random
import subprocess
import sys
import tracemalloc
from collections import Counter, defaultdict
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import owed
from owed_cluster.actors.common import Packed
from owed_loaders.store.s3 import S3Store
from owed_runner.checkpoint import segments
from owed_runner.grading import numbers
from owed_runner.models.request import Call, Message, Request
from owed_runner.records import digests, keys
from owed_runner.tasks import lines
from support.endpoint import said
from support.local import LocalExecutor, run_here
from support.project import sums

SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters(max_codepoint=130))
    | st.text()
)


@given(st.dictionaries(st.text(), SCALARS | st.lists(SCALARS), max_size=4))
@example({"b": "".join(map(chr, range(127))), "a": -(2**70)})
@example({"delete": "\x7f"})
@example({"small": 1e-5})
def test_the_quick_digest_is_the_plain_one(row):
    assert digests.row_digest(row) == digests.digest(row)


@given(st.dictionaries(st.text(max_size=3), st.text(max_size=6), max_size=4))
@example({"\uffff": "”é\x7f“", "😀": "\\”\u2028", "z": "\x80"})
def test_the_quick_digest_of_long_text_with_a_few_accents_is_the_plain_one(row):
    row = {name: f"{text}{'plain ' * 500}{text}" for name, text in row.items()}

    assert digests.row_digest(row) == digests.digest(row)


AWKWARD = st.text('\\"uéè😀😁\x7f\n', max_size=5)


@given(st.lists(st.tuples(st.sampled_from(["a", "é", "long " * 200, "長" * 400]), AWKWARD, AWKWARD), max_size=8))
@example([("long " * 200, "é", ""), ("long " * 200, "è", ""), ("long " * 200, "a", ""), ("long " * 200, "a", "")])
def test_a_series_gives_the_plain_digests_whatever_start_they_share(parts):
    rows, series = [{"q": header + question, "z": rest} for header, question, rest in parts], digests.Series()

    assert list(map(series.digest, rows)) == list(map(digests.digest, rows))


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


@pytest.mark.parametrize(("grader", "sent"), [("numeric", 0), ({"kind": "python", "function": "g.py:grade"}, 2)])
def test_a_long_task_is_sent_only_to_a_grader_that_reads_it(project, monkeypatch, grader, sent):
    project.rows = [row | {"question": f"{'Think. ' * 200}{row['question']}"} for row in project.rows]
    project.write("g.py", "def grade(t):\n    return t.prompt == t.task['question'] and t.extracted == t.target\n")
    project.benchmark["graders"], items, grade = [grader], [], LocalExecutor.grade
    monkeypatch.setattr(
        LocalExecutor, "grade", lambda self, check, batch: items.extend(batch) or grade(self, check, batch)
    )

    assert run_here(project).cells[0].passed == 18

    assert {(item.row + item.rendered).count(b"Think.") for item in items} == {200 * sent}


HALF = st.sampled_from([bytes([n]) * 8 for n in range(3)])


@given(st.lists(st.tuples(HALF, HALF).map(b"".join)), st.lists(st.tuples(HALF, HALF).map(b"".join)))
def test_find_gives_the_first_place_also_where_halves_collide(wanted, among):
    expected = [among.index(key) if key in among else -1 for key in wanted]

    assert keys.find(keys.column(wanted), keys.column(among)).tolist() == expected


@given(
    st.lists(
        st.sampled_from(
            ["so it is ", "x" * 70, "-", "1", ",000", " 1/2", " x 10^", "\\frac{3}{4}", ".", " ", "m^2", "$"]
        ),
        max_size=60,
    )
)
def test_the_last_number_of_a_texts_tail_is_that_of_the_whole(parts):
    assert numbers.last_number("".join(parts)) == (numbers._last_in("".join(parts)) or None)


@pytest.mark.parametrize("seed", [1, 2**70])
def test_packed_calls_arrive_as_they_were(seed):
    calls = [Call(bytes(16), Request((Message("user", "é"),), {"seed": seed, "stop": ["\n"]}, True, ["a"]), 1.5)]

    assert pickle.loads(pickle.dumps(Packed(Call, calls))) == calls


def test_trials_that_share_a_prefix_reach_one_replica_together(project):
    project.rows = [row | {"subject": f"subject {n % 12}"} for n, row in enumerate(sums(96))]
    project.launched("m", delay=0.02, replicas=2, concurrency=8).benchmark.update(repeats=4, system="{{ subject }}")

    run_here(project)

    subject = {row["question"]: row["subject"] for row in project.rows}
    by_replica = defaultdict(list)
    for request in project.events("request"):
        by_replica[request["pid"]].append(subject[request["prompt"]])
    first, second = by_replica.values()
    assert len(set(first) & set(second)) <= 1  # The last stretch is shared out.
    for subjects in (first, second):
        for name, count in Counter(subjects).items():
            places = np.flatnonzero(np.array(subjects) == name)
            assert np.median(abs(places - np.median(places))) <= count / 2 + 8


def test_work_crosses_to_the_actors_in_batches(project, monkeypatch):
    project.rows, batches, grade = sums(2000), [], LocalExecutor.grade
    monkeypatch.setattr(
        LocalExecutor, "grade", lambda self, check, items: batches.append(len(items)) or grade(self, check, items)
    )
    run_here(project)
    batches.clear()
    project.benchmark["graders"] = ["exact"]

    run_here(project)

    assert sum(batches) == 2000
    assert len(batches) <= 20


def test_a_plan_on_s3_takes_one_request_a_segment_and_no_answer(project, endpoint, s3_bucket, monkeypatch):
    project.sweep["store"] = f"s3://{s3_bucket}/runs"
    endpoint.answer = lambda _: said(random.randbytes(5000).hex())
    store = S3Store(run_here(project).run)
    stored, fetched = segments.listed(store), []

    def counted(plain):
        def read(self, name, *rest):
            data = plain(self, name, *rest)
            fetched.extend([len(data)] if name in stored else [])
            return data

        return read

    monkeypatch.setattr(S3Store, "get", counted(S3Store.get))
    monkeypatch.setattr(S3Store, "get_range", counted(S3Store.get_range))

    assert owed.plan(project.save()).to_grade == 0

    assert len(fetched) == len(stored)
    assert sum(fetched) < 4000 * len(stored) < sum(stored.values())


def test_long_answers_are_committed_in_segments_of_bounded_size(project, endpoint, monkeypatch):
    monkeypatch.setattr(segments, "_LARGE_OF_LONG", 100_000)
    endpoint.answer = lambda _: said("word " * 10_000 + "1")
    project.models["m"]["concurrency"] = 2

    assert run_here(project).cells[0].passed == 1

    assert sum(map(segments.is_full, map(str, project.run_folder.glob("segments/*")))) >= 3


def test_a_finished_run_imports_nothing_heavy(project):
    run_here(project)
    program = "import json, sys, owed; owed.run('eval.toml'); print(json.dumps(list(sys.modules)))"

    loaded = json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=project.folder))

    assert not {"ray", "pandas", "aiohttp", "boto3", "scipy", "datasets", "pyarrow.compute", "jinja2"} & set(loaded)
