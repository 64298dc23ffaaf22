"""A judge that rates, and one that follows the sweep's own prompt."""

import re

import pytest

import owed
from owed_loaders.errors import InputError
from owed_runner.grading.graders.base import Case
from owed_runner.lifecycle.opening import Target, opened
from owed_runner.models.reply import Reply
from owed_runner.plugins.api import Trial
from support.endpoint import add_up, prompt_of, said
from support.local import run_here, validate_here
from support.tool_calls import WEATHER, call, calling


@pytest.fixture
def judge(project, endpoint):
    project.hosted("judge", endpoint.url)
    project.rows = project.rows[:4]
    project.benchmark["graders"] = [{"kind": "judge", "model": "judge", "scale": [1, 10]}]
    return project.benchmark["graders"][0]


def judging(endpoint, review):
    endpoint.answer = lambda request: review(request) if request["model"] == "judge" else add_up(request)


def conversations(endpoint):
    requests = [request for request in endpoint.take() if request["model"] == "judge"]
    return [[(message["role"], message["content"]) for message in request["messages"]] for request in requests]


def twice_the_first_number_and_two(request):
    return said(f"Rating: [[{2 * int(re.search(r'is (.)[+]', prompt_of(request))[1]) + 2}]]")


def test_the_mean_rating_is_the_score_unless_another_is_named(project, endpoint, judge):
    judging(endpoint, twice_the_first_number_and_two)
    project.benchmark["graders"].insert(0, {"kind": "numeric"})

    summary = run_here(project)

    (cell,) = summary.cells
    assert (cell.score, cell.score_name, cell.scale.range, cell.passed, summary.warnings) == (
        5,
        "judge",
        (1, 10),
        2,
        [],
    )
    assert 1 <= cell.ci95[0] < 5 < cell.ci95[1] <= 10
    assert [trial.score for trial in owed.export(project.save())] == [2, 4, 6, 8]
    assert "a number from 1 (worst) to 10 (best)" in conversations(endpoint)[0][0][1]

    project.benchmark["score"], judge["threshold"] = "numeric", 8
    (cell,) = run_here(project).cells
    assert (cell.score, cell.passed, cell.graders["judge"], endpoint.take()) == (1, 1, 5, [])


@pytest.mark.parametrize(
    ("votes", "score"), [(["[[4]]", "9/10"], 6.5), (["[[4]]", "[[12]]", "7 or 8"], 4), (["Rating: 0"], None)]
)
def test_only_valid_ratings_are_averaged(project, endpoint, judge, votes, score):
    judge |= {"votes": len(votes), "sampling": {"seed": 0}}
    judging(endpoint, lambda request: said(votes[request["seed"]]))

    (cell,) = run_here(project, limit=1).cells

    assert (cell.score, cell.counts.grader_error) == (score, score is None)


def test_a_prompt_of_its_own_is_sent_to_the_letter(project, endpoint, judge):
    del project.benchmark["extract"]
    judge |= {"system": "Be fair. {{ rubric }}", "rubric": "It is {{ target }}.", "pattern": r"Mark <(\d+)>"}
    judge["prompt"] = "[Q]\n{{ prompt }}\n[A]\n{{ output }}\n{{ row['uid'] }} {{ trial.turns | length }}\n"
    judging(endpoint, lambda request: said("Rating: [[3]]" if len(request["messages"]) == 2 else "Mark <9>"))

    assert run_here(project, limit=1).cells[0].score == 9

    first, second = conversations(endpoint)
    assert first == [("system", "Be fair. It is 1."), ("user", "[Q]\nWhat is 0+1?\n[A]\nThe answer is 1.\nt0 1\n")]
    assert second[:3] == [*first, ("assistant", "Rating: [[3]]")]

    judge["pattern"] = r"\[\[(\d+)\]\]"
    assert (run_here(project, limit=1).cells[0].score, endpoint.take()) == (3, [])


@pytest.mark.parametrize(("reply", "score"), [("7", 7), ("1", None), ("7 but", None)])
def test_a_pattern_takes_a_cut_off_reply_only_if_that_is_a_whole_verdict(project, endpoint, judge, reply, score):
    judge |= {"prompt": "{{ extracted }}", "pattern": r"\d+"}
    judging(endpoint, lambda _: said(reply, finish_reason="length"))

    assert run_here(project, limit=1).cells[0].score == score


