"""No validation or test example, and no test result, reaches a proposer."""

import dataclasses
import json
import re

import pytest

import owed
from owed_runner.tuning.core import evaluator, examples
from support.endpoint import prompt_of, said
from support.local import tune_here
from support.proposer import better_guidance_each_round


def held_out(project):
    split = json.loads((project.tuned / "tune.json").read_text())["split"]
    return [row for row in project.rows if row["uid"] not in split["dev"]]


def test_a_held_out_example_and_its_result_hold_no_text():
    for kind in (examples.ValidationExample, examples.TestExample):
        assert [field.type for field in dataclasses.fields(kind)] == [int]
    assert str not in [field.type for field in dataclasses.fields(evaluator.ExampleResult)]


def test_no_request_to_the_proposer_holds_a_held_out_input_target_or_reason(guidance, endpoint):
    """The model and the grader repeat all that they see, and the few-shot examples are the tasks themselves."""

    def answer(request):
        return said(json.dumps(request["messages"])) if request["model"] == "m" else better_guidance_each_round(request)

    endpoint.answer = answer
    guidance.rows = [row | {"answer": f"target-{row['uid']}-"} for row in guidance.rows]
    guidance.write("g.py", "import owed\ndef grade(trial):\n    return owed.Grade(0, reason=f'saw {trial.task}')\n")
    guidance.benchmark.update(graders=[{"kind": "python", "function": "g.py:grade"}], extract="whole")
    guidance.benchmark["fewshot"] = {"n": 8, "source": "tasks.jsonl", "seed": 1}
    guidance.sweep["tune"] |= {"peek_every": 1}
    guidance.write("job.md", f"Add, as in: {guidance.rows[7]['question']} {guidance.rows[8]['question']}")

    tuning = tune_here(guidance)

    requests = endpoint.take()
    told = "\n".join(prompt_of(each) for each in requests if each["model"] == "proposer")
    assert tuning.complete
    assert "saw {" in told
    assert len(hidden := held_out(guidance)) == 16
    assert [text for row in hidden for text in row.values() if text in told] == []
    assert len(set(re.findall(r"What is \d+", told))) == 24
    assert {each["model"] for each in requests[-8:]} == {"m"}


@pytest.mark.parametrize("listed", ["*.jsonl", "copy.txt"])
def test_an_agent_proposer_is_not_handed_the_tasks(scripts, listed):
    scripts.write("p.py", "def solve(job):\n    return ''\n")
    scripts.write("copy.txt", "\n".join(row["question"] for row in scripts.rows))
    scripts.models["proposer"] = {"agent": "p.py:solve", "depends_on": [listed]}
    with pytest.raises(owed.InputError, match="would hand the proposer"):
        tune_here(scripts)
