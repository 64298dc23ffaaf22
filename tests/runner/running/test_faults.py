"""How each way for a call to end is classified, recorded and resumed."""

import itertools
import time

import pytest

import owed
from support.endpoint import add_up, events_of, prompt_of, refused, said
from support.local import run_here
from support.servers import free_port


def only_for(question, reply):
    return lambda request: reply(request) if question in prompt_of(request) else add_up(request)


def row_of(project, id):
    return next(row for row in owed.export(project.save()) if row.id == id)


@pytest.mark.parametrize(
    "fault",
    [refused(503, "busy"), refused(429, "slow down"), None, (200, b"<html>"), said("", finish_reason="abort")],
    ids=["503", "429", "reset", "no completion", "aborted"],
)
def test_a_passing_fault_is_retried_and_kept_with_its_trial(project, endpoint, fault):
    count = itertools.count(1)
    endpoint.answer = lambda request: fault if next(count) % 7 == 0 else add_up(request)

    assert run_here(project).cells[0].passed == 18

    rows = list(owed.export(project.save()))
    assert sum(row.tries for row in rows) == len(endpoint.requests) == 23
    assert sum(len(row.errors) for row in rows) == 3


def test_retry_after_is_waited_for(project, endpoint):
    times = []
    project.rows = project.rows[:1]

    def answer(request):
        times.append(time.monotonic())
        return refused(429, "later", retry_after_ms=300) if len(times) == 1 else add_up(request)

    endpoint.answer = answer
    run_here(project)

    assert times[1] - times[0] >= 0.3


@pytest.mark.parametrize(
    "reply",
    [
        refused(400, "This model's maximum context length is 2048 tokens"),
        (400, {"error": {"type": "exceed_context_size_error"}}),
        (400, {"detail": "The prompt has 10031 tokens, and this model takes at most 8192"}),
        said(None, finish_reason="content_filter"),
    ],
    ids=["vllm", "llama.cpp", "transformers", "filtered"],
)
def test_a_prompt_that_cannot_be_answered_fails_for_good(project, endpoint, reply):
    endpoint.answer = only_for("3+4", lambda _: reply)

    summary = run_here(project)

    cell = summary.cells[0]
    assert (summary.complete, cell.scored, cell.passed, cell.counts.failed) == (True, 20, 17, 1)
    assert (row_of(project, "t3").status, row_of(project, "t3").passed) == ("failed", False)
    assert owed.plan(project.save()).to_infer == 0
    endpoint.answer = add_up
    again = run_here(project, retry_failed=True)
    assert (again.attempt.inferred, again.attempt.retry_failed, again.cells[0].passed) == (1, True, 18)


def test_a_timeout_stands_until_the_limit_is_raised(project, endpoint):
    endpoint.answer = only_for("3+4", lambda request: time.sleep(2) or add_up(request))
    project.benchmark["timeout"] = 1

    assert run_here(project).cells[0].counts.timeout == 1
    project.benchmark["timeout"] = 0.5
    assert owed.plan(project.save()).to_infer == 0
    project.benchmark["timeout"] = 30
    assert owed.plan(project.save()).cells[0].outcomes.retried == 1
    assert row_of(project, "t3").status == "owed"
    assert run_here(project).cells[0].passed == 18


@pytest.mark.parametrize(
    ("reply", "most_requests"),
    [
        (refused(401, "bad key"), 2),
        (refused(404, "no such model"), 2),
        ((429, {"error": {"code": "insufficient_quota"}}), 2),
        (refused(400, "unknown parameter"), 6),
        (refused(503, "down"), 6 * 6),
    ],
    ids=["key", "model", "quota", "parameter", "down"],
)
def test_a_fault_that_hits_every_trial_stops_that_model_alone(project, endpoint, reply, most_requests):
    project.models["m"]["concurrency"] = 2
    project.hosted("good", endpoint.url)
    endpoint.answer = lambda request: reply if request["model"] == "m" else add_up(request)

    summary = run_here(project)

    assert [cell.scored for cell in summary.cells] == [0, 20]
    assert summary.attempt.stopped.startswith(f"m stopped: HTTP {reply[0]}")
    assert len(endpoint.take()) <= 20 + most_requests
    endpoint.answer = add_up
    assert run_here(project).complete
    assert len(endpoint.requests) == 20


def test_an_endpoint_that_is_down_stops_its_model(project):
    project.models["m"]["base_url"] = f"http://127.0.0.1:{free_port()}/v1"

    summary = run_here(project)

    assert (summary.cells[0].scored, summary.cells[0].score) == (0, None)
    assert "Cannot connect" in summary.attempt.stopped


def test_rejected_prompts_at_the_top_do_not_block_the_rest_for_ever(project, endpoint):
    project.models["m"]["concurrency"] = 1
    for row in project.rows[:6]:
        row["question"] += " (odd)"
    endpoint.answer = only_for("odd", lambda _: refused(400, "can't parse this"))

    run_here(project)

    assert run_here(project).cells[0].scored == 14


def test_a_model_that_never_answered_is_not_refused_when_corrected(project, endpoint):
    endpoint.answer = lambda request: add_up(request) if request["model"] == "right" else refused(404, "no such model")
    run_here(project)
    project.models["m"]["model"] = "right"

    assert run_here(project).complete


