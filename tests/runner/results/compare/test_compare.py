import json

import pytest

import owed
from support.endpoint import prompt_of, said
from support.project import sums
from support.results import command, document, number_of, wrong_on
from support.servers import shared_data


def test_the_two_gsm8k_models_differ_as_published_and_only_the_weaker_is_blocked(project, endpoint):
    lines = shared_data("gsm8k/replay.jsonl").read_bytes().splitlines()
    replies = {(row["model"], row["question"]): row["text"] for row in map(json.loads, lines)}
    endpoint.answer = lambda request: said(replies[request["model"], prompt_of(request)])
    weak, strong = "6b_finetuning", "175b_finetuning"
    del project.benchmark["id"], project.models["m"]
    project.benchmark.update(
        source=str(shared_data("gsm8k/test.jsonl")), target="{{ answer.split('####')[-1] | trim }}"
    )
    command(project.hosted(weak, endpoint.url).hosted(strong, endpoint.url), "run", "eval.toml")

    (pair,) = document(project, "compare", "eval.toml", "--models", weak, strong)["pairs"]

    assert (pair["a"], pair["b"], pair["tasks"], pair["only_a"], pair["only_b"]) == (weak, strong, 1319, 88, 260)
    assert [round(each, 4) for each in (pair["difference"], *pair["ci95"])] == [0.1304, 0.1036, 0.1572]
    assert f"{pair['p_value']:.2e}" == "7.47e-21"
    assert f"{strong} is better than {weak} by 13.0 points (exact McNemar, p = 7.47e-21)" in (
        command(project, "compare", "runs/eval").stdout
    )
    command(project, "baseline", "save", "eval.toml", "--baselines", "b.json")
    command(project, "gate", "eval.toml", "--baselines", "b.json", "--model", weak, "--against", strong, code=1)
    command(project, "gate", "eval.toml", "--baselines", "b.json", "--model", strong, "--against", weak, code=0)


@pytest.mark.parametrize("ids", ["kept", "none", "renumbered"])
def test_tasks_pair_by_id_or_content_and_a_changed_question_is_left_out(project, endpoint, ids):
    if ids == "none":
        del project.benchmark["id"]
    endpoint.answer = wrong_on(m={1, 2, 5})
    command(project, "run", "eval.toml", "-o", "first")
    project.rows[5].update(question="What is 500+501?", answer="1001")
    project.rows[6]["note"] = "a column that no prompt reads"
    project.rows = [*sums(2, start=100), *reversed(project.rows[:-1])]
    if ids == "renumbered":
        project.rows = [row | {"uid": f"t{n}"} for n, row in enumerate(project.rows)]
    project.benchmark["prompt"] = "Think. {{ question }}"
    endpoint.answer = wrong_on(m={2, 7, 8})
    command(project, "run", "eval.toml", "-o", "second")

    (pair,) = document(project, "compare", "first", "second")["pairs"]

    assert (pair["tasks"], pair["only_a"], pair["only_b"], pair["recipe_differences"]) == (18, 2, 1, ["prompt changed"])
    if ids == "kept":
        assert (pair["only_a_tasks"], pair["only_b_tasks"]) == (["t8", "t7"], ["t1"])
        assert pair["left_out_because"] == {"unscored": 0, "question_changed": 1, "only_in_a": 1, "only_in_b": 2}
        text = command(project, "compare", "first", "second").stdout
        assert "no evidence of a difference" in text
        assert "4 tasks left out" in text
        assert "could detect a difference of" in text


def test_owed_and_stale_trials_are_left_out(project, endpoint):
    project.hosted("n", endpoint.url)
    command(project, "run", "eval.toml", "--limit", 12)
    assert [(p["tasks"], p["left_out"]) for p in document(project, "compare", "eval.toml")["pairs"]] == [(12, 8)]

    project.models["n"]["sampling"]["temperature"] = 0.5

    (pair,) = document(project, "compare", "eval.toml")["pairs"]
    assert (pair["tasks"], pair["difference"], pair["p_value"], pair["significant"]) == (0, None, None, False)
    assert "sampling.temperature 0 → 0.5" in command(project, "compare", "eval.toml").stdout


def test_holm_corrects_across_benchmarks(project, endpoint):
    project.hosted("n", endpoint.url).sweep["benchmarks"]["again"] = dict(project.benchmark, system="Add.")
    endpoint.answer = lambda request: wrong_on(n=range(6 if len(request["messages"]) == 1 else 1))(request)
    command(project, "run", "eval.toml")

    first, _ = owed.compare(project.run_folder, models=["m", "n"]).pairs

    assert (first.p_value, first.p_adjusted) == pytest.approx((2 / 64, 4 / 64))
    assert not first.significant
    assert owed.compare(project.run_folder, benchmark="sums").pairs[0].significant


def test_repeats_count_as_tasks_and_partial_scores_are_compared(project, endpoint):
    project.write("grader.py", "def grade(trial):\n    return float(trial.output)\n")
    project.benchmark.update(repeats=3, graders=[{"kind": "python", "function": "grader.py:grade"}])
    endpoint.answer = lambda request: said(str(0.2 + (request["model"] == "n") * (0.1 + number_of(request) % 2 / 5)))
    command(project.hosted("n", endpoint.url), "run", "eval.toml")

    (pair,) = owed.compare(project.run_folder).pairs

    assert (pair.tasks, pair.only_b, pair.test, pair.measure) == (20, 20, "paired_t", "partial_score")
    assert (pair.difference, pair.passed.difference, pair.significant) == (pytest.approx(0.2), 0, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Give a second run"),
        (("--models", "m", "mm"), 'Did you mean "m"'),
        (("--models", "m", "m"), "names m twice"),
        (("eval.toml", "--benchmark", "sum"), 'Did you mean "sums"'),
        (("nowhere.toml",), "can't be read"),
    ],
)
def test_what_cannot_be_compared_is_refused_with_the_mend(project, arguments, message):
    assert message in command(project, "compare", "eval.toml", *arguments, code=2).stderr


@pytest.mark.parametrize(
    "keys", [{"prompt": "{{ read('style.txt') }} {{ read(path) }}"}, {"files": "{{ path }}", "prompt": "1+1"}]
)
def test_a_question_in_a_file_of_its_own_changes_with_that_file(project, keys):
    project.write("style.txt", "Add.")
    project.rows = [row | {"path": project.write(f"{row['uid']}.txt", row["question"]).name} for row in sums(3)]
    project.benchmark.update(keys)
    command(project, "run", "eval.toml", "-o", "first")
    project.write("t1.txt", "What is 7+7?")
    command(project, "run", "eval.toml", "-o", "second")

    (pair,) = document(project, "compare", "first", "second")["pairs"]

    assert (pair["tasks"], pair["left_out_because"]["question_changed"]) == (2, 1)
