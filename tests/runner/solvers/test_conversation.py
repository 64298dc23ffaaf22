"""A benchmark's `turns`: what is sent, what graders get, and that no turn is bought twice."""

import json
import threading

import pytest

import owed
from owed_loaders.errors import InputError
from support.endpoint import prompt_of, refused, said
from support.local import run_here, tune_here
from support.tool_calls import WEATHER, WRAPPED, call, calling

WHOLE_CONVERSATION = """
def grade(trial):
    said = [each["content"] for each in trial.transcript]
    return said == [text for turn in trial.task["turns"] for text in (turn, f"re {turn}")] and trial.prompt == said[-2]
"""


def echo(request):
    return said(f"<think>hm</think>re {prompt_of(request)}")


def failing_at(prompt, failure):
    return lambda request: failure if prompt_of(request) == prompt else echo(request)


def sent(endpoint):
    return [[(each["role"], each["content"]) for each in request["messages"]] for request in endpoint.take()]


@pytest.fixture
def project(project, endpoint):
    project.rows = [{"uid": name, "turns": [f"{name}1", f"{name}2"], "answer": f"re {name}2"} for name in "ab"]
    project.rows.append({"uid": "c", "turns": ["c1", "c2", "c3"], "answer": "re c3"})
    project.benchmark.update(turns="{{ turns }}", extract="whole", graders=["exact"])
    del project.benchmark["prompt"]
    endpoint.answer = echo
    return project


def test_each_turn_is_one_planned_call_and_graders_get_the_whole_conversation(project, endpoint):
    project.write("own.py", WHOLE_CONVERSATION)
    project.benchmark["graders"].append({"kind": "python", "function": "own.py:grade"})
    assert owed.plan(project.save()).cost.requests == 7

    summary = run_here(project)

    assert (summary.cells[0].passed, summary.attempt.usage.calls) == (3, 7)
    assert [("user", "a1"), ("assistant", "re a1"), ("user", "a2")] in sent(endpoint)
    row = next(owed.export(project.save()))
    assert (row.output, row.reasoning, row.prompt_tokens, row.completion_tokens) == ("re a2", "hm", 14, 6)
    assert (run_here(project).attempt.inferred, endpoint.take()) == (0, [])


@pytest.mark.parametrize(
    ("keys", "last_request"),
    [
        ({"turns": ["{{ turns[0] }}", "[1]"], "system": "s"}, ["s", "a1", "re a1", "[1]"]),
        ({"turns": "{{ spelt }}"}, ["x", "re x", "y"]),
        ({"prompt": "p", "turns": "Sure?"}, ["p", "re p", "Sure?"]),
        ({"messages": "{{ history }}"}, ["u", "v", "a1", "re a1", "a2"]),
    ],
)
def test_turns_follow_the_other_messages(project, endpoint, keys, last_request):
    history = [{"role": "user", "content": "u"}, {"role": "assistant", "content": "v"}]
    project.rows = [project.rows[0] | {"spelt": json.dumps(["x", "y"]), "history": history}]
    project.benchmark.update(keys)

    run_here(project)

    first, last = sent(endpoint)
    assert ([text for _, text in last], first) == (last_request, last[:-2])


def test_two_user_messages_in_a_row_stay_one_request_without_turns(project, endpoint):
    del project.benchmark["turns"]
    project.benchmark["messages"] = [{"role": "user", "content": f"{{{{ turns[{n}] }}}}"} for n in range(2)]

    run_here(project, limit=1)

    assert sent(endpoint) == [[("user", "a1"), ("user", "a2")]]


def test_an_interrupted_conversation_owes_only_its_remaining_turns(project, endpoint):
    endpoint.answer = failing_at("c3", refused(400, "no"))
    assert run_here(project).cells[0].owed == 1
    endpoint.take()
    endpoint.answer = echo

    assert owed.plan(project.save()).cost.requests == 1
    assert run_here(project).cells[0].passed == 3
    assert [[text for _, text in each] for each in sent(endpoint)] == [["c1", "re c1", "c2", "re c2", "c3"]]


