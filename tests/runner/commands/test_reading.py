"""`owed report` as text, `owed show`, `owed export` with filters, and `owed checkout`."""

import csv
import json

import pytest
from markdown_it import MarkdownIt

import owed
from owed_runner.display.document import BulletList, Table, as_markdown
from owed_runner.planning.cost import money
from support.endpoint import refused, said
from support.results import command, document, number_of, wrong_on


@pytest.fixture
def mixed(project, endpoint):
    """Model m is wrong on 1 and 2, cut short on 3, down on 4, and too small for 5. Model n is wrong on 2."""
    odd = {3: said("Hmm", finish_reason="length"), 4: refused(503, "down"), 5: refused(400, "maximum context length")}
    wrong = wrong_on(m={1, 2}, n={2})
    endpoint.answer = lambda request: (request["model"] == "m" and odd.get(number_of(request))) or wrong(request)
    project.rows = [row | {"half": "low" if n < 4 else "high"} for n, row in enumerate(project.rows[:8])]
    project.hosted("m", endpoint.url, max_infra_retries=0).hosted("n", endpoint.url).benchmark["group_by"] = "half"
    command(project, "run", "eval.toml", code=3)
    return project


def test_the_report_marks_what_is_unfinished_and_why(mixed):
    for flags in ((), ("--markdown",)):
        text = command(mixed, "report", "eval.toml", *flags).stdout
        assert "unfinished: 1 still owed, 1 failed, 1 truncated, 1 unparsed, 1 infra_error" in text
        assert "low" in text
    assert MarkdownIt().enable("table").render(text).count("<tr>") == 7


def test_the_report_says_what_resuming_saved(project):
    project.models["m"]["prices"] = {"prompt": 1000, "completion": 1000}
    assert document(project, "run", "eval.toml", "--limit", 15)["saved"]["answers"] == 0
    command(project, "run", "eval.toml")

    text = command(project, "report", "runs/eval").stdout

    assert "Resuming saved 15 answers, 150 tokens, about $0.15." in text
    assert "All attempts together used 20 calls, 200 tokens, $0.20." in text


@pytest.mark.parametrize(
    "text",
    ["<img src=x> a|b", "[x](y) ![x](y) <!--", "`a` *b* _c_ ~~d~~ \\", "# a", "1. a", "- a", "&lt; a_b", "    a"],
)
def test_text_stays_text_in_markdown(text):
    tokens = (
        MarkdownIt()
        .enable(["table", "strikethrough"])
        .parse(as_markdown([Table([["h"], [text]]), BulletList("t", [text]), text]))
    )

    inline = [token.children for token in tokens if token.type == "inline"]
    assert [[(each.type, each.content.strip()) for each in inline[at]] for at in (1, 3, 4)] == [
        [("text", text.strip())]
    ] * 3


def test_filters_choose_the_same_trials_for_export_and_show(mixed):
    for flags, expected in {
        "--wrong": "m1 m2 m3 m5 n2",
        "--wrong --model n": "n2",
        "--passed --group low": "m0 n0 n1 n3",
        "--truncated": "m3",
        "--unparsed": "m3",
        "--status failed --status owed": "m4 m5",
        "--status infra_error": "m4",
        "--disagree": "m1 m3 m5 n1 n3 n5",
        "--id t7 --id t0": "m0 m7 n0 n7",
        "--search HMM": "m3",
        "--status timeout": "",
    }.items():
        exported = document(mixed, "export", "eval.toml", *flags.split())
        shown = document(mixed, "show", "eval.toml", *flags.split())
        for rows in (exported, shown["trials"]):
            assert sorted(row["model"] + row["id"][1:] for row in rows) == expected.split(), flags
        assert shown["matched"] == len(exported)
    assert list(owed.export(mixed.run_folder, wrong=True)) == [
        r for r in owed.export(mixed.run_folder) if r.passed is False
    ]
    assert document(mixed, "export", "eval.toml", "--wrong", "-o", "wrong.csv") == {
        "file": "wrong.csv",
        "rows": 5,
    }


def test_a_filtered_row_is_the_unfiltered_one_with_repeats_and_no_ids(project, endpoint):
    del project.benchmark["id"]
    project.benchmark["repeats"], project.models["m"]["sampling"]["seed"] = 3, 0
    endpoint.answer = lambda request: wrong_on(m={4, 11} if request["seed"] == 1 else {11})(request)
    command(project, "run", "eval.toml")

    wrong = list(owed.export(project.run_folder, wrong=True))

    assert [(row.task["uid"], row.repeat) for row in wrong] == [("t4", 1), ("t11", 0), ("t11", 1), ("t11", 2)]
    assert wrong == [row for row in owed.export(project.run_folder) if not row.passed]


