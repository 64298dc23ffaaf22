"""What a change of `max_tokens` buys. Which draw a sampled trial uses is tested in test_draws.py."""

import json
import shutil

import pytest

import owed
from owed_runner.lifecycle.errors import Refused
from owed_runner.lifecycle.opening import Target, opened
from owed_runner.lifecycle.recording import claim_folder
from owed_runner.lifecycle.sweep_plans import copy_reused, make_plan
from owed_runner.planning.options import Options
from support.endpoint import prompt_of, said
from support.local import run_here
from support.servers import ROOT
from support.token_limits import (
    GREEDY_LENGTHS,
    outcomes,
    plan_at,
    project_on,
    questions,
    replies,
    run_at,
    set_limit,
    store_partial_replies,
)


@pytest.fixture
def greedy(generating_engine, tmp_path):
    return project_on(generating_engine, tmp_path / "sweep")


@pytest.fixture
def unbroken(generating_engine, tmp_path):
    """The replies of a fresh run with this limit."""

    def at(limit):
        project = project_on(generating_engine, tmp_path / f"unbroken-{limit}", max_tokens=limit)
        run_here(project)
        return replies(project)

    return at


def tokens_at(limit):
    return sum(min(length + 1, limit) for length in GREEDY_LENGTHS)


def format_of(project):
    return json.loads((project.run_folder / "run.json").read_text())["format"]


def test_raising_keeps_whole_replies_with_their_grades_and_buys_only_the_rest(greedy, generating_engine, unbroken):
    run_at(greedy, 16)
    assert format_of(greedy) == 1

    plan = plan_at(greedy, 48)
    assert outcomes(plan.cells[0]) == {"kept": 3, "continued": 7}
    assert (plan.to_infer, plan.to_grade, plan.kept_tokens, plan.cells[0].rerun_from) == (7, 7, 7 * 16, "infer")
    assert plan.cost.completion_tokens == 7 * 16
    assert "112 tokens kept" in str(plan)
    with pytest.raises(Refused, match="max_tokens 16 → 48, so 7 answers would be continued"):
        run_here(greedy)
    assert format_of(greedy) == 1

    summary = run_at(greedy, 48)

    assert summary.attempt.usage.completion_tokens == tokens_at(48) - tokens_at(16)
    assert (generating_engine.generated, format_of(greedy)) == (tokens_at(48), 3)
    assert (summary.cells[0].tokens.completion, summary.saved.completion_tokens) == (tokens_at(48), tokens_at(16))
    assert replies(greedy) == replies(greedy.run_folder) == unbroken(48)
    assert owed.status(greedy.run_folder).complete
    assert outcomes(plan_at(greedy, 16).cells[0]) == {"kept": 10}


def test_a_greedy_reply_that_begins_afresh_counts_no_token_as_kept(greedy, generating_engine, unbroken):
    expected = unbroken(48)
    run_at(greedy, 16)
    del generating_engine.routes["/detokenize"]

    summary = run_at(greedy, 48)

    whole = sum(length + 1 for length in GREEDY_LENGTHS if length < 16)
    assert summary.attempt.usage.completion_tokens == tokens_at(48) - whole
    assert (summary.saved.completion_tokens, replies(greedy)) == (whole, expected)


def test_lowering_cuts_the_replies_with_no_model_and_no_flag(greedy, generating_engine, unbroken):
    run_at(greedy, 48)
    generating_engine.take()

    plan = plan_at(greedy, 21)
    assert (plan.to_infer, plan.needs_inference, plan.refused) == (0, False, None)
    assert outcomes(plan.cells[0]) == {"kept": 4, "regraded": 6}
    assert "the stored replies of 6 trials are cut to this token limit, with no model" in plan.cells[0].reasons
    summary = run_at(greedy, 21)

    assert (generating_engine.requests, summary.attempt.usage.completion_tokens) == ([], 0)
    assert replies(greedy) == unbroken(21)


def test_a_chain_of_limits_generates_no_token_twice(greedy, generating_engine, unbroken):
    for limit in (16, 48, 32, 96, 8, 48):
        run_at(greedy, limit)

    assert generating_engine.generated == tokens_at(96)
    assert [replies(set_limit(greedy, limit)) for limit in (32, 96)] == [unbroken(32), unbroken(96)]


def test_another_name_for_the_limit_is_free_and_no_limit_continues(greedy, generating_engine):
    run_at(greedy, 16)
    greedy.models["m"]["sampling"] = {"temperature": 0, "max_completion_tokens": 16}
    assert outcomes(owed.plan(greedy.save()).cells[0]) == {"kept": 10}

    greedy.models["m"]["sampling"] = {"temperature": 0}
    summary = run_here(greedy, reinfer=True)

    assert (summary.cells[0].counts.truncated, generating_engine.generated) == (0, tokens_at(1000))


