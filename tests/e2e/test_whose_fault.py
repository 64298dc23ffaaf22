"""Faults of servers and gateways never count against a model, through the installed command."""

import os
import signal
import threading
import time

import psutil
import pytest

from support.endpoint import add_up, event, events_of, prompt_of, refused, said, token
from support.project import Project, finish, sums
from support.servers import wait_until

pytestmark = pytest.mark.slow
TOO_LONG = refused(400, "This model's maximum context length is 2048 tokens. Your messages resulted in 3000 tokens.")


@pytest.fixture
def project(tmp_path, endpoint, ray_cluster):
    project = Project(tmp_path / "sweep", tasks=20).hosted("m", endpoint.url)
    project.cluster = ray_cluster
    return project


def tasks_asked(endpoint):
    return [prompt_of(each) for each in endpoint.take() if "What is" in prompt_of(each)]


def named(name, request):
    status, body = add_up(request)
    return status, body | {"model": name}


def test_a_fault_that_hits_nearly_every_trial_leaves_nothing_final(project, endpoint):
    faults = {"m": (413, b"<html>Too large</html>"), "small": TOO_LONG, "slow": None}

    def answer(request):
        if "0+" in prompt_of(request) and "10+" not in prompt_of(request):
            return add_up(request)
        return faults[request["model"]] or time.sleep(5)

    endpoint.answer, project.benchmark["timeout"] = answer, 1
    project.hosted("small", endpoint.url).hosted("slow", endpoint.url)

    summary = project.json("run", code=3)

    assert [(cell["scored"], cell["owed"]) for cell in summary["cells"]] == [(1, 19)] * 3
    assert "small stopped: 19 of 20 trials of sums failed" in summary["attempt"]["stopped"]
    endpoint.answer = add_up
    assert [cell["passed"] for cell in project.json("run")["cells"]] == [18] * 3


def test_an_endpoint_that_never_answers_stops_its_model_with_nothing_final(project, endpoint):
    endpoint.answer, project.benchmark["timeout"] = lambda _: time.sleep(60), 1

    summary = project.json("run", code=3)

    assert summary["cells"][0]["scored"] == 0
    assert "has answered nothing" in summary["attempt"]["stopped"]


def test_refusals_in_unknown_words_let_the_rest_finish_and_can_be_settled(project, endpoint):
    project.models["m"]["concurrency"] = 1
    for row in project.rows[:9]:
        row["question"] += " (odd)"
    endpoint.answer = lambda request: refused(403, "Nein danke") if "odd" in prompt_of(request) else add_up(request)

    first = project.owed("run", "eval.toml", code=3)

    assert len(tasks_asked(endpoint)) == 20
    assert "final_errors" in first.stderr
    project.models["m"]["final_errors"] = ["Nein danke"]
    cell = project.json("run")["cells"][0]
    assert (cell["scored"], cell["counts"]["failed"], len(tasks_asked(endpoint))) == (20, 9, 9)


def test_what_the_context_cut_short_is_owed_again_when_it_changes(project, endpoint):
    def answer(request):
        if "1+2" in prompt_of(request):
            return TOO_LONG
        if "2+3" not in prompt_of(request):
            return add_up(request)
        if request["max_tokens"] == 3:
            return said("Let me", finish_reason="length")
        return refused(400, "maximum context length is 2048 tokens (2045 in the messages, 16 in the completion)")

    endpoint.answer, project.models["m"]["context_length"] = answer, 2048
    counts = project.json("run")["cells"][0]["counts"]
    assert (counts["failed"], counts["truncated"], project.json("plan")["to_infer"]) == (1, 1, 0)

    endpoint.answer, project.models["m"]["context_length"] = add_up, 4096
    endpoint.take()
    (planned,) = project.json("plan")["cells"]

    assert planned["reasons"] == ["2 trials ran into the context of 2,048 tokens, and its length has changed"]
    assert (project.json("run")["cells"][0]["passed"], len(endpoint.requests)) == (18, 2)
    assert project.json("plan")["to_infer"] == 0
    assert '"format":2' in (project.run_folder / "run.json").read_text()


def test_time_in_a_servers_queue_is_not_the_models(project, endpoint):
    turn, project.benchmark["timeout"] = threading.Lock(), 1

    def answer(request):
        with turn:
            time.sleep(0.2)
            return add_up(request)

    endpoint.answer = answer

    cell = project.json("run")["cells"][0]

    assert (cell["passed"], cell["counts"]["timeout"], len(tasks_asked(endpoint))) == (18, 0, 20)