def test_a_validation_checks_a_rating_judge_and_calls_none(project, endpoint, judge):
    judge |= {"threshold": 7, "prompt": "{{ extracted }}"}
    project.benchmark["graders"] += [{"kind": "numeric"}, {"kind": "judge", "model": "judge", "against": "m"}]

    validate_here(project)

    assert endpoint.take() == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"scale": [10, 1]}, "scale must go from a lower number to a higher one"),
        ({"scale": [1, float("inf")]}, "scale must have two finite ends"),
        ({"scale": None}, "rubric is missing"),
        ({"scale": None, "rubric": "r", "range": [1, 10]}, "A judge's ratings take scale"),
        ({"threshold": 0.7}, "must be on the score's own scale, 1 to 10"),
        ({"against": "m"}, "scale or against, not both"),
        ({"system": "Be fair."}, "system goes with a prompt"),
        ({"prompt": "{{ extracted }}", "show": ["files"]}, "show adds to the built-in prompt"),
        ({"prompt": "Rate {{ answer }}."}, "prompt must show the judge what it grades"),
        ({"prompt": "{{ extracted }}", "rubric": "r"}, "prompt leaves out the rubric"),
        ({"prompt": "{{ extracted }} {{ qestion }}"}, 'graders.0.prompt uses "qestion"'),
        ({"prompt": "{{ trial.outptu }}"}, "outptu"),
        ({"prompt": "{{ output }}"}, r'Write trial.output for the first, or row\["output"\]'),
        ({"pattern": "("}, "pattern is not valid"),
        ({"scale": None, "against": "m", "prompt": "{{ answer_a }}"}, "both {{ answer_a }} and {{ answer_b }}"),
        ({"scale": None, "against": "m", "pattern": "(?P<a>m)|(?P<B>M)"}, 'a group named "B"'),
        ({"scale": None, "against": "m", "pattern": "(?P<pass>m)"}, 'a group named "pass"'),
        ({"scale": None, "against": "m", "higher_is_better": False}, "Remove higher_is_better"),
        ({"scale": None, "against": "mm"}, r"neither a model of the sweep \(m, judge\) nor a column"),
        ({"scale": None, "against": "output"}, "against is empty on tasks.jsonl:1"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_bought(project, judge, keys, message):
    project.rows = [row | {"output": " "} for row in project.rows]
    project.benchmark["graders"] = [{key: value for key, value in (judge | keys).items() if value is not None}]

    with pytest.raises(InputError, match=message):
        owed.plan(project.save())


def test_a_pattern_that_runs_away_is_not_held_against_the_answer(project, judge):
    judge["pattern"] = r"(.*)*x"
    with opened(Target(str(project.save()))) as (resolved, _):
        (check,) = resolved.benchmarks["sums"].checks

    (step,) = check.grader.grade([Case(Trial("", ""), (Reply("a" * 27),))], None, 0.05)

    assert (step.timed_out, "was stopped" in step.why) == (False, True)


def test_a_judge_sees_every_turn_and_tool_call(project, endpoint, judge):
    del project.benchmark["extract"]
    project.benchmark.update(turns=["Again."], tools=[WEATHER])
    replies = {"What is 0+1?": calling(call(zone="Oslo")), "Again.": said("One.")}
    endpoint.answer = lambda request: replies.get(prompt_of(request), said("[[5]]"))

    assert run_here(project, limit=1).cells[0].score == 5

    ((_, prompt),) = conversations(endpoint)[0]
    assert re.findall(r"(.*):\n```\n(.*)\n```", prompt) == [
        ("Task, turn 1", "What is 0+1?"),
        ("Answer to grade, turn 1", ""),
        ("Answer to grade, turn 1, its tool calls", r'{"name": "weather", "arguments": "{\"zone\": \"Oslo\"}"}'),
        ("Task, turn 2", "Again."),
        ("Reference answer", "1"),
        ("Answer to grade, turn 2", "One."),
    ]

    judge["prompt"] = "{{ trial.turns[0].prompt }} {{ trial.turns[0].tool_calls[0].name }} {{ trial.turns[1].output }}"
    run_here(project, limit=1)
    assert conversations(endpoint) == [[("user", "What is 0+1? weather One.")]]
