"""An edit in mid-tuning buys nothing again without need, and the cap and the count hold for all that was paid."""

import json
import re

import pytest

from support.endpoint import prompt_of, refused, said
from support.local import tune_here
from support.proposer import better_guidance_each_round, is_strategy, round_of, strategy

NEVER = {"kind": "regex", "pattern": "never", "required": False}


class Till:
    """It counts what is answered. Each round has two candidates, and `down` says which requests fail."""

    def __init__(self, endpoint, down):
        self.paid, self.down, endpoint.answer = [], down, self.answer

    def answer(self, request):
        if self.down(request):
            return refused(503, "down")
        self.paid.append(json.dumps(request))
        if request["model"] != "proposer":
            return better_guidance_each_round(request)
        if is_strategy(request):
            return strategy(*(f"{slot} after {len(prompt_of(request))}" for slot in "ab"))
        directive = re.search(r"[ab] after \d+", prompt_of(request))[0]
        return said(f"````markdown\nUse level 1. {directive}\n````")

    def mend(self):
        self.down = lambda request: False


def stopped_in_round_3(project, endpoint):
    """Two rounds of guidance are 2 x (3 + 48) calls."""
    till = Till(endpoint, lambda each: each["model"] == "proposer" and round_of(each) == 3)
    assert tune_here(project).calls.total == len(till.paid)
    till.mend()
    return till


@pytest.mark.parametrize(
    "graders",
    [
        [{"kind": "numeric", "name": "num"}, NEVER],
        [NEVER, {"kind": "numeric"}],
        [{"kind": "numeric", "name": "regex"}, NEVER | {"name": "numeric"}],
    ],
)
def test_renaming_or_reordering_graders_buys_no_round_again(guidance, endpoint, graders):
    guidance.benchmark["graders"].append(NEVER)
    till = stopped_in_round_3(guidance, endpoint)
    guidance.benchmark["graders"] = graders

    tuning = tune_here(guidance)

    assert (tuning.calls.total, tuning.calls.unused, len(till.paid)) == (3 * 51 + 24 + 8, 0, 185)
    assert list(tuning.scores["test"].graders) == [each.get("name", each["kind"]) for each in graders]


def test_fewer_rounds_count_what_was_paid_and_leave_no_text_of_the_others(guidance, endpoint):
    till = stopped_in_round_3(guidance, endpoint)
    guidance.sweep["tune"]["max_rounds"] = 1
    (guidance.tuned / "candidates/mine.md").write_text("Keep this.")

    tuning = tune_here(guidance)

    assert (tuning.calls.total, tuning.calls.unused, len(till.paid)) == (102 + 16 + 8, 51, 126)
    assert "51 for steps that are unfinished or were left" in (guidance.tuned / "report.md").read_text()
    assert [path.name for path in guidance.tuned.glob("rounds/*")] == ["round-01"]
    assert sorted(path.name for path in guidance.tuned.glob("candidates/*")) == ["mine.md", "r01-1.md", "r01-2.md"]


def test_a_scripts_runs_are_no_calls_but_an_agents_unused_replies_are(scripts):
    reply = '{"directives": ["a", "b"]}\n```python\nprint(1)\n```'
    scripts.write("p.py", f"def solve(job):\n    return {reply!r}\n")
    scripts.models["proposer"] = {"agent": "p.py:solve"}
    scripts.rows, scripts.sweep["tune"]["max_rounds"] = scripts.rows[:5], 2
    tune_here(scripts)
    for name in ("choice.json", "summary.json"):  # As if it had been killed before it chose.
        (scripts.tuned / name).unlink()
    scripts.sweep["tune"]["max_rounds"] = 1
    calls = tune_here(scripts).calls
    assert (calls.strategy, calls.executor, calls.unused, calls.total) == (1, 2, 3, 6)


@pytest.mark.parametrize(("most", "paid"), [(120, 118), (150, 144), (175, 169), (190, 185)])
def test_the_cap_holds_for_rounds_that_an_edit_left_behind(guidance, endpoint, most, paid):
    guidance.sweep["tune"]["max_calls"] = max(most, 175)
    till = stopped_in_round_3(guidance, endpoint)
    guidance.benchmark["graders"].append(NEVER)
    guidance.sweep["tune"]["max_calls"] = most
    till.down = lambda each: len(till.paid) >= 110
    tune_here(guidance)
    till.mend()

    tuning = tune_here(guidance)

    assert (tuning.complete, tuning.stopped_by) == (True, "max_calls")
    assert tuning.calls.total == len(till.paid) == len(set(till.paid)) == paid


def test_a_cap_below_what_is_paid_buys_and_chooses_nothing_until_it_is_raised(guidance, endpoint):
    guidance.sweep["tune"]["peek_every"] = 1
    till = stopped_in_round_3(guidance, endpoint)
    guidance.sweep["tune"]["max_calls"] = 100

    stopped = tune_here(guidance)

    assert "is 100 and 134 calls are paid for" in stopped.reason
    assert "Raise it to 142 or more" in stopped.reason
    assert (len(till.paid), (guidance.tuned / "choice.json").exists()) == (134, False)
    guidance.sweep["tune"]["max_calls"] = 142
    assert tune_here(guidance).calls.total == len(till.paid) == 142
    assert len(list(guidance.tuned.glob("rounds/*"))) == 2


def test_a_judge_added_later_is_held_to_the_cap(guidance, endpoint):
    till = stopped_in_round_3(guidance, endpoint)
    guidance.hosted("judge", endpoint.url)
    guidance.benchmark["graders"].append({"kind": "judge", "model": "judge", "rubric": "Is it a number?"})
    guidance.sweep["tune"]["max_calls"] = 230
    tuning = tune_here(guidance)
    assert tuning.complete
    assert tuning.calls.total == len(till.paid) <= 230