def test_a_turn_that_is_too_long_fails_its_trial_and_ends_it(project, endpoint):
    endpoint.answer = failing_at("c2", refused(400, "This model's maximum context length is 2048 tokens"))

    summary = run_here(project)

    row = list(owed.export(project.save()))[-1]
    assert (summary.complete, row.status, row.output) == (True, "failed", None)
    assert [each["content"] for each in row.transcript] == ["c1", "re c1", "c2"]
    assert "c3" not in map(prompt_of, endpoint.take())


def test_a_timeout_is_final_until_it_is_raised(project, endpoint):
    released = threading.Event()
    endpoint.answer = lambda request: (prompt_of(request) != "c2" or released.wait()) and echo(request)
    project.rows, project.benchmark["timeout"] = project.rows[2:], 1.5
    run_here(project)
    released.set()
    assert ([row.status for row in owed.export(project.save())], owed.plan(project.save()).to_infer) == (["timeout"], 0)

    project.benchmark["timeout"] = 600
    assert run_here(project).cells[0].passed == 1


def test_repeats_and_copies_of_a_task_share_no_turn(project, endpoint):
    project.rows = [project.rows[0], project.rows[0] | {"uid": "copy"}]
    project.benchmark.update(repeats=2, sampling={"seed": 5})

    assert owed.plan(project.save()).cost.requests == 8
    run_here(project)
    assert sorted(request["seed"] for request in endpoint.take()) == [5] * 4 + [6] * 4


def test_an_edited_turn_owes_only_its_own_conversation(project):
    run_here(project)
    project.rows[0]["turns"][1] = "other"

    assert owed.plan(project.save()).to_infer == 1


@pytest.mark.parametrize(("selection", "calls"), [({"id": "c"}, 3), ({"attempt": 1}, 7)])
def test_a_discarded_conversation_starts_again_from_its_first_turn(project, endpoint, selection, calls):
    owed.discard(run_here(project).run, **selection, yes=True)
    endpoint.take()

    assert owed.plan(project.save()).cost.requests == calls
    assert (run_here(project).cells[0].passed, len(endpoint.take())) == (3, calls)


def test_a_budget_stops_between_turns_and_the_next_attempt_buys_the_rest(project, endpoint):
    project.models["m"].update(concurrency=1, prices={"prompt": 0, "completion": 1e6})

    assert not run_here(project, max_cost=8).complete
    assert (len(endpoint.take()), owed.plan(project.save()).cost.requests) == (3, 4)
    assert (run_here(project).cells[0].passed, len(endpoint.take())) == (3, 4)


def test_an_earlier_reply_that_was_cut_off_shows_as_truncated(project, endpoint):
    endpoint.answer = failing_at("a1", said("re", finish_reason="length"))

    run_here(project)

    assert [row.truncated for row in owed.export(project.save())] == [True, False, False]


def test_every_turn_offers_the_tools_and_an_earlier_call_gets_a_result(project, endpoint):
    project.rows = [project.rows[0] | {"answer": call(zone="a2")}]
    project.benchmark.update(tools=[WEATHER], graders=["tool_call"])
    endpoint.answer = lambda request: calling(call(zone=prompt_of(request)))

    assert run_here(project).cells[0].passed == 1
    first, second = endpoint.take()
    _, reply, result, _ = second["messages"]
    assert first["tools"] == second["tools"] == [WRAPPED]
    assert (result["role"], result["tool_call_id"]) == ("tool", reply["tool_calls"][0]["id"])


@pytest.mark.parametrize("turns", [[], "[]", ["a", None], ["a", " "], [{"role": "assistant", "content": "a"}], {}])
def test_a_row_without_usable_turns_is_refused(project, turns):
    project.rows[1]["turns"] = turns

    with pytest.raises(InputError, match=r"sums\.turns must give the text of each .* tasks.jsonl:2"):
        owed.plan(project.save())


@pytest.mark.parametrize("keys", [{"likelihood": "rolling"}, {"fewshot": {"n": 1, "source": "tasks.jsonl"}}])
def test_keys_that_cannot_go_with_turns_are_refused(project, keys):
    project.benchmark.update(keys)

    with pytest.raises(InputError, match="has turns"):
        owed.plan(project.save())


def test_a_tuning_is_refused(project):
    project.sweep["tune"] = {"benchmark": "sums", "kind": "skill", "proposer": "m", "model": "m", "description": "x"}

    with pytest.raises(InputError, match="has turns"):
        tune_here(project)
