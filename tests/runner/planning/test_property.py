"""Over random edits, runs and crashes: the plan equals what is done, and the end equals a fresh run."""

import dataclasses
import json
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import owed
from owed_loaders.store.folder import FolderStore
from owed_runner.checkpoint import writer
from support.endpoint import Endpoint
from support.local import run_here
from support.project import Project, sums

GRADERS = ["trial.extracted == trial.target", "len(trial.target) == 1", "'5' in trial.output"]


def edit(project, kind, n):
    rows, benchmark = project.rows, project.benchmark
    row = rows[n % len(rows)]
    if kind == "question":
        row["question"] = f"What is {n}+1?"
    elif kind == "target":
        row["answer"] = str(n + 1)
    elif kind == "copy":
        rows.insert(n % len(rows), row | {"uid": f"{row['uid']}-{len(rows)}-{n}" if "id" in benchmark else row["uid"]})
        project.rows = list({each["uid"]: each for each in rows}.values()) if "id" in benchmark else rows
    elif kind == "remove" and len(rows) > 1:
        rows.remove(row)
    elif kind == "reorder":
        rows.reverse()
    elif kind == "repeats":
        benchmark["repeats"] = n % 3 + 1
    elif kind == "temperature":
        project.models["m"]["sampling"]["temperature"] = n % 2
    elif kind == "prompt":
        benchmark["prompt"] = "Q: " * (n % 2) + "{{ question }}"
    elif kind == "extractor":
        benchmark["extract"] = {"regex": r"(\d)\."} if n % 2 else "last_number"
    elif kind == "grader":
        project.write("grader.py", f"def grade(trial):\n    return {GRADERS[n % 3]}\n")
        benchmark["graders"] = [{"kind": "numeric"}, {"kind": "python", "function": "grader.py:grade"}][n % 2 :]
    elif kind == "model":
        project.hosted(f"m{n % 2}", project.models["m"]["base_url"])
    elif kind == "benchmark":
        project.sweep["benchmarks"]["twin"] = benchmark | {"repeats": n % 2 + 1, "graders": [{"kind": "exact"}]}


KINDS = "question target copy remove reorder repeats temperature prompt extractor grader model benchmark".split()  # noqa: SIM905
EDIT = st.tuples(st.sampled_from(KINDS), st.integers(0, 11))
STEP = st.tuples(st.lists(EDIT, max_size=3), st.none() | st.integers(1, 5), st.none() | st.integers(0, 9))
"""Some edits; then a run with this limit, which crashes after this many writes."""


class Crash(Exception):
    pass


def crash_here(project, writes, limit):
    """The process dies at a write: that one and all later ones never reach the store."""
    put, left = FolderStore.put, iter(range(writes))

    def dying(store, name, data):
        if name != "lease.json" and next(left, None) is None:
            raise Crash
        put(store, name, data)

    with mock.patch.object(FolderStore, "put", dying):
        try:
            run_here(project, limit=limit, reinfer=True)
        except Crash:
            return


def kill_the_command(project, writes, limit):
    """SIGKILL, once the run's folder has gained this many files or the command has ended."""

    def count():
        return sum(1 for _ in project.run_folder.rglob("[!.]*.*"))

    before, process = count(), project.start("run", "eval.toml", "--reinfer", *(["--limit", limit] if limit else []))
    while process.poll() is None and count() < before + writes:
        pass
    process.kill()
    process.communicate()


def run_the_command(project, limit=None, reinfer=False):
    project.json("run", *(["--reinfer"] if reinfer else []), *(["--limit", limit] if limit else []))
    return owed.report(project.run_folder)


def check_history(steps, with_id, run, crash, cluster=None):
    with tempfile.TemporaryDirectory() as folder, Endpoint() as endpoint:
        project = Project(Path(folder) / "sweep", tasks=0).hosted("m", endpoint.url, concurrency=2)
        project.rows, project.cluster = sums(6, start=6), cluster
        if not with_id:
            del project.benchmark["id"]
        for edits, limit, writes in [*steps, ([], None, None)]:
            for kind, number in edits:
                edit(project, kind, number)
            plan = owed.plan(project.save(), limit=limit, reinfer=True)
            for cell in plan.cells:
                assert sum(dataclasses.astuple(cell.outcomes)) - cell.outcomes.dropped == cell.trials
            if writes is not None:
                crash(project, writes, limit)
                assert owed.plan(project.save(), limit=limit, reinfer=True).to_infer <= plan.to_infer
                continue
            endpoint.take()
            done = run(project, limit=limit, reinfer=True).attempt
            assert (len(endpoint.requests), done.inferred, done.graded) == (plan.to_infer, plan.to_infer, plan.to_grade)
            assert owed.plan(project.save(), limit=limit).to_grade == 0

        resumed = owed.report(project.save()).cells, list(owed.export(project.save()))
        assert json.loads((project.run_folder / "summary.json").read_text())["complete"]
        assert owed.report(project.run_folder).cells == resumed[0]
        project.sweep["name"] = "fresh"
        assert (run_here(project).cells, list(owed.export(project.save()))) == resumed


COMMON = {"deadline": None, "derandomize": True, "database": None, "suppress_health_check": list(HealthCheck)}


@settings(max_examples=40, **COMMON)
@given(st.lists(STEP, min_size=2, max_size=5), st.booleans())
def test_any_history_ends_as_a_fresh_run_does(steps, with_id):
    with mock.patch.object(writer, "INTERVAL", 0.01):
        check_history(steps, with_id, run_here, crash_here)


@pytest.mark.slow
@settings(max_examples=6, **COMMON)
@given(steps=st.lists(STEP, min_size=3, max_size=4), with_id=st.booleans())
def test_so_does_one_of_real_commands_and_real_kills(ray_cluster, steps, with_id):
    check_history(steps, with_id, run_the_command, kill_the_command, ray_cluster)
