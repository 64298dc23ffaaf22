"""What the loop decides, against an evaluator in memory. A candidate's text says which examples it passes."""

import json
import math
import re

import pytest

from owed_runner.sweep.tune import SplitSection, TuneSection
from owed_runner.tuning.core.evaluator import DevTrial, ExampleResult, ProposerReply
from owed_runner.tuning.core.examples import Example, split
from owed_runner.tuning.core.history import duel
from owed_runner.tuning.core.loop import Costs, Loop, ending_calls, fewest_calls, most_calls
from owed_runner.tuning.core.prompts import Brief
from owed_runner.tuning.core.replies import Malformed, Strategy, read_candidate, read_strategy

COSTS = Costs(1, 0)
ONE = {"directives": ["try"]}


def splits_of(count):
    tasks = [Example(n, f"input {n}.", (str(n),), b"%d" % n, b"", b"") for n in range(count)]
    return split(tasks, SplitSection(), 17)


SPLITS = splits_of(200)


class FakeEvaluator:
    """ "DEV VALIDATION" passes so many of the first of each. With "crash N", it runs only on the first N of dev."""

    def __init__(self, write, plan):
        self.write, self.plan, self.prompts, self.calls = write, plan, [], 0

    def propose(self, prompts, reserved):
        self.prompts += prompts
        self.calls += len(prompts)
        return [ProposerReply(self._reply(each.label, int(each.label[6:8]))) for each in prompts]

    def _reply(self, label, round):
        reply = self.plan(round) if "strategy" in label else self.write(round, label)
        if "executor" in label and re.match(r"\d|crash", reply):
            return f"```\n{reply}\n```"
        return reply if isinstance(reply, str) else json.dumps(reply)

    def score_dev(self, artifacts, examples, reserved):
        results = self._results(artifacts, list(map(SPLITS.dev.index, examples)), 0)
        return [[DevTrial(e, result, "", "boom") for e, result in zip(examples, own, strict=True)] for own in results]

    def score_held_out(self, artifacts, examples, reserved):
        return self._results(artifacts, range(len(examples)), 1)

    def _results(self, artifacts, positions, which):
        self.calls += len(artifacts) * len(positions)
        bars = [(int(re.findall(r"\d+", each.text)[which]), "crash" in each.text) for each in artifacts]
        return [[ExampleResult(at < bar, at < bar or not crashes, {}) for at in positions] for bar, crashes in bars]


def looped(write, plan=lambda round: ONE, **settings):
    tune = TuneSection(benchmark="b", description="d", kind="guidance", proposer="p", **settings)
    evaluator, kept = FakeEvaluator(write, plan), ending_calls(SPLITS, COSTS)
    loop = Loop(tune, Brief("job", "guidance"), SPLITS.dev, SPLITS.validation, COSTS, kept, evaluator)
    loop.run()
    assert evaluator.calls + len(SPLITS.test) <= most_calls(tune, SPLITS, COSTS).total
    return loop.history, evaluator


def slowly(round, label):
    return f"{round} {round} {label}"


@pytest.mark.parametrize(("count", "sizes"), [(5, [3, 1, 1]), (7, [5, 1, 1]), (20, [12, 4, 4]), (200, [120, 40, 40])])
def test_the_splits_share_out_every_example(count, sizes):
    parts = splits_of(count).tasks.values()
    assert list(map(len, parts)) == sizes
    assert sorted(task for part in parts for task in part) == list(range(count))


@pytest.mark.parametrize(("won", "lost"), [(5, 0), (6, 0), (9, 2), (3, 3), (2, 30)])
def test_a_duel_is_mcnemars_exact_test(won, lost):
    yes, no = ExampleResult(True, True, {}), ExampleResult(False, True, {})
    comparison = duel([yes] * won + [no] * lost + [yes], [no] * won + [yes] * lost + [yes])
    tail = sum(math.comb(won + lost, k) for k in range(min(won, lost) + 1)) / 2 ** (won + lost)
    assert comparison.p_value == pytest.approx(min(1, 2 * tail))
    assert comparison.is_won == ((won, lost) == (6, 0))


@pytest.mark.parametrize(("more", "champion"), [(5, "r01-1"), (6, "r02-1")])
def test_only_a_significant_win_displaces_the_champion(more, champion):
    history, _ = looped(lambda round, _: f"{round} {10 + more * (round - 1)}", peek_every=1, max_rounds=2)
    assert [look.champion for look in history.looks] == ["r01-1", champion]


def test_it_looks_every_third_round_and_runs_out_of_patience():
    history, _ = looped(lambda round, _: f"{round} 10")
    assert [(look.round, look.gain) for look in history.looks] == [(3, True), (6, False), (9, False)]
    assert history.stopped_by == "patience"


def test_it_looks_on_request_on_a_dev_gain_and_at_the_end():
    history, _ = looped(
        lambda round, _: f"{round + 20 * (round > 1)} {10 * round}",
        lambda round: ONE | {"look": round == 1},
        peek_every=9,
        max_rounds=3,
    )
    assert [look.trigger for look in history.looks] == ["request", "dev_gain", "end"]
    assert history.stopped_by == "max_rounds"


@pytest.mark.parametrize("most", [1, 3])
def test_looks_are_rationed(most):
    history, _ = looped(slowly, lambda _: ONE | {"look": True}, max_peeks=most, patience=99)
    assert len(history.looks) == most
    assert history.looks[-1].round == 12


