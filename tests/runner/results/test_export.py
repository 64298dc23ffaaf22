"""The columns of `owed export`, for trials and for cells, in each format."""

import csv
import json
import math
import statistics
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import owed
from support.endpoint import add_up, refused, said
from support.local import run_here
from support.results import command, document, number_of
from support.scores import rated, replying

RELEASED_COLUMNS = (
    "model benchmark id repeat task output extracted target status passed grades tries prompt reasoning truncated "
    "errors targets transcript files seconds teardown_error"
)
ADDED_COLUMNS = "score prompt_tokens completion_tokens finish_reason attempt served_model time step group"
TOO_LONG = refused(400, "maximum context length")


def in_each_format(project, *flags):
    """The rows as JSON Lines, as CSV and as Parquet."""
    for suffix in ("jsonl", "csv", "parquet"):
        command(project, "export", "eval.toml", *flags, "-o", f"out.{suffix}")
    lines = [json.loads(line) for line in (project.folder / "out.jsonl").read_text().splitlines()]
    assert lines == document(project, "export", "eval.toml", *flags)
    assert command(project, "export", "eval.toml", *flags).stdout == (project.folder / "out.jsonl").read_text()
    with open(project.folder / "out.csv", newline="", encoding="utf-8") as file:
        return lines, list(csv.DictReader(file)), pq.read_table(project.folder / "out.parquet")


def test_a_trials_row_says_what_its_answer_took_and_when_it_was_bought(project, endpoint):
    def answer(request):
        status, body = said("7", finish_reason="length") if number_of(request) == 1 else add_up(request)
        return status, body | {"model": "m-2026"}

    endpoint.answer = answer
    project.rows = [row | {"half": "low" if n < 2 else "high"} for n, row in enumerate(project.rows[:4])]
    project.benchmark["group_by"] = "half"
    before = datetime.now(UTC)
    run_here(project, limit=2)
    between = datetime.now(UTC)
    run_here(project, limit=3)

    lines, texts, table = in_each_format(project)

    columns = f"{RELEASED_COLUMNS} {ADDED_COLUMNS} score_numeric".split()
    assert list(lines[0]) == list(texts[0]) == table.column_names == columns
    assert [[row[column] for column in columns[21:] if column != "time"] for row in lines] == [
        [1, 7, 3, "stop", 1, "m-2026", None, "low", 1],
        [0, 7, 3, "length", 1, "m-2026", None, "low", 0],
        [1, 7, 3, "stop", 2, "m-2026", None, "high", 1],
        [None, None, None, None, None, None, None, "high", None],
    ]
    first, second, third, never = table["time"].to_pylist()
    assert before - timedelta(milliseconds=1) <= min(first, second) <= max(first, second) <= between <= third
    assert (never, datetime.fromisoformat(lines[2]["time"]), texts[2]["time"]) == (None, third, lines[2]["time"])
    assert [str(kind) for kind in table.schema.types[21:]] == [
        *("double", "int64", "int64", "large_string", "int64", "large_string"),
        *("timestamp[ms, tz=UTC]", "int64", "large_string", "double"),
    ]
    assert (table.schema.field("repeat").type, table.schema.field("passed").type) == (pa.int32(), pa.bool_())
    row = next(owed.export(project.run_folder))
    assert (row.score, row.attempt, row.time, row.graders) == (1, 1, lines[0]["time"], {"numeric": 1})


def test_an_answer_from_another_run_has_attempt_0(project):
    run_here(project, limit=2)
    project.sweep |= {"name": "next", "reuse_from": ["eval"]}
    run_here(project, limit=3)

    assert [row.attempt for row in owed.export(project.save(), limit=4)] == [0, 0, 1, None]


@pytest.mark.parametrize(
    ("score", "scale", "expected"),
    [
        (None, {"range": [1, 10]}, [0, 1, 0, 0, None]),
        ("rate", {"range": [1, 10]}, [4, 9, 1, 1, None]),
        ("rate", {"range": [1, 10], "higher_is_better": False}, [4, 9, 10, 10, None]),
        ("rate", {"range": [0, math.inf], "higher_is_better": False}, [4, 9, None, None, None]),
    ],
)
def test_the_mean_of_the_trials_scores_is_the_reported_score(project, endpoint, score, scale, expected):
    endpoint.answer = replying(m=[4, 9, TOO_LONG, "no number"].__getitem__)
    project.rows = project.rows[:5]
    project.benchmark.update({"graders": [rated(project, threshold=5, **scale)]} | ({"score": score} if score else {}))
    (cell,) = run_here(project, limit=4).cells

    rows = document(project, "export", "eval.toml")

    assert [row["score"] for row in rows] == expected
    for column, reported in (("score", cell.score), ("score_rate", cell.graders["rate"])):
        assert statistics.mean(row[column] for row in rows if row[column] is not None) == pytest.approx(reported)


