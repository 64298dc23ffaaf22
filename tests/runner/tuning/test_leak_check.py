"""Quotes and near copies of held-out examples are found, and a sound set-up is left alone."""

import csv
import io
import json

import pytest

import owed
from owed_runner.checkpoint.run import TUNING
from owed_runner.lifecycle.opening import Target, open_sweep
from owed_runner.tuning.study import load_study
from support.endpoint import refused
from support.local import tune_here
from support.proposer import better_guidance_each_round

RULE = "Give the total as one whole number."


@pytest.fixture
def templated(guidance):
    guidance.benchmark["prompt"] = "{{ rule }} ({{ topic }})\nSolve: {{ question }} Be brief."
    for n, row in enumerate(guidance.rows):
        row |= {"rule": RULE, "topic": f"arithmetic-{n}", "question": f'Zoë asks:\n"{row["question"]}"'}
    return guidance


def split_of(project):
    with open_sweep(Target(str(project.save())), TUNING) as (sweep, run):
        parts = load_study(sweep, run).splits.tasks
    return {name: [project.rows[task] for task in tasks] for name, tasks in parts.items()}


def as_csv(text):
    csv.writer(written := io.StringIO()).writerow([text])
    return written.getvalue()


def with_an_agent(project, text):
    project.write("p.py", "def solve(job):\n    return ''\n")
    project.write("notes.txt", text)
    project.models["proposer"] = {"agent": "p.py:solve", "depends_on": ["notes.txt"]}
    return project


@pytest.mark.parametrize("written", [str, json.dumps, as_csv, lambda text: text.upper().replace(" ", "\n  ")])
def test_a_question_quoted_without_its_template_goes_to_dev_or_is_refused(templated, written):
    row = split_of(templated)["test"][0]
    templated.write("job.md", f"Add, as in {written(row['question'])}.")
    assert split_of(templated)["dev"][0] == row

    templated.write("job.md", "Add.")
    with pytest.raises(owed.InputError, match=r"would hand the proposer notes\.txt"):
        split_of(with_an_agent(templated, written(row["question"])))


def test_a_question_read_from_a_file_is_told_without_its_template(guidance):
    for row in guidance.rows:
        guidance.write(f"q/{row['uid']}.txt", f"{row['answer']} is near. {row['question']}")
    guidance.benchmark["prompt"] = "Solve: {{ read('q/' ~ uid ~ '.txt') }} Be brief."
    row = split_of(guidance)["test"][0]
    guidance.write("job.md", f"Add, as in {row['answer']} is near. {row['question']}")
    assert split_of(guidance)["dev"][0] == row


def test_shared_columns_terms_and_dev_examples_give_nothing_away(templated):
    for row in templated.rows[::2]:
        row["rule"] = "Give the total in digits, and no more."
    before = split_of(templated)
    text = " ".join(f"{row['rule']} {row['topic']} {row['answer']}" for row in templated.rows)
    templated.write("job.md", text)
    assert split_of(with_an_agent(templated, text + before["dev"][0]["question"])) == before


def test_the_start_of_a_longer_number_is_no_quote(guidance):
    guidance.rows = [row | {"question": row["question"][:-1]} for row in guidance.rows]
    before = split_of(guidance)
    guidance.write("job.md", before["test"][0]["question"] + "7")
    assert split_of(guidance) == before


@pytest.mark.parametrize("name", ["tasks.jsonl", "copy.txt"])
def test_the_tasks_are_no_description_however_short_they_are(guidance, name):
    guidance.rows = [row | {"question": row["question"][8:]} for row in guidance.rows]
    guidance.write("copy.txt", (guidance.save().parent / "tasks.jsonl").read_text())
    with pytest.raises(owed.InputError, match="holds the benchmark's tasks"):
        owed.tune(guidance.save(), set=f"tune.description={name}", dry_run=True)


@pytest.mark.parametrize("prompt", ["{{ question }}", "Solve '{{ question }}' now."])
def test_inputs_that_differ_by_surrounding_white_space_collapse(guidance, prompt):
    guidance.benchmark["prompt"] = prompt
    guidance.rows += [r | {"uid": f"{r['uid']}b", "question": f" {r['question']}\n"} for r in guidance.rows[:10]]
    assert owed.tune(guidance.save(), dry_run=True).duplicates == 10
    before = split_of(guidance)
    guidance.rows.reverse()
    assert split_of(guidance) == before


def test_white_space_that_may_matter_keeps_two_examples_apart(guidance):
    pairs = [("# #.", "1"), ("## .", "1"), ("count", "5"), ("count ", "6")]
    guidance.rows += [{"uid": text, "question": text, "answer": answer} for text, answer in pairs]
    assert owed.tune(guidance.save(), dry_run=True).duplicates == 0


def test_a_tuning_of_format_1_keeps_its_split_and_says_what_leaks(guidance, endpoint, in_format_1):
    guidance.benchmark["prompt"] = "Solve: {{ question }}"
    guidance.rows += [r | {"uid": f"{r['uid']}b", "question": f"{r['question']} "} for r in guidance.rows[:10]]
    guidance.write("job.md", " ".join(row["question"] for row in guidance.rows[10:20]))
    endpoint.answer = lambda each: refused(503, "down") if each["model"] == "m" else better_guidance_each_round(each)
    with in_format_1():
        tune_here(guidance)
    terms, endpoint.answer = (guidance.tuned / "tune.json").read_text(), better_guidance_each_round

    tuning = tune_here(guidance)

    assert (tuning.complete, tuning.split) == (True, {"dev": 30, "validation": 10, "test": 10})
    assert (guidance.tuned / "tune.json").read_text() == terms
    assert sum(each["model"] == "proposer" for each in endpoint.requests) == 6
    quotes, twins = (each for each in tuning.warnings if "may be too high" in each)
    assert "tune.description quotes" in quotes
    assert "only by white space" in twins