@pytest.mark.parametrize(("target", "why"), [(0.75, "target"), (0.85, "max_rounds")])
def test_the_target_is_judged_on_the_lower_bound(target, why):
    assert looped(lambda round, _: f"{round} 36", target=target, max_rounds=3)[0].stopped_by == why


@pytest.mark.parametrize("extra", [0, 1, 50, 125, 400, 1000])
def test_a_budget_holds_and_leaves_a_winner(extra):
    budget = fewest_calls(SPLITS, COSTS) + extra
    history, evaluator = looped(slowly, lambda _: {"directives": list("abcde"), "look": True}, max_calls=budget)
    assert history.stopped_by == "max_calls"
    assert history.champion
    assert evaluator.calls + len(SPLITS.test) <= budget


def test_the_strategy_can_stop_it_and_no_more_than_executors_write():
    history, _ = looped(slowly, lambda round: {"stop": True} if round == 2 else {"directives": list("abcdef")})
    assert (history.stopped_by, len(history.candidates), len(history.looks)) == ("strategy", 4, 1)


def test_two_fallbacks_in_a_row_stop_it_after_their_executors_ran():
    history, _ = looped(slowly, lambda round: ONE if round == 2 else "no idea")
    assert [each.fallback for each in history.rounds] == [True, False, True, True]
    assert (history.stopped_by, len(history.candidates), history.calls.reformat) == ("fallbacks", 4, 3)


def test_a_malformed_candidate_gets_one_request_to_reformat():
    history, _ = looped(lambda round, label: "1 1" if round == 2 and "reformat" in label else "", max_rounds=2)
    assert [each.status for each in history.candidates] == ["malformed", "scored"]
    assert history.calls.reformat == 2


@pytest.mark.parametrize(
    ("first", "second", "text"),
    [
        ("Say 1 1", "2 2", "2 2\n"),
        ("Say 1 1", "Say 2 2", "Say 2 2\n"),
        ("Say 1 1", "", "Say 1 1\n"),
        ("Sorry, I cannot help with that.", "Say 2 2", "Say 2 2\n"),
        ("Sorry, I cannot help with that.", "I\u2019m sorry, but I can\u2019t do that.", None),
    ],
)
def test_unfenced_guidance_is_a_last_resort_and_a_refusal_is_none(first, second, text):
    history, _ = looped(lambda _, label: second if "reformat" in label else first, max_rounds=1)
    assert (history.champion and history.champion.text, history.calls.reformat) == (text, 1)


@pytest.mark.parametrize(("runs", "tried"), [(0, 5), (3, 20), (116, 120)])
def test_five_failures_in_a_row_abandon_a_candidate(runs, tried):
    history, _ = looped(lambda *_: f"crash {runs} 0", max_rounds=1)
    assert history.candidates[0].status == ("scored" if runs == 116 else "abandoned")
    assert history.calls.model == tried + 40 * (runs == 116)


def test_each_round_draws_its_sample_anew_and_only_refining_shows_the_best():
    _, evaluator = looped(slowly, lambda _: {"directives": [{"instruction": "a", "refine": True}, "b"]}, max_rounds=2)
    texts = {each.label: each.text for each in evaluator.prompts}
    first, second = (re.findall(r"input \d+", texts[f"round-0{n}/executor-1"]) for n in (1, 2))
    assert len(first) == len(second) == 30
    assert set(first) != set(second)
    assert ["round-01/executor-1" in texts[f"round-02/executor-{slot}"] for slot in (1, 2)] == [True, False]


SKILL = "---\nname: a\ndescription: b\n---\nDo:\n```python\nx\n```\nDone."


@pytest.mark.parametrize(
    ("kind", "reply", "text"),
    [
        ("script", "Sure:\n```python\nprint(1)\n```\nRun it:\n```sh\npython main.py < input\n```", "print(1)"),
        ("script", "print(1)", "print(1)"),
        ("script", "Sorry", None),
        ("script", "```python\nprint(\n```", None),
        ("skill", SKILL, SKILL),
        ("skill", f"Here:\n```markdown\n{SKILL}\n```\nEnjoy.", SKILL),
        ("skill", "---\nname: a\n---\nDo.", None),
        ("skill", "Just add.", None),
        ("guidance", "# A\n```\nx\n```", "# A\n```\nx\n```"),
        ("guidance", "```\n```", None),
        ("guidance", "```\nI can't help with that.\n```", None),
        ("guidance", "```\nIf unsure, say: I cannot tell.\n```", "If unsure, say: I cannot tell."),
    ],
)
def test_a_candidate_is_read_as_models_write_it(kind, reply, text):
    read = read_candidate(ProposerReply(reply), kind)
    assert read == f"{text}\n" if text else isinstance(read, Malformed)


def test_a_strategy_is_found_among_prose_and_a_cut_off_reply_is_malformed():
    assert isinstance(read_strategy(ProposerReply('So {x}:\n```json\n{"directives": ["a"]}\n``` {"b": 1}')), Strategy)
    assert isinstance(read_strategy(ProposerReply('{"directives": 3}')), Malformed)
    assert isinstance(read_candidate(ProposerReply("```python\nprint(1)", truncated=True), "script"), Malformed)
