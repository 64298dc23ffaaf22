"""A judge that compares each answer with an opponent's. Here the judge prefers the larger number."""

import re
import threading
from collections import Counter

import pytest

import owed
from owed_loaders.errors import InputError
from owed_runner.results.render import score_notes
from support.endpoint import prompt_of, refused, said
from support.generating_engine import GeneratingEngine
from support.local import run_here, tune_here
from support.token_limits import project_on, set_limit

TOO_LONG = refused(400, "This model's maximum context length is 8 tokens.")


class Players:
    """`numbers` has what each model says to tasks 0 to 3. In place of a number there may be a whole reply."""

    def __init__(self, endpoint):
        self.numbers = {"m": [7, 8, 5, 1], "base": [3, 3, 5, 3]}
        self._endpoint, endpoint.answer = endpoint, self.answer

    def answer(self, request):
        if request["model"] == "judge":
            return self.judge(prompt_of(request))
        number = self.numbers[request["model"]][int(re.search(r"\d+", prompt_of(request))[0])]
        return said(f"{request['model']} says {number}") if isinstance(number, int) else number

    def judge(self, prompt):
        first, second = map(int, re.findall(r"Answer [AB]:\n```\n\D*(\d+)", prompt))
        return said("[[A]]" if first > second else "[[B]]" if first < second else "[[C]]")

    def calls(self):
        return Counter(request["model"] for request in self._endpoint.take())


@pytest.fixture
def players(project, endpoint):
    project.hosted("base", endpoint.url).hosted("judge", endpoint.url)
    project.rows = project.rows[:4]
    project.benchmark["graders"] = [{"kind": "judge", "model": "judge", "against": "base"}]
    del project.benchmark["extract"]
    return Players(endpoint)


def tally(cell):
    found = cell.pairwise["judge"]
    return found.wins, found.ties, found.losses


def run_as_planned(project, models=(), **options):
    planned = owed.plan(project.save(), model=models, **options)
    summary = run_here(project, models=models, **options)
    assert (summary.attempt.inferred, summary.attempt.graded) == (planned.to_infer, planned.to_grade)
    assert summary.attempt.judged <= planned.to_judge
    assert summary.complete
    return summary


def test_it_gives_a_win_rate_and_the_opponent_is_not_compared_with_itself(project, players):
    assert [cell.to_judge for cell in owed.plan(project.save()).cells] == [16, 0]

    summary = run_as_planned(project)

    own, base = summary.cells
    assert (own.score, tally(own), summary.warnings) == (2.5 / 4, (2, 1, 1), [])
    assert own.ci95[0] < own.score < own.ci95[1]
    assert score_notes(own) == ["2 wins, 1 tie and 1 loss against base"]
    assert (base.score, base.ci95, base.owed, base.pairwise["judge"].is_opponent) == (0.5, (0.5, 0.5), 0, True)
    assert players.calls() == {"m": 4, "base": 4, "judge": 8}
    assert owed.plan(project.save()).to_grade == 0


@pytest.mark.parametrize("always", ["[[A]]", "[[B]]"])
def test_a_judge_that_goes_by_position_gives_only_ties(project, players, always):
    players.judge = lambda _: said(always)

    assert tally(run_here(project).cells[0]) == (0, 4, 0)


def test_a_vote_needs_both_orders(project, players):
    players.judge = lambda prompt: said("[[A]]" if "Answer A:\n```\nm says" in prompt else "Hm.")

    cell = run_here(project).cells[0]

    assert (cell.scored, cell.counts.grader_error) == (0, 4)


@pytest.mark.parametrize("late", ["m", "base"])
def test_either_model_may_answer_first(project, players, endpoint, late):
    others = threading.Semaphore(0)

    def answer(request):
        if request["model"] == late:
            others.acquire(timeout=60)
        elif request["model"] != "judge":
            threading.Timer(0.1, others.release).start()
        return players.answer(request)

    endpoint.answer = answer

    assert tally(run_as_planned(project).cells[0]) == (2, 1, 1)


