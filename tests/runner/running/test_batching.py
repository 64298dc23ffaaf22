"""Work reaches replicas and graders in batches, with no more in them than is needed."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from owed_cluster.actors.replica import ReplicaActor
from owed_runner.running.cell_run import prefix_batches
from owed_runner.tasks.lines import Lines
from support.local import LocalExecutor, run_here
from support.project import sums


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


def test_trials_that_share_a_prefix_reach_one_replica_together(project):
    project.rows = [row | {"subject": f"subject {n % 12}"} for n, row in enumerate(sums(96))]
    project.launched("m", delay=0.02, replicas=2, concurrency=8).benchmark.update(repeats=4, system="{{ subject }}")

    run_here(project)

    subject = {row["question"]: row["subject"] for row in project.rows}
    by_replica = defaultdict(list)
    for request in project.events("request"):
        by_replica[request["pid"]].append(subject[request["prompt"]])
    first, second = by_replica.values()
    assert len(set(first) & set(second)) <= 1  # The last batch is shared out.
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


def test_calls_for_long_tasks_are_made_a_few_at_a_time():
    rendered = Lines()
    for n in range(3):
        rendered.append([[{"role": "user", "content": "x" * (10, 1 << 20, 9 << 20)[n]}]])

    batches = list(prefix_batches(np.arange(60), 20, rendered))

    assert [trial for batch in batches for trial in batch] == list(range(60))
    assert list(map(len, batches)) == [20, 8, 8, 5] + [1] * 19


def test_long_tasks_cross_to_replicas_and_graders_a_few_at_a_time(project, monkeypatch):
    project.rows = sums(600) + [row | {"question": "Think. " * 150_000 + row["question"]} for row in sums(24, 600)]
    project.write("g.py", "def grade(t):\n    return True\n")
    exchanged, graded, exchange, grade = [], [], ReplicaActor.exchange, LocalExecutor.grade
    monkeypatch.setattr(ReplicaActor, "exchange", lambda self, calls: exchanged.append(calls) or exchange(self, calls))
    monkeypatch.setattr(
        LocalExecutor, "grade", lambda self, check, items: graded.append(items) or grade(self, check, items)
    )
    run_here(project)
    project.benchmark["graders"] = [{"kind": "python", "function": "g.py:grade"}]

    assert run_here(project).cells[0].passed == 624

    assert max(sum(len(call.request.messages) for call in calls) for calls in exchanged) < 6 << 20
    assert max(sum(item.size for item in items) for items in graded) < 6 << 20
