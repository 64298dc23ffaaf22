"""Estimates, what was used, and the flags that stop a run."""

import time

import pytest

import owed
from support.endpoint import add_up, prompt_of, refused, said
from support.local import run_here
from support.project import sums

PRICES = {"prompt": 100_000, "completion": 100_000}
"""A call of the stand-in uses ten tokens, and so costs 1."""


def test_the_cost_is_unknown_until_there_is_history(project):
    project.models["m"]["prices"] = PRICES
    first = owed.plan(project.save())
    assert (first.cost.requests, first.cost.prompt_tokens, first.cost.seconds, first.cost.money) == (20, *[None] * 3)
    assert "Cost: 20 requests, tokens unknown, time unknown." in str(first)

    used = run_here(project, limit=5).attempt.usage
    cost = owed.plan(project.save()).cost

    assert (used.calls, used.prompt_tokens, used.completion_tokens, used.money) == (5, 35, 15, pytest.approx(5))
    assert (cost.requests, cost.prompt_tokens, cost.completion_tokens, cost.money) == (15, 105, 45, pytest.approx(15))
    assert cost.seconds > 0
    assert run_here(project).usage.money == pytest.approx(20)


def test_gpu_hours_are_counted_priced_and_estimated(project):
    project.models.clear()
    project.launched("m", gpus=2, prices={"gpu_hour": 3})
    assert owed.plan(project.save()).cost.gpu_hours is None

    used = run_here(project, limit=5).attempt.usage
    cost = owed.plan(project.save()).cost

    assert used.money == pytest.approx(3 * used.gpu_hours)
    assert cost.money == pytest.approx(3 * cost.gpu_hours)
    assert cost.gpu_hours == pytest.approx(2 * cost.seconds / 3600)
    assert min(used.gpu_hours, cost.gpu_hours) > 0


def test_max_cost_stops_cleanly_and_the_next_run_goes_on(project, endpoint):
    project.rows = sums(200)
    project.models["m"]["prices"] = PRICES

    summary = run_here(project, max_cost=30)

    assert 30 <= summary.cells[0].scored == len(endpoint.requests) <= 31
    assert "--max-cost is 30" in summary.attempt.stopped
    assert run_here(project).complete
    assert len(endpoint.requests) == 200


def test_max_cost_counts_a_judges_calls(project, endpoint):
    project.hosted("judge", endpoint.url, prices=PRICES).models["m"]["prices"] = {}
    project.benchmark["graders"] = [{"kind": "judge", "model": "judge", "rubric": "Right?"}]
    endpoint.answer = lambda request: said("VERDICT: PASS") if request["model"] == "judge" else add_up(request)

    summary = run_here(project, max_cost=6)

    assert not summary.complete
    assert 6 <= sum(request["model"] == "judge" for request in endpoint.requests) <= 7


def test_max_cost_bites_where_the_server_gives_no_usage(project, endpoint):
    project.rows, project.models["m"]["prices"] = sums(200), PRICES
    endpoint.answer = lambda _: (200, {"choices": [{"message": {"content": "It is 3."}}]})

    assert not run_here(project, max_cost=10).complete


def test_max_cost_without_prices_is_refused(project, endpoint):
    with pytest.raises(owed.InputError, match=r"--max-cost needs models\.m\.prices"):
        run_here(project, max_cost=1)
    assert not endpoint.requests


def test_max_gpu_hours_stops_cleanly(project):
    project.models.clear()
    project.rows = sums(500)
    project.launched("m", delay=0.1, gpus=4, concurrency=2)

    summary = run_here(project, max_gpu_hours=4 * 3 / 3600)

    assert "--max-gpu-hours" in summary.attempt.stopped
    assert summary.cells[0].scored == len(project.events("request")) < 500


@pytest.mark.parametrize("ending", ["failed", "timeout", "infra_error"])
def test_fail_fast_finishes_what_is_in_flight_and_starts_no_more(project, endpoint, ending):
    def answer(request):
        if "3+4" not in prompt_of(request):
            return time.sleep(0.1) or add_up(request)
        time.sleep(2 * (ending == "timeout"))
        return refused(503, "busy") if ending == "infra_error" else refused(400, "maximum context length")

    project.rows, project.benchmark["timeout"], endpoint.answer = sums(200), 1, answer
    project.models["m"] |= {"concurrency": 2, "max_infra_retries": 0}

    summary = run_here(project, fail_fast=True)

    cell = summary.cells[0]
    assert f"--fail-fast, at a call to m that ended in {ending}" == summary.attempt.stopped
    assert cell.scored + cell.counts.infra_error == sum("What is" in prompt_of(each) for each in endpoint.requests) < 20


def test_fail_fast_goes_on_past_a_wrong_answer(project):
    summary = run_here(project, fail_fast=True)

    assert (summary.complete, summary.cells[0].passed) == (True, 18)