def test_a_changed_answer_of_the_opponent_owes_the_grade_again(project, players):
    run_here(project)
    players.calls()
    players.numbers["base"][0], project.models["base"]["sampling"]["temperature"] = 9, 1
    reasons = owed.plan(project.save(), reinfer=True).cells[0].reasons
    assert reasons == ["the stored answers of 4 trials will be compared with new ones of base"]

    assert tally(run_here(project, reinfer=True).cells[0]) == (1, 1, 2)

    assert players.calls() == {"base": 4, "judge": 2}
    assert tally(owed.report(f"{project.run_folder}@1").cells[0]) == (2, 1, 1)


def test_an_opponent_that_is_not_selected_is_not_bought(project, players):
    plan = owed.plan(project.save(), model="m")
    assert (plan.to_infer, plan.to_judge) == (4, 0)
    assert plan.cells[0].reasons == ["4 trials will stay owed until base has answered too: add --model base"]

    summary = run_here(project, models=["m"])

    assert (summary.complete, summary.cells[0].owed, players.calls()) == (False, 4, {"m": 4})
    assert "wait for the answers of base" in summary.warnings[0]
    run_as_planned(project, models=["base"], limit=3)
    assert tally(run_as_planned(project, models=["m"], limit=2).cells[0]) == (2, 0, 0)
    assert tally(run_as_planned(project).cells[0]) == (2, 1, 1)
    assert players.calls() == {"base": 4, "judge": 8}


def test_a_failure_loses_unless_both_fail_and_a_retry_is_judged(project, players):
    players.numbers = {"m": [1, TOO_LONG, TOO_LONG, 1], "base": [TOO_LONG, TOO_LONG, 3, 3]}

    own, base = run_as_planned(project).cells

    assert (tally(own), own.score, base.score, players.calls()["judge"]) == ((1, 1, 2), 1.5 / 4, 0.5, 2)
    assert own.warnings == ["base failed 1 trial for good, and any answer wins those."]
    players.numbers["base"][0] = 3
    assert tally(run_as_planned(project, retry_failed=True).cells[0]) == (0, 1, 3)


def test_an_outage_of_the_opponent_leaves_the_grade_owed(project, players):
    players.numbers["base"][3] = refused(503, "down")
    own = run_here(project).cells[0]
    assert (tally(own), own.owed) == ((2, 1, 0), 1)

    players.numbers["base"][3] = 3
    assert tally(run_as_planned(project).cells[0]) == (2, 1, 1)


def test_discarding_the_opponents_answers_owes_the_grades_and_marks_the_bias(project, players):
    run_here(project)
    owed.discard(project.run_folder, model="base", passed=True, reason="to see", yes=True)
    assert owed.report(project.run_folder).cells[0].owed == 4

    players.numbers["base"] = [9] * 4
    own = run_as_planned(project).cells[0]

    assert (tally(own), own.biased) == ((0, 0, 4), True)


def test_each_repeat_meets_the_same_repeat(project, players, endpoint):
    project.benchmark.update(repeats=2, sampling={"seed": 4})
    offsets = {"m": lambda seed: seed * 10, "base": lambda seed: seed * 10 - 1}
    endpoint.answer = lambda request: (
        said(f"{offsets[request['model']](request['seed'])}") if "seed" in request else players.answer(request)
    )

    assert tally(run_as_planned(project).cells[0]) == (8, 0, 0)


def test_the_opponent_is_run_though_it_is_the_judge_or_is_not_listed(project, players, endpoint):
    project.benchmark["graders"][0]["model"], project.benchmark["models"] = "base", ["m"]
    endpoint.answer = lambda request: players.answer(
        request | {"model": "judge"} if "Rubric" in str(request) else request
    )

    assert [(cell.model, cell.score) for cell in run_as_planned(project).cells] == [("m", 0.625), ("base", 0.5)]


