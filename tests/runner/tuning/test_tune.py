"""Whole tunings, with the driver in this process."""

import json

import pytest

import owed
from support.endpoint import prompt_of, refused, said
from support.local import tune_here
from support.proposer import GENERAL, better_guidance_each_round, is_strategy, strategy


def test_the_general_script_beats_the_one_that_memorises_and_the_run_is_final(scripts, endpoint):
    tuning = tune_here(scripts)

    memoriser = tuning.candidates[0]
    assert (memoriser.dev.score, memoriser.validation.score) == (1, 0)
    assert (tuning.winner, tuning.stopped_by, tuning.scores["test"].score) == ("r02-1", "max_rounds", 1)
    assert (scripts.tuned / "solution.py").read_text() == GENERAL + "\n"
    requests = endpoint.take()
    assert tuning.calls.total == len(requests) == 6
    assert {path.read_text() for path in scripts.tuned.glob("rounds/*/*.prompt.txt")} == set(map(prompt_of, requests))
    assert len(list(scripts.tuned.glob("candidates/*"))) == 3

    scripts.rows.reverse()
    assert tune_here(scripts) == tune_here(scripts, resume=scripts.tuned) == tuning
    assert owed.report(scripts.tuned) == owed.report(scripts.save()) == tuning
    scripts.sweep["tune"]["max_rounds"] = 9
    assert tune_here(scripts).scores == tuning.scores
    assert endpoint.take() == []


def test_a_grader_on_another_scale_counts_by_its_threshold_and_suites_are_left_out(scripts):
    scripts.write("off.py", "def off(trial):\n    return abs(float(trial.extracted) - float(trial.target))\n")
    grader = {"kind": "python", "function": "off.py:off", "range": [0, 1000], "higher_is_better": False}
    scripts.benchmark.update(graders=[grader], score="off")
    scripts.sweep["benchmarks"]["other"] = scripts.benchmark
    scripts.sweep["suites"] = {"both": {"benchmarks": ["sums", "other"]}}

    tuning = tune_here(scripts)

    assert (tuning.winner, tuning.scores["test"].score) == ("r02-1", 1)
    assert any("ranked by their pass rate" in warning for warning in tuning.warnings)
    assert tune_here(scripts, resume=scripts.tuned) == tuning


def test_a_candidate_stays_text_judges_count_and_the_dry_run_bounds_the_calls(guidance, endpoint, tmp_path):
    guidance.hosted("judge", endpoint.url)
    guidance.benchmark["graders"].append({"kind": "judge", "model": "judge", "rubric": "Is it a number?"})
    guidance.benchmark["system"] = "Be brief."
    guidance.rows.append(guidance.rows[0] | {"uid": "twin"})
    path = guidance.save()
    before = guidance.files()
    plan = owed.tune(path, dry_run=True)
    assert (guidance.files(), endpoint.requests) == (before, [])
    assert (plan.split, plan.duplicates) == ({"dev": 24, "validation": 8, "test": 8}, 1)
    assert any("validation split of 8" in each and "±28.5" in each for each in plan.warnings)

    tuning = tune_here(guidance)

    assert tuning.calls.total == len(endpoint.requests) <= plan.most_calls.total
    assert tuning.scores["test"].graders == {"numeric": tuning.scores["test"].passed, "judge": 8}
    systems = {each["messages"][0]["content"] for each in endpoint.requests if each["model"] == "m"}
    assert "# Sums\nUse level 3. {{ answer }} <b>\x1b[2J\n\nBe brief." in systems
    owed.report(guidance.tuned, html=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;\\x1b" in page
    assert "<circle" in page


def test_a_script_that_crashes_leaves_no_usable_candidate(scripts, endpoint):
    crash = said("```python\nimport sys\nraise KeyError(sys.stdin.read())\n```")
    endpoint.answer = lambda request: strategy("try") if is_strategy(request) else crash
    scripts.sweep["tune"]["max_rounds"] = 2
    scripts.benchmark["sandbox"] = "none"

    tuning = tune_here(scripts)

    assert (tuning.complete, tuning.winner) == (False, None)
    assert tuning.reason.startswith("no usable candidate among 2. r01-1 is abandoned: it failed to run 5 times")
    told = prompt_of(endpoint.requests[2])
    assert "KeyError: 'What is" in told
    assert "owed-code" not in told


@pytest.mark.parametrize("broken", ["m", "proposer", "grader"])
def test_an_error_is_never_a_zero_and_the_run_resumes(guidance, endpoint, broken):
    guidance.sweep["tune"]["max_rounds"] = 1
    guidance.write("g.py", f"def grade(trial):\n    return {'1 / 0' if broken == 'grader' else 'True'}\n")
    guidance.benchmark["graders"].append({"kind": "python", "function": "g.py:grade"})
    endpoint.answer = lambda each: refused(503, "down") if each["model"] == broken else better_guidance_each_round(each)

    stopped = tune_here(guidance)

    assert not stopped.complete
    assert ("ZeroDivisionError" if broken == "grader" else "down") in stopped.reason
    assert [each.dev for each in stopped.candidates if each.dev] == []
    paid = [each for each in endpoint.take() if each["model"] != broken]
    endpoint.answer = better_guidance_each_round
    guidance.write("g.py", "def grade(trial):\n    return True\n")
    assert tune_here(guidance).complete
    assert [each for each in endpoint.take() if each in paid] == []


def test_a_resume_with_other_examples_split_or_model_is_refused(guidance, endpoint):
    endpoint.answer = lambda request: refused(503, "down")
    tune_here(guidance)
    endpoint.take()
    for what, setting in [
        ("the examples", "benchmarks.sums.target='{{ answer }}.0'"),
        ("the split", "tune.seed=1"),
        ("the split", "tune.split=[0.5, 0.25, 0.25]"),
        ("the model", "models.m.model=other"),
        ("the model", "models.m.sampling.temperature=1"),
        ("the proposer", "models.proposer.revision=new"),
    ]:
        with pytest.raises(owed.InputError, match=f"refused: {what}"):
            owed.tune(guidance.save(), set=setting)
    assert endpoint.take() == []


def test_no_edit_puts_a_second_candidate_to_the_test(guidance, endpoint):
    def fails_on_the_test(request):
        return (
            refused(503, "down") if (guidance.tuned / "choice.json").exists() else better_guidance_each_round(request)
        )

    guidance.sweep["tune"]["max_rounds"], endpoint.answer = 1, fails_on_the_test
    assert "of test" in tune_here(guidance).reason
    guidance.sweep["tune"]["max_rounds"], endpoint.answer = 3, better_guidance_each_round
    endpoint.take()
    assert tune_here(guidance).winner == "r01-1"
    assert len(endpoint.take()) == 8


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("tune.benchmark=sum", "is not in the sweep"),
        ("tune.proposer=nobody", "is not a model of the sweep"),
        ("tune.kind=skill", "tune.model is missing"),
        ("tune.description=gone.md", "is not a file"),
        ("tune.executor=2", "executors"),
        ("tune.split=[0.5, 0.2, 0.2]", "add up to 1"),
        ("tune.split=[0.5, 0.5]", "tune.split must be three shares"),
        ("tune.split=0.5", "tune.split must be three shares"),
        ("tune.max_calls=1", "Raise it"),
        ("benchmarks.sums.sample=4", "at least 5"),
        ("benchmarks.sums.prompt=same", "different targets"),
        ("benchmarks.sums.sandbox=['false']", "sandbox can't start"),
        ("models.proposer.api_key_env=OWED_TEST_UNSET", "is not set"),
    ],
)
def test_bad_input_buys_and_writes_nothing(scripts, endpoint, setting, words):
    with pytest.raises(owed.InputError, match=words):
        owed.tune(scripts.save(), set=setting)
    assert (endpoint.requests, scripts.tuned.exists()) == ([], False)


