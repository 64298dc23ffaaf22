"""Which stored draw a sampled trial uses never depends on how that draw came out."""

import contextlib
import math
import random
import time
from unittest import mock

import pytest
from scipy import stats

import owed
from support.local import run_here
from support.token_limits import outcomes, plan_at, project_on, replies, run_at, set_limit

TASKS = 24


@pytest.fixture
def sampled(generating_engine, tmp_path):
    generating_engine.seed = 1
    return project_on(generating_engine, tmp_path / "sweep", TASKS)


def words_at(project, limit):
    return [text.split() for text, _, _ in replies(set_limit(project, limit))]


def is_one_draw(project, shorter, longer):
    return words_at(project, shorter) == [words[:shorter] for words in words_at(project, longer)]


def test_continued_replies_have_the_lengths_and_scores_of_unbroken_ones(generating_engine, tmp_path):
    """A reply's length is geometric. Drawing the cut-off ones again would leave 19% of them over 16 words, not 44%."""
    generating_engine.seed, tasks = 1, 400
    continued, unbroken = (project_on(generating_engine, tmp_path / name, tasks) for name in ("continued", "unbroken"))
    run_at(continued, 16)
    scores = [run_at(project, 48).cells[0].passed for project in (continued, unbroken)]
    lengths = [list(map(len, words_at(project, 48))) for project in (continued, unbroken)]

    goes_on, no_yes = 1 - generating_engine.end_chance, 7 / 8
    fails = sum((goes_on * no_yes) ** n * (1 - goes_on) for n in range(48)) + (goes_on * no_yes) ** 48
    for own, passed in zip(lengths, scores, strict=True):
        assert stats.binomtest(sum(length >= 16 for length in own), tasks, goes_on**16).pvalue > 0.01
        assert stats.binomtest(passed, tasks, 1 - fails).pvalue > 0.01
    assert stats.mannwhitneyu(*lengths).pvalue > 0.01
    assert math.isclose(*scores, rel_tol=0.1)


def test_a_chain_of_limits_follows_one_draw(sampled, generating_engine):
    for limit in (16, 48, 32, 96):
        run_at(sampled, limit)

    assert all(is_one_draw(sampled, limit, 96) for limit in (16, 32, 48))
    assert generating_engine.generated == owed.report(set_limit(sampled, 96).save()).cells[0].tokens.completion