def test_a_pause_of_the_whole_run_makes_no_timeout(tmp_path):
    project = Project(tmp_path / "sweep", tasks=60).launched("m", delay=1, concurrency=10)
    project.benchmark["timeout"] = 3
    run = project.start("run", "eval.toml", "--json")
    wait_until(lambda: len(project.events("request")) >= 15, "requests are in flight")
    family = [run.pid, *(each.pid for each in psutil.Process(run.pid).children(recursive=True))]

    for number, seconds in ((signal.SIGSTOP, 8), (signal.SIGCONT, 0)):
        for pid in family:
            os.kill(pid, number)
        time.sleep(seconds)

    finish(run)
    assert {row["status"] for row in project.export()} == {"ok"}
    assert sum("What is" in each["prompt"] for each in project.events("request")) == 60


def test_another_model_behind_the_url_stops_the_cell_within_an_attempt_and_across_them(project, endpoint):
    project.models["m"]["concurrency"] = 1
    endpoint.answer = lambda request: named("step-1" if len(endpoint.requests) <= 5 else "step-2", request)

    for _ in range(2):
        summary = project.json("run", code=3)
        assert summary["cells"][0]["scored"] == 5
        assert 'now answers as "step-2", and earlier answers came from "step-1"' in summary["attempt"]["stopped"]

    project.models["m"]["accept_served_models"] = ["step-1", "step-2"]
    assert project.json("run")["cells"][0]["passed"] == 18


def test_streaming_gets_answers_through_a_gateway_that_cuts_idle_connections(project, endpoint):
    def slowly(request):
        for piece in events_of(add_up(request)[1]):
            time.sleep(0.2)
            yield piece

    endpoint.answer = lambda request: (200, slowly(request)) if request.get("stream") else time.sleep(1.2)
    project.rows, project.models["m"]["max_infra_retries"] = sums(3), 1

    cut = project.json("run", code=3)
    assert cut["attempt"]["usage"]["failed_requests"] == len(endpoint.take()) == 6
    assert "stream = true" in project.export()[0]["errors"][-1]

    project.models["m"]["stream"] = True
    assert (project.json("run")["cells"][0]["passed"], len(endpoint.requests)) == (3, 3)
    project.models["m"]["stream"] = False
    assert project.json("plan")["to_infer"] == 0


def test_a_stream_that_breaks_is_no_answer_and_its_tokens_are_counted(project, endpoint):
    endings = {"0+1": [None], "1+2": [], "2+3": [event({"error": {"message": "the engine died"}})]}
    endpoint.answer = lambda request: (200, iter([token("It is "), token("1"), *endings[prompt_of(request)[8:11]]]))
    project.rows = sums(3)
    project.models["m"] |= {"stream": True, "max_infra_retries": 0}

    summary = project.json("run", code=3)

    assert (summary["cells"][0]["scored"], summary["attempt"]["usage"]["completion_tokens"]) == (0, 6)


def test_the_tokens_of_failed_calls_use_up_the_budget(project, endpoint):
    status, body = said("Let me", finish_reason="network_error")
    endpoint.answer = lambda _: (status, body | {"usage": {"prompt_tokens": 10**6, "completion_tokens": 10**6}})
    project.models["m"] |= {"prices": {"prompt": 1, "completion": 1}, "concurrency": 1, "infra_backoff": 1}

    summary = project.json("run", "--max-cost", "1", code=3)

    assert "--max-cost is 1" in summary["attempt"]["stopped"]
    assert summary["attempt"]["usage"]["money"] == 2 * len(endpoint.requests) <= 4


def test_a_stream_that_is_held_open_after_its_end_is_an_answer(project, endpoint):
    def held_open(request):
        yield from events_of(add_up(request)[1])
        time.sleep(600)

    endpoint.answer, project.models["m"]["stream"] = lambda request: (200, held_open(request)), True

    assert (project.json("run")["cells"][0]["passed"], len(endpoint.requests)) == (18, 20)


def test_an_account_that_is_blocked_halfway_in_a_refusals_words_leaves_nothing_final(project, endpoint):
    blocked = refused(400, "Your request was rejected by our content policy")
    project.rows, project.models["m"]["concurrency"] = sums(60), 2
    endpoint.answer = lambda request: add_up(request) if len(endpoint.requests) <= 30 else blocked

    summary = project.json("run", code=3)

    assert summary["cells"][0]["counts"]["failed"] == 0
    assert "refuses even a trivial prompt" in summary["attempt"]["stopped"]
    endpoint.answer = lambda request: blocked if prompt_of(request).startswith("What is 4") else add_up(request)
    cell = project.json("run")["cells"][0]
    assert (cell["scored"], cell["counts"]["failed"]) == (60, 10)