def test_both_replies_go_through_the_extractor_and_its_fallback(project, players, endpoint):
    project.hosted("reader", endpoint.url).benchmark.update(extract="last_number", extract_fallback="reader")
    nine, nothing = said("nine"), said("no idea")
    players.numbers = {"m": [nine, nothing, nothing, 1], "base": [3, nine, nothing, nine]}
    endpoint.answer = lambda request: (
        said("9" if "nine" in prompt_of(request) else "NONE")
        if request["model"] == "reader"
        else players.answer(request)
    )

    own, base = run_as_planned(project).cells

    assert [trial.score for trial in owed.export(project.save(), model="m")] == [1, 0, 0.5, 0]
    assert (own.counts.unparsed, base.score) == (2, 0.5)


@pytest.mark.parametrize("against", ["{{ row['old reply'] }}", "old reply"])
def test_a_column_can_be_the_opponent(project, players, against):
    del project.models["base"]
    project.rows = [row | {"old reply": "it said 5"} for row in project.rows]
    project.benchmark["graders"][0]["against"] = against
    assert tally(run_as_planned(project).cells[0]) == (2, 1, 1)
    players.calls()

    project.rows[3]["old reply"] = "it said 0"

    assert (tally(run_as_planned(project).cells[0]), players.calls()) == ((3, 1, 0), {"judge": 2})


def test_a_protocol_of_one_token_is_followed(project, players):
    own = {"prompt": "m: {{ answer_a }}\nM: {{ answer_b }}", "pattern": "^(?:(?P<a>m)|(?P<b>M))$"}
    project.benchmark["graders"][0] |= own | {"sampling": {"max_tokens": 1}}
    players.judge = lambda prompt: said("mM"[prompt[-1] > prompt.split("\n")[0][-1]], finish_reason="length")

    assert (tally(run_as_planned(project).cells[0]), players.calls()["judge"]) == ((2, 1, 1), 8)


def test_a_matrix_is_no_opponent_and_a_tuning_has_none(project, players):
    project.write("job.md", "Add.")
    project.sweep["tune"] = {"benchmark": "sums", "description": "job.md", "kind": "guidance"}
    project.sweep["tune"] |= {"proposer": "judge", "model": "m"}
    with pytest.raises(InputError, match="Put its answers in a column"):
        tune_here(project)

    project.models["base"]["matrix"] = {"top_p": [0.5, 1]}
    with pytest.raises(InputError, match="Name one of them"):
        owed.plan(project.save())


@pytest.mark.parametrize(("against", "other"), [("base", "base 1"), ("old", "old 1")])
def test_two_conversations_are_compared_turn_by_turn(project, players, endpoint, against, other):
    project.rows = [row | {"old": ["old 1", "old 2"]} for row in project.rows]
    project.benchmark.update(turns=["Again."], models=["m"])
    project.benchmark["graders"][0]["against"] = against
    endpoint.answer = lambda each: said(
        "[[C]]" if each["model"] == "judge" else f"{each['model']} {len(each['messages']) // 2 + 1}"
    )

    assert tally(run_as_planned(project, limit=1).cells[0]) == (0, 1, 0)

    shown = re.findall(r"Answer ([AB], turn \d):\n```\n(.*)", prompt_of(endpoint.take()[-1]))
    assert shown == [("A, turn 1", other), ("B, turn 1", "m 1"), ("A, turn 2", f"{against} 2"), ("B, turn 2", "m 2")]


def test_a_reply_of_the_opponent_that_is_continued_or_cut_is_compared_again(tmp_path, endpoint):
    endpoint.answer = lambda _: said("[[C]]")
    with GeneratingEngine() as engine:
        project = project_on(engine, tmp_path / "sweep").hosted("judge", endpoint.url)
        project.models["other"] = project.models["m"] | {
            "model": "other",
            "sampling": {"temperature": 0, "max_tokens": 2},
        }
        project.benchmark["graders"] = [{"kind": "judge", "model": "judge", "against": "m"}]

        for limit, changed in ((16, 10), (32, 7), (24, 6)):
            summary = run_here(set_limit(project, limit), reinfer=True)
            assert (summary.complete, summary.attempt.judged) == (True, 2 * changed)
