"""`owed tasks` on a sweep, held against what is really sent."""

import pytest

import owed
from support.endpoint import said
from support.local import run_here

IMAGE = [{"type": "text", "text": "1+2"}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]


@pytest.mark.parametrize("where", ["model", "benchmark"])
def test_a_completions_benchmark_shows_the_string_that_it_sends(project, endpoint, where):
    endpoint.answer = lambda _: (
        200,
        {"choices": [{"text": " 1", "finish_reason": "stop"}], "usage": said("")[1]["usage"]},
    )
    (project.models["m"] if where == "model" else project.benchmark)["api"] = "completions"
    project.sweep["benchmarks"]["sums"] |= {
        "system": "Add.",
        "prompt": "Q: {{ question }}\nA:",
        "fewshot": {"n": 2, "source": "tasks.jsonl"},
    }
    run_here(project, limit=3)

    shown = [task.completion_prompt for task in owed.tasks(project.save(), limit=3)]
    assert sorted(shown) == sorted(request["prompt"] for request in endpoint.requests)
    assert shown[0].startswith("Add.\n\nQ: What is ")


def test_a_benchmark_that_only_chat_models_run_has_no_such_string(project, endpoint):
    project.hosted("base", endpoint.url, api="completions").benchmark["models"] = ["m"]

    assert not hasattr(next(owed.tasks(project.save())), "completion_prompt")


def test_an_image_is_sent_as_it_is_to_a_url_with_a_query(project, endpoint):
    endpoint.answer = lambda _: said("3")
    project.rows = [{"uid": 1, "chat": [{"role": "user", "content": IMAGE}], "answer": 3}]
    project.benchmark["messages"] = project.benchmark.pop("prompt").replace("question", "chat")
    project.models["m"]["base_url"] += "/deployments/d?api-version=1"
    assert not owed.plan(project.save()).warnings
    run_here(project)

    assert endpoint.requests[0]["messages"][0]["content"] == IMAGE
    assert endpoint.headers_seen[0]["path"] == "/v1/deployments/d/chat/completions?api-version=1"


@pytest.mark.parametrize("keys", [{"api": "completions"}, {"likelihood": True, "continuation": "{{ answer }}"}])
def test_the_plan_warns_where_an_image_would_be_dropped(project, keys):
    project.rows = [{"chat": [{"role": "user", "content": IMAGE}], "answer": 3}]
    project.sweep["benchmarks"]["sums"] = {
        "source": "tasks.jsonl",
        "messages": "chat",
        "target": "{{ answer }}",
        **keys,
    }
    project.benchmark["graders"] = ["greedy" if "likelihood" in keys else "exact"]

    assert any("will not see the image in tasks.jsonl:1" in each for each in owed.plan(project.save()).warnings)