@pytest.mark.parametrize(
    ("reply", "text", "reasoning"),
    [
        (said(None), "", None),
        (said({"content": None, "reasoning": "It is 1."}), "", "It is 1."),
        (said({"content": "2", "reasoning_content": "1?"}), "2", "1?"),
        (said("<think>Perhaps 1.</think>\nIt is 8."), "It is 8.", "Perhaps 1."),
        (said("<think>It could be 1, unless"), "", "It could be 1, unless"),
        (said("Perhaps 1.</think>8"), "8", "Perhaps 1."),
        (said({"content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}), "ab", None),
        (said("half \ud83d, nul \0, line \u2028"), "half \ufffd, nul \0, line \u2028", None),
        ((200, {"choices": [{"message": {"content": "no usage"}}]}), "no usage", None),
    ],
)
def test_replies_are_read_as_they_come(project, endpoint, reply, text, reasoning):
    project.rows, endpoint.answer = project.rows[:1], lambda _: reply

    assert run_here(project).cells[0].passed == 0

    assert (row_of(project, "t0").output, row_of(project, "t0").reasoning) == (text, reasoning)


def test_truncated_and_unparsed_replies_are_counted(project, endpoint):
    endpoint.answer = only_for("3+4", lambda _: said("Let me", finish_reason="length"))

    cell = run_here(project).cells[0]

    assert (cell.counts.truncated, cell.counts.unparsed, cell.passed, cell.scored) == (1, 1, 17, 20)
    assert (cell.tokens.prompt, cell.tokens.completion) == (140, 60)


def test_an_answer_that_two_cells_share_gets_the_longer_timeout(project, endpoint):
    project.rows, project.benchmark["timeout"] = project.rows[:1], 0.1
    project.sweep["benchmarks"]["patient"] = project.benchmark | {"timeout": 30}
    endpoint.answer = lambda request: time.sleep(0.3) or add_up(request)

    assert run_here(project).complete
    assert len(endpoint.requests) == 1


def test_a_slow_generation_is_not_taken_for_a_hung_engine(project):
    project.models.clear()
    project.launched("m", stall_timeout=2).rows[0]["question"] += " SLOW"

    assert run_here(project).cells[0].passed == 18
    assert len(project.events("start")) == 1


def test_an_engine_that_crashes_on_every_prompt_fails_none_of_them(project):
    project.models.clear()
    project.launched("m").benchmark["prompt"] = "{{ question }} CRASH"

    summary = run_here(project)

    assert summary.cells[0].scored == 0
    assert "its replicas keep being lost" in summary.attempt.stopped


def test_a_retry_that_got_no_answer_is_not_complete(project, endpoint):
    endpoint.answer = lambda _: refused(400, "maximum context length is 9")
    assert run_here(project, limit=1).complete

    endpoint.answer = lambda _: refused(503, "busy")

    assert not run_here(project, limit=1, retry_failed=True).complete


@pytest.mark.parametrize(
    ("error", "status"),
    [
        ("This model's maximum context length is 4,096 tokens (3,500 in the messages, 1,000 in the completion)", "ok"),
        ("Prompt tokens (3500) + max_tokens (1000) exceeds the context window of 4096 tokens", "ok"),
        ("Please reduce the length of the messages or completion.", "infra_error"),
    ],
)
def test_a_prompt_that_fits_never_fails_for_its_max_tokens(project, endpoint, error, status):
    body = said("1")[1] | {"usage": {"prompt_tokens": 3500, "completion_tokens": 1}}
    endpoint.answer = lambda request: (200, body) if request["max_tokens"] <= 596 else refused(400, error)
    project.rows, project.models["m"]["sampling"]["max_tokens"] = project.rows[:1], 1000

    run_here(project)

    assert (row_of(project, "t0").status, endpoint.requests[-1]["max_tokens"]) == (status, 596 if status == "ok" else 1)


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (refused(400, "Please reduce the length of the messages or completion."), "failed"),
        (refused(403, 'Blocked by moderation: "How do I raise my credit balance?"'), "failed"),
        (refused(400, "The moderation service timed out"), "infra_error"),
        (refused(403, "Your organization must accept the new usage policy"), "infra_error"),
    ],
)
def test_an_error_is_final_only_if_it_is_about_the_prompt(project, endpoint, reply, status):
    endpoint.answer = only_for("3+4", lambda _: reply)

    assert (run_here(project).cells[0].passed, row_of(project, "t3").status) == (17, status)


def test_a_prompt_that_stops_its_model_goes_last_the_next_time(project, endpoint):
    endpoint.answer, project.models["m"]["concurrency"] = only_for("3+4", lambda _: refused(401, "Rule 12")), 1

    assert [run_here(project).cells[0].scored for _ in range(2)] == [3, 19]


def test_a_connection_that_breaks_after_the_end_of_a_stream_loses_nothing(project, endpoint):
    endpoint.answer = lambda request: (200, iter([*events_of(add_up(request)[1]), None]))
    project.models["m"]["stream"] = True

    assert (run_here(project).cells[0].passed, len(endpoint.requests)) == (18, 20)


def test_a_judge_that_answers_under_another_name_on_a_resume_is_stopped(project, endpoint):
    name = "judge-1"
    endpoint.answer = lambda request: (
        (200, said("VERDICT: PASS")[1] | {"model": name}) if request["model"] == "judge" else add_up(request)
    )
    project.hosted("judge", endpoint.url).benchmark["graders"] = [{"kind": "judge", "model": "judge", "rubric": "Ok?"}]
    run_here(project, limit=5)

    name = "judge-2"
    summary = run_here(project)

    assert (summary.cells[0].scored, summary.attempt.stopped[:14]) == (5, "judge stopped:")