def test_a_run_that_stopped_halfway_through_continuing_follows_one_draw(sampled):
    run_at(sampled, 16)
    run_at(sampled, 48, limit=TASKS // 2)
    run_at(sampled, 32)
    run_at(sampled, 96)
    run_at(sampled, 48)

    assert all(is_one_draw(sampled, limit, 96) for limit in (16, 32, 48))


def test_an_engine_that_cannot_continue_draws_all_again_and_still_cuts(sampled):
    sampled.models["m"]["sampling"]["presence_penalty"] = 0.5
    run_at(sampled, 16)
    plan = plan_at(sampled, 48)
    assert outcomes(plan.cells[0]) == {"restarted": TASKS}
    assert "presence_penalty" in str(plan)

    run_at(sampled, 8)
    run_at(sampled, 48)

    assert [run_at(sampled, limit).attempt.inferred for limit in (32, 8)] == [0, 0]
    assert (is_one_draw(sampled, 32, 48), is_one_draw(sampled, 8, 16)) == (True, True)


def test_an_engine_that_cannot_continue_draws_all_again_even_if_none_was_cut_off(sampled, generating_engine):
    sampled.models["m"]["sampling"]["seed"], generating_engine.end_chance = 5, 0.9
    assert run_at(sampled, 16).cells[0].counts.truncated == 0

    assert plan_at(sampled, 48).to_infer == TASKS


@pytest.mark.parametrize("seed", range(3))
def test_any_history_of_limits_and_matrices_follows_one_draw(sampled, generating_engine, seed):
    rng, model, limits = random.Random(seed), sampled.models["m"], [4, 8, 16, 32, 64]
    del model["sampling"]["max_tokens"]
    for matrix, tasks in [*((rng.sample(limits, 2), rng.randint(1, TASKS)) for _ in range(4)), (limits, None)]:
        model["matrix"] = {"max_tokens": matrix}
        planned, done = owed.plan(sampled.save(), limit=tasks), run_here(sampled, limit=tasks, reinfer=True)
        assert (done.attempt.inferred, done.attempt.graded, done.complete) == (planned.to_infer, planned.to_grade, True)

    assert generating_engine.generated == done.cells[-1].tokens.completion
    del model["matrix"]
    assert all(is_one_draw(sampled, limit, 64) for limit in limits[:-1])


def test_replies_without_tokens_gain_nothing_and_lose_nothing(sampled):
    del sampled.models["m"]["served_by"]
    run_at(sampled, 16)
    run_at(sampled, 48, limit=TASKS // 2)
    sampled.models["m"]["served_by"] = "vllm"

    assert [plan_at(sampled, limit).to_infer for limit in (8, 16, 48, 96)] == [TASKS, 0, TASKS // 2, TASKS]
    run_at(sampled, 48)
    assert outcomes(plan_at(sampled, 96).cells[0])["restarted"] == TASKS // 2


def test_if_only_the_cut_off_replies_lack_tokens_the_others_are_not_kept(sampled):
    with mock.patch("owed_runner.models.reply.Reply.has_tokens", property(lambda reply: not reply.truncated)):
        run_at(sampled, 16)

    assert outcomes(plan_at(sampled, 48).cells[0]) == {"restarted": TASKS}


@pytest.mark.parametrize("finished", [False, True])
def test_continued_replies_count_only_together_with_the_kept_ones(sampled, finished):
    run_at(sampled, 16)
    run_at(sampled, 48, limit=None if finished else TASKS // 2)
    del sampled.models["m"]["served_by"]

    assert plan_at(sampled, 48).to_infer == (0 if finished else TASKS)
    run_at(sampled, 48)


def test_two_runs_that_drew_apart_are_never_mixed(sampled):
    for name, limits in (("first", [16]), ("second", [8, 48])):
        sampled.sweep["name"] = name
        for limit in limits:
            run_at(sampled, limit)
    second = words_at(sampled, 48)
    sampled.sweep["name"] = "first"
    first = words_at(sampled, 16)
    sampled.sweep |= {"name": "both", "reuse_from": ["first", "second"]}

    run_at(sampled, 48)

    both = words_at(sampled, 48)
    assert both == second or [words[:16] for words in both] == first
    assert [text.split() for text, _, _ in replies(sampled.folder / "runs/both")] == both


def test_a_runs_own_draw_is_continued_though_another_run_has_continued_its_own(sampled):
    sampled.sweep["name"] = "other"
    run_at(sampled, 8)
    run_at(sampled, 48)
    sampled.sweep["name"] = "eval"
    run_at(sampled, 16)
    sampled.sweep["reuse_from"] = ["other"]

    run_at(sampled, 48)

    assert is_one_draw(sampled, 16, 48)


@contextlib.contextmanager
def first_task_times_out(project, engine):
    complete, project.benchmark["timeout"] = engine.complete, 1

    def never_ending(request):
        is_first = request.get("messages", [{}])[-1].get("content") == "Task 0"
        return (200, iter(lambda: time.sleep(0.05) or b": \n\n", None)) if is_first else complete(request)

    with mock.patch.object(engine, "complete", never_ending):
        yield


def test_a_timeout_stands_under_a_higher_limit_and_has_all_drawn_again_under_a_lower(sampled, generating_engine):
    with first_task_times_out(sampled, generating_engine):
        assert run_at(sampled, 16).cells[0].counts.timeout == 1

    assert outcomes(plan_at(sampled, 8).cells[0]) == {"restarted": TASKS}
    assert run_at(sampled, 48).cells[0].counts.timeout == 1
    assert run_here(sampled, retry_failed=True).cells[0].counts.timeout == 0
    assert plan_at(sampled, 48).to_grade == 0