def test_no_limit_shares_nothing_where_the_server_would_pick_one(greedy):
    greedy.models["m"]["api"] = "completions"
    run_at(greedy, 48)
    del greedy.models["m"]["sampling"]["max_tokens"]

    assert outcomes(owed.plan(greedy.save()).cells[0]) == {"restarted": 10}


def test_another_change_beside_the_limit_shares_nothing(greedy):
    run_at(greedy, 16)
    greedy.models["m"]["sampling"]["stop"] = ["maybe"]

    assert outcomes(plan_at(greedy, 48).cells[0]) == {"restarted": 10}


@pytest.mark.parametrize("limits", [[8, 21, 48], [48, 8, 21]])
def test_a_matrix_buys_only_the_longest(greedy, generating_engine, unbroken, limits):
    del greedy.models["m"]["sampling"]["max_tokens"]
    greedy.models["m"]["matrix"] = {"max_tokens": limits}
    plan = owed.plan(greedy.save())
    assert [cell.to_infer for cell in plan.cells] == [10 * (limit == 48) for limit in limits]

    run_here(greedy, limit=4)
    run_here(greedy, models=["m/max_tokens=8", "m/max_tokens=21"], limit=7)
    summary = run_here(greedy)

    assert (summary.complete, owed.plan(greedy.save()).to_grade) == (True, 0)
    assert generating_engine.generated == summary.usage.completion_tokens == tokens_at(48)
    assert [replies(greedy, f"m/max_tokens={limit}") for limit in limits] == list(map(unbroken, limits))


def test_two_benchmarks_that_differ_in_the_limit_buy_only_the_longer(greedy, generating_engine):
    greedy.sweep["benchmarks"]["long"] = greedy.benchmark | {"sampling": {"max_tokens": 48}}
    greedy.benchmark["repeats"] = 2

    run_at(greedy, 16)

    assert generating_engine.generated == tokens_at(48) + tokens_at(16)


def test_a_prompt_that_is_too_long_is_sent_once_for_a_whole_matrix(greedy, generating_engine):
    generating_engine.context = 300
    greedy.rows += questions(["x" * 400])[:1]
    greedy.rows[-1]["uid"] = "long"
    del greedy.models["m"]["sampling"]["max_tokens"]
    greedy.models["m"]["matrix"] = {"max_tokens": [8, 21, 48]}

    summary = run_here(greedy)

    assert (summary.complete, summary.attempt.inferred) == (True, 11)
    assert [cell.counts.failed for cell in summary.cells] == [1, 1, 1]


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_matrix_finishes_if_the_tokens_never_come(project, endpoint, temperature, caplog):
    endpoint.answer = lambda request: cut_off(request["max_tokens"])
    project.models["m"] |= {"served_by": "vllm", "matrix": {"max_tokens": [4, 8, 16]}}
    project.models["m"]["sampling"] = {"temperature": temperature}

    assert not run_here(project, max_infer=20).complete
    assert "would pass --max-infer" in caplog.text
    assert run_here(project).complete

    assert [replies(project, f"m/max_tokens={n}") for n in (4, 8, 16)] == [
        [(" 0" * n, True, False)] * 20 for n in (4, 8, 16)
    ]


def cut_off(tokens, finish_reason="length"):
    status, body = said(" 0" * tokens, finish_reason=finish_reason)
    return status, body | {"usage": {"prompt_tokens": 7, "completion_tokens": tokens}}


def every_fifth_is_long(request, finish_reason="length"):
    is_long = int(prompt_of(request).split()[-1].split("+")[0]) % 5 == 0
    return cut_off(request["max_tokens"], finish_reason) if is_long else cut_off(6, "stop")


@pytest.mark.parametrize("finish_reason", ["length", None])
def test_a_hosted_greedy_model_buys_only_its_cut_off_replies_again(project, endpoint, finish_reason):
    endpoint.answer = lambda request: every_fifth_is_long(request, finish_reason)
    run_at(project, 16)

    plan = plan_at(project, 48)
    assert outcomes(plan.cells[0]) == {"kept": 16, "restarted": 4}
    assert "so 4 answers would be bought anew" in plan.refused
    assert "the replies of 4 trials are bought from the start, since its server" in str(plan)
    assert [plan_at(project, limit).to_infer for limit in (6, 5)] == [4, 20]
    run_at(project, 48)


@pytest.mark.parametrize(("temperature", "limit"), [(0, 32), (0, 5), (1, 32), (1, 5)])
def test_the_cost_of_replies_that_are_bought_again_follows_their_own_lengths(project, endpoint, temperature, limit):
    endpoint.answer = lambda request: cut_off(5) if request["max_tokens"] == 5 else every_fifth_is_long(request)
    project.models["m"]["sampling"]["temperature"] = temperature
    run_at(project, 16)

    estimate = plan_at(project, limit).cost.completion_tokens

    assert estimate == run_at(project, limit).attempt.usage.completion_tokens


