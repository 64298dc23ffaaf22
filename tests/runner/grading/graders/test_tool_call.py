"""The `tool_call` grader. Its cases are model-labelled."""

import json

import owed
from support.endpoint import prompt_of, said
from support.grading import verdict_of
from support.local import run_here, validate_here
from support.tool_calls import WEATHER, call, calling

OSLO, ROME = call(zone="Oslo", days=2), call(zone="Rome")
OPENAI = {"id": "x", "type": "function", "function": {"name": "weather", "arguments": '{"days": 2, "zone": "Oslo"}'}}


def written(arguments):
    return calling({"name": "weather", "arguments": arguments})


RIGHT = [
    *((calling(OSLO), target) for target in (OSLO, [OSLO], json.dumps(OSLO), str(OSLO), OPENAI, [json.dumps(OPENAI)])),
    (calling(OSLO), {"role": "assistant", "tool_calls": [OPENAI]}),
    (calling(OSLO), {"name": "weather", "parameters": OSLO["arguments"]}),
    (written('{ "days": 2.0, "zone": "\\u004fslo" }'), OSLO),
    (calling(ROME, OSLO), [OSLO, ROME]),
    (calling(ROME, OSLO), [json.dumps(OSLO), json.dumps(ROME)]),
    (written(""), {"name": "weather"}),
    *((said("No tool fits."), target) for target in ([], "[]", "", None, "null", {})),
]
WRONG = [
    (calling(call("climate", zone="Oslo", days=2)), OSLO),
    (calling(call(zone="oslo", days=2)), OSLO),
    (calling(call(zone="Oslo", days="2")), OSLO),
    (calling(call(zone="Oslo")), OSLO),
    (calling(call(days=True)), call(days=1)),
    (calling(call(days=[1, 2])), call(days=[2, 1])),
    (calling(OSLO), {"name": "weather"}),
    (calling(OSLO), [OSLO, ROME]),
    (calling(OSLO, OSLO), [OSLO, ROME]),
    (calling(OSLO, OSLO), OSLO),
    (calling(OSLO), []),
    (said(json.dumps(OSLO)), OSLO),
    (written('{"zone": "Rome"'), ROME),
    (written("{'zone': 'Rome'}"), ROME),
    (written(json.dumps('{"zone": "Rome"}')), ROME),
    (written('{"days": NaN}'), call(days=None)),
    (written('{"zone": "\\ud83d"}'), ROME),
    (written("null"), {"name": "weather"}),
    (written("[" * 5000), ROME),
]
UNREADABLE = [(said("Let me", finish_reason="length"), []), (said(" "), [])]


def set_up(project, endpoint, cases, grader="tool_call"):
    project.rows = [{"uid": n, "question": str(n), "answer": target} for n, (_, target) in enumerate(cases)]
    project.benchmark.update(graders=[grader], tools=[WEATHER])
    endpoint.answer = lambda request: cases[int(prompt_of(request))][0]


def test_only_the_targets_calls_pass(project, endpoint):
    set_up(project, endpoint, RIGHT + WRONG + UNREADABLE)
    assert owed.plan(project.save()).warnings == []

    run_here(project)

    trials = list(owed.export(project.save()))
    assert list(map(verdict_of, trials)) == ["pass"] * len(RIGHT) + ["fail"] * len(WRONG) + ["unparsed"] * 2
    assert trials[len(RIGHT)].grades["tool_call"].reason == "it called climate, and the target calls weather"
    assert trials[-3].grades["tool_call"].reason == "the arguments of weather are not a JSON object"


def test_a_target_that_is_no_call_is_warned_of_and_passes_nothing(project, endpoint):
    targets = ["weather", {"weather": {"zone": ["Oslo"]}}, {"name": "weather", "kwargs": {"days": 1}}]
    set_up(project, endpoint, [(calling(call()), target) for target in targets])

    assert "fails 3 of the tasks whatever the answer" in owed.plan(project.save()).warnings[0]
    assert run_here(project).cells[0].passed == 0


def test_its_own_extractor_lets_it_grade_calls_in_the_text(project, endpoint):
    cases = [(said(f"<call>{json.dumps(made)}</call>"), OSLO) for made in (OSLO, ROME)]
    set_up(project, endpoint, cases, {"kind": "tool_call", "extract": {"regex": "<call>(.*)</call>"}})

    run_here(project)

    assert list(map(verdict_of, owed.export(project.save()))) == ["pass", "fail"]


def test_a_validation_passes_each_target_and_fails_an_empty_reply(project, endpoint):
    set_up(project, endpoint, RIGHT)

    (report,) = validate_here(project).benchmarks

    assert (report.valid, report.invalid) == (len(RIGHT), 0)