def test_a_run_of_the_sweep_tests_no_proposer_and_needs_no_description(guidance):
    (guidance.folder / "job.md").unlink()
    assert [cell.model for cell in owed.plan(guidance.save()).cells] == ["m"]


def test_an_engine_stays_up_between_rounds(guidance):
    guidance.launched("m")
    assert tune_here(guidance).complete
    assert len(guidance.events("start")) == 1
    assert guidance.engines_are_gone()
    assert json.loads((guidance.tuned / "attempts/000001.json").read_text())["usage"]["m"]["launches"] == 1


def test_a_tuning_on_s3_resumes_from_its_bundle_alone(guidance, endpoint, s3_bucket):
    guidance.sweep["store"] = f"s3://{s3_bucket}/runs"
    guidance.sweep["tune"]["max_rounds"] = 1
    endpoint.answer = lambda each: refused(503, "down") if each["model"] == "m" else better_guidance_each_round(each)
    run = tune_here(guidance).run
    (guidance.folder / "job.md").unlink()
    endpoint.take()
    endpoint.answer = better_guidance_each_round

    tuning = tune_here(guidance, resume=run)

    assert tuning.complete
    assert owed.report(run) == tuning
    assert {each["model"] for each in endpoint.take()} == {"m"}


def test_an_agent_with_a_model_proposes_a_script_that_sees_only_its_input_and_visible_files(scripts, endpoint):
    script = "import os, sys\nprint(sys.stdin.read(), sorted(os.listdir()), open('note.txt').read())"
    endpoint.answer = lambda each: strategy("try") if is_strategy(each) else said(f"```python\n{script}\n```")
    scripts.write("p.py", "async def solve(job):\n    return (await job.model.chat(job.prompt)).text\n")
    scripts.write("given/note.txt", "hello")
    scripts.write("given/secret.txt", "no")
    scripts.models["proposer"]["agent"] = "p.py:solve"
    scripts.rows, scripts.sweep["tune"]["max_rounds"] = scripts.rows[:5], 1
    scripts.benchmark.update(files="given", hidden="secret.txt", extract="whole", graders=["exact"])
    scripts.benchmark["target"] = "{{ question }} ['main.py', 'note.txt'] hello"

    tuning = tune_here(scripts)

    assert [each.score for each in tuning.scores.values()] == [1, 1, 1]
    assert len(endpoint.requests) == 2


def test_a_tuning_of_format_1_asks_for_no_reformat_of_the_prose_that_it_took(guidance, endpoint, in_format_1):
    def answer(request):
        is_executor = request["model"] == "proposer" and not is_strategy(request)
        return said("Use level 1.") if is_executor else better_guidance_each_round(request)

    endpoint.answer = lambda each: refused(503, "down") if each["model"] == "m" else answer(each)
    with in_format_1():
        tune_here(guidance)
    endpoint.answer = answer
    tuning = tune_here(guidance)
    assert (tuning.winner, tuning.calls.reformat) == ("r01-1", 0)