def test_a_trial_has_no_score_where_the_benchmarks_is_a_metric(project):
    project.write("metric.py", "def half(trials):\n    return 0.5\n")
    project.benchmark.update({"metrics": [{"function": "metric.py:half", "resamples": 50}], "score": "half"})
    run_here(project, limit=2)

    assert [(row.score, row.graders) for row in owed.export(project.save(), limit=2)] == [(None, {"numeric": 1})] * 2
    (row,) = document(project, "export", "eval.toml", "--summary")
    assert (row["score"], row["headline"], row["metric_half"], row["score_numeric"]) == (0.5, "half", 0.5, 1)


def test_every_row_has_a_column_for_every_grader_whatever_its_name(project):
    project.rows = project.rows[:1]
    names = ["model", "=1+1", "name"]
    project.sweep["benchmarks"]["odd"] = project.benchmark | {"graders": [{"kind": "exact", "name": n} for n in names]}
    run_here(project)
    expected = [
        {"score_numeric": 1, "score_model": None, "score_=1+1": None, "score_name": None},
        {"score_numeric": None, "score_model": 1, "score_=1+1": 1, "score_name": 1},
    ]

    for flags in ((), ("--summary",)):
        lines, texts, table = in_each_format(project, *flags)
        for rows in (lines, table.to_pylist()):
            assert [{key: row[key] for key in row if key.startswith("score_")} for row in rows] == expected
        assert [(row["model"], row["score_=1+1"]) for row in texts] == [("m", ""), ("m", "1.0")]
    lines, _, table = in_each_format(project, "--wrong")
    assert (lines, table.column_names[-4:]) == ([], list(expected[0]))


def test_the_summary_has_a_flat_row_for_each_cell(project):
    project.launched("ckpt", model="saves/step*").benchmark["repeats"] = 2
    project.write("saves/step900/model.safetensors", "weights")
    project.rows = project.rows[:11]
    run_here(project, limit=10)
    cell = owed.report(project.save()).cells[1]

    lines, texts, table = in_each_format(project, "--summary")

    assert lines == table.to_pylist()
    assert [(row["model"], row["step"]) for row in texts] == [("m", ""), ("ckpt/step900", "900")]
    assert lines[1] == {
        "model": "ckpt/step900",
        "benchmark": "sums",
        "family": "ckpt/step*",
        "step": 900,
        "score": 0.9,
        "ci95_low": cell.ci95[0],
        "ci95_high": cell.ci95[1],
        "standard_error": cell.standard_error,
        "headline": None,
        "higher_is_better": True,
        "complete": False,
        "tasks": 11,
        "trials": 22,
        "scored": 20,
        "owed": 2,
        "passed": 18,
        "stopped_early": None,
        "read_by_fallback": 0,
        "grader_timeouts": 0,
        **dict.fromkeys(["failed", "timeout", "truncated", "unparsed", "infra_error", "grader_error", "discarded"], 0),
        "biased": False,
        "retired": False,
        "prompt_tokens": 140,
        "completion_tokens": 60,
        "majority": 0.9,
        "macro": None,
        "source_commit": None,
        "score_numeric": 0.9,
        **dict.fromkeys(["pass_at_1", "pass_at_2", "pass_all_1", "pass_all_2"], pytest.approx(0.9)),
    }
    assert [str(table.schema.field(name).type) for name in ("step", "macro", "biased")] == ["int64", "double", "bool"]
    (row,) = owed.export(project.run_folder, summary=True, model="ckpt", limit=9)
    assert (row.step, row.score, row.complete) == (900, 1, True)
    assert {row.step for row in owed.export(project.run_folder, model="ckpt")} == {900}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--summary --wrong", "--wrong chooses trials"),
        ("--summary --id 0", "--id chooses trials"),
        ("--summary -o tasks.jsonl", "would be lost"),
        ("--to mlflow --search x", "--search chooses trials"),
        ("--to mlflow -o rows.csv", "Drop one"),
        ("--to mlfow", 'Did you mean "mlflow"'),
        ("--to mlflow", "has no attempt yet"),
    ],
)
def test_flags_that_make_no_sense_together_are_refused(project, flags, message):
    assert message in command(project, "export", "eval.toml", *flags.split(), code=2).stderr


def test_a_search_ignores_typography(project, endpoint):
    replies = [
        "Janet\u2019s \u201cducks\u201d",
        "3\u20134  eggs\n\ta\u00a0day",
        "cafe\u0301 \ufb01ve STRASSE",
        "Janet's",
    ]
    endpoint.answer = replying(m=replies.__getitem__)
    project.rows = project.rows[:4]
    run_here(project)

    for search, expected in {
        "janet's": ["t0", "t3"],
        "Janet\u2019s": ["t0", "t3"],
        '"ducks"': ["t0"],
        "3-4 eggs a day": ["t1"],
        "eggs   a": ["t1"],
        "CAF\u00c9 five stra\u00dfe": ["t2"],
        "eggsa": [],
    }.items():
        assert [row.id for row in owed.export(project.save(), search=search)] == expected, search