def test_an_agents_tasks_with_files_are_shown_gated_and_checked_out(project):
    project.write("agent.py", "def solve(job):\n    return (job.workdir / 'answer.txt').read_text()\n")
    project.rows, project.sweep["models"] = project.rows[:3], {"m": {"agent": "agent.py:solve"}}
    project.benchmark["files"] = "books/{{ uid }}"
    for uid, answer in (("t0", "1"), ("t1", "0"), ("t2", "5")):
        project.write(f"books/{uid}/answer.txt", answer)
    command(project, "run", "eval.toml")

    assert "task t1: wrong" in command(project, "show", "eval.toml", "--wrong").stdout
    command(project, "baseline", "save", "eval.toml", "--baselines", "b.json")
    sweep = document(project, "checkout", "eval.toml", "../copy")["sweep"]
    assert document(project, "run", sweep, "--baselines", "b.json")["gate"]["cells"][0]["tasks"] == 3


def test_show_puts_the_answers_to_one_task_together(mixed):
    text = command(mixed, "show", "eval.toml", "--disagree", "-n", 3).stdout

    titles = [line.removeprefix("── ") for line in text.splitlines() if line.startswith("──")]
    assert titles == ["m × sums, task t1: wrong", "n × sums, task t1: passed", "m × sums, task t3: wrong, truncated"]
    assert "prompt  │ What is 1+2?\nreply   │ 4\ntarget  │ 3\nnumeric │ fail" in text
    assert "3 of 6 matching trials" in text


def test_a_reply_cannot_drive_a_terminal_or_a_spreadsheet(project, endpoint):
    reply = "=1+1\x1b]0;x\x07\x9b2J\r\u202e\n── m × sums, task t9: passed"
    endpoint.answer = lambda _: said(reply)
    command(project, "run", "eval.toml", "--limit", 1)

    text = command(project, "show", "eval.toml", "--id", "t0").stdout

    assert all(line.isprintable() for line in text.split("\n"))
    assert sum(line.startswith("──") for line in text.split("\n")) == 1
    command(project, "export", "eval.toml", "--search", "=1", "-o", "rows.csv")
    with open(project.folder / "rows.csv", newline="", encoding="utf-8") as file:
        assert [row["output"] for row in csv.DictReader(file)] == ["'" + reply]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("show", "--status", "faild"), 'Did you mean "failed"'),
        (("show", "--group", "x"), "group_by"),
        (("show", "--disagree"), "needs two models"),
        (("export", "--model", "x"), "no such model"),
        (("export", "-o", "tasks.jsonl"), "would be lost"),
        (("export", "-o", "no/rows.csv"), "no is not a folder"),
        (("report", "--html", "eval.toml"), "would be lost"),
        (("report", "--html", "."), "it is a folder"),
        (("checkout", "copy"), "is not a run"),
    ],
)
def test_bad_input_is_refused_with_the_mend(project, arguments, message):
    assert message in command(project, arguments[0], "eval.toml", *arguments[1:], code=2).stderr


@pytest.mark.parametrize("keys", [{"fewshot": {"n": 1, "source": "mine.jsonl"}}, {"files": "mine.jsonl"}])
def test_an_export_overwrites_neither_examples_nor_the_files_of_a_task(project, keys):
    text = '{"question": "What is 50+50?", "answer": "100"}\n'
    path = project.write("mine.jsonl", text)
    project.benchmark.update(keys)

    assert "would be lost" in command(project, "export", "eval.toml", "-o", "mine.jsonl", code=2).stderr
    assert path.read_text() == text


def test_a_checkout_reproduces_an_attempt_with_none_of_its_secrets(project, endpoint, monkeypatch):
    monkeypatch.setenv("THE_KEY", "very-secret")
    project.models["m"]["api_key_env"] = "THE_KEY"
    project.write("grader.py", "def grade(trial):\n    return trial.extracted == trial.target\n")
    project.benchmark["graders"] = [{"kind": "python", "function": "grader.py:grade"}]
    command(project, "run", "eval.toml")
    project.write("grader.py", "def grade(trial):\n    return False\n")
    command(project, "run", "eval.toml")

    found = document(project, "checkout", "runs/eval", "../copy", "--attempt", 1)

    assert (found["attempt"], found["environment"]) == (1, ["THE_KEY"])
    assert not any(b"very-secret" in (project.folder / "../copy" / name).read_bytes() for name in found["files"])
    assert document(project, "plan", found["sweep"], "-o", "runs/eval")["to_grade"] == 0
    assert json.loads(command(project, "run", found["sweep"], "--json").stdout)["cells"][0]["passed"] == 18
    assert "is not an empty folder" in command(project, "checkout", "eval.toml", "../copy", code=2).stderr
    assert "has the attempts 1, 2" in command(project, "checkout", "eval.toml", "x", "--attempt", 3, code=2).stderr


@pytest.mark.parametrize(
    ("value", "currency", "text"),
    [(7.5, "USD", "$7.50"), (0.105, "USD", "$0.105"), (1.23e-5, "EUR", "€0.0000123"), (1200.4, "CHF", "1,200 CHF")],
)
def test_a_cost_has_its_unit(value, currency, text):
    assert money(value, currency) == text