def test_the_cost_of_a_new_cell_stays_within_its_limit(greedy):
    run_at(greedy, 200)
    greedy.models["m"]["sampling"]["stop"] = ["never"]
    assert plan_at(greedy, 2).cost.completion_tokens == 2 * len(GREEDY_LENGTHS)


def test_the_cost_counts_kept_tokens_as_the_prompt_tokens_that_they_become(greedy):
    run_at(greedy, 16)
    estimate = plan_at(greedy, 48).cost.prompt_tokens
    assert estimate == pytest.approx(run_at(greedy, 48).attempt.usage.prompt_tokens, rel=0.05)


def test_a_hosted_sampled_model_buys_every_reply_and_the_plan_says_why(project, endpoint):
    endpoint.answer = every_fifth_is_long
    project.models["m"]["sampling"]["temperature"] = 1
    run_at(project, 16)

    for plan in (plan_at(project, 48), plan_at(project, 8)):
        assert outcomes(plan.cells[0]) == {"restarted": 20}
        assert "would favour short answers" in str(plan)
    run_at(project, 48)
    assert format_of(project) == 1


def test_a_reply_that_the_context_cut_is_kept_until_the_context_grows(greedy, generating_engine, unbroken):
    generating_engine.context = greedy.models["m"]["context_length"] = 60
    run_at(greedy, 48)
    assert outcomes(plan_at(greedy, 96).cells[0]) == {"kept": 10}

    generating_engine.context = greedy.models["m"]["context_length"] = 1000
    run_at(greedy, 96)

    assert generating_engine.generated == tokens_at(96)
    assert replies(greedy) == unbroken(96)


def test_partial_replies_are_continued_under_their_own_limit_and_under_another(greedy, generating_engine, unbroken):
    run_at(greedy, 16)
    run_at(greedy, 48, limit=6)
    store_partial_replies(greedy, generating_engine, {8: 30, 9: 20})
    generating_engine.generated = 0

    assert [plan_at(greedy, limit).kept_tokens for limit in (48, 96)] == [2 * 16 + 50] * 2
    assert outcomes(plan_at(greedy, 96).cells[0]) == {"kept": 6, "continued": 4}
    run_at(greedy, 96)

    assert generating_engine.generated == (41 + 48 + 61 + 96) - (2 * 16 + 50)
    assert replies(greedy) == unbroken(96)


def test_a_matrix_that_was_killed_goes_on_with_only_the_longest(greedy, generating_engine, unbroken):
    run_at(greedy, 48, limit=8)
    store_partial_replies(greedy, generating_engine, {8: 30, 9: 5})
    generating_engine.generated = 0
    del greedy.models["m"]["sampling"]["max_tokens"]
    greedy.models["m"]["matrix"] = {"max_tokens": [21, 48]}

    assert run_here(greedy).complete

    assert generating_engine.generated == 2 * 48 - 35
    assert replies(greedy, "m/max_tokens=21") == unbroken(21)


def test_a_partial_reply_that_is_longer_than_a_lowered_limit_gives_its_start(greedy, generating_engine, unbroken):
    run_at(greedy, 48, limit=8)
    store_partial_replies(greedy, generating_engine, {8: 30, 9: 20})
    generating_engine.generated = 0

    run_at(greedy, 24)

    assert generating_engine.generated == 4
    assert replies(greedy) == unbroken(24)


@pytest.mark.parametrize("submitted", [False, True])
def test_a_bundle_finds_what_reuse_from_gave_under_another_limit(greedy, generating_engine, submitted):
    run_at(greedy, 16)
    greedy.sweep |= {"name": "next", "reuse_from": ["eval"]}
    if submitted:
        with opened(Target(str(set_limit(greedy, 48).save()))) as (resolved, run):
            claim_folder(run)
            copy_reused(run, make_plan(resolved, run, Options()))
    else:
        run_at(greedy, 48, limit=1)
    shutil.rmtree(greedy.run_folder)
    del greedy.sweep["reuse_from"]

    assert outcomes(plan_at(greedy, 48).cells[0]) == {"kept": 3, "continued": 7}
    run_at(greedy, 48)
    assert generating_engine.generated == tokens_at(48)


def test_a_damaged_entry_loses_no_kept_reply(greedy):
    run_at(greedy, 16)
    run_at(greedy, 48)
    (greedy.run_folder / "attempts/000001.json").write_text("{")

    assert plan_at(greedy, 48).to_grade == 0


def test_a_stored_run_of_format_3_owes_nothing_at_its_limits(tmp_path):
    """The fixture was sampled at 16, raised to 48 and lowered to 32. Never edit it."""
    sweep = shutil.copytree(ROOT / "tests/fixtures/token-limits-3", tmp_path / "sweep") / "eval.toml"

    plans = [owed.plan(sweep, set=[f"models.m.sampling.max_tokens={limit}"]) for limit in (16, 32, 48, 96)]

    assert [outcomes(plan.cells[0]) for plan in plans] == [{"kept": 12}] * 3 + [{"kept": 11, "continued": 1}]
