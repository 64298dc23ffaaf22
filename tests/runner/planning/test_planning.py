"""Corners of the plan that the table of edits in tests/e2e/ doesn't reach."""

import pytest

import owed
from support.local import run_here
from support.project import sums


def plan(project, **flags):
    return owed.plan(project.save(), **flags)


def test_two_cells_that_need_the_same_answer_buy_it_once(project, endpoint):
    project.sweep["benchmarks"]["strict"] = project.benchmark | {"graders": [{"kind": "exact"}], "repeats": 2}

    assert [(cell.to_infer, cell.to_grade) for cell in plan(project).cells] == [(20, 20), (20, 40)]
    summary = run_here(project)

    assert (summary.attempt.inferred, summary.attempt.graded, len(endpoint.requests)) == (40, 60, 40)
    assert [cell.passed for cell in summary.cells] == [18, 36]


def test_reinfer_for_one_benchmark_leaves_another_of_the_same_recipe_refused(project):
    project.write("more.jsonl", '{"uid": 1, "question": "70+1", "answer": "71"}\n')
    project.sweep["benchmarks"]["more"] = project.benchmark | {"source": "more.jsonl"}
    run_here(project)
    project.models["m"]["sampling"]["temperature"] = 0.5

    run_here(project, benchmarks=["sums"], reinfer=True)

    assert [bool(cell.refused) for cell in plan(project).cells] == [False, True]


def test_an_interrupted_reinfer_and_an_earlier_recipe_need_no_flag(project):
    run_here(project, limit=5)
    project.models["m"]["sampling"]["temperature"] = 0.5
    run_here(project, limit=2, reinfer=True)
    assert (plan(project).refused, plan(project).to_infer) == (None, 18)

    project.models["m"]["sampling"]["temperature"] = 0.0
    assert (plan(project).refused, plan(project).to_infer) == (None, 15)


def test_a_reworded_template_that_renders_the_same_is_free(project):
    run_here(project)
    project.benchmark["prompt"] = "{{question | trim}}"

    assert (plan(project).cells[0].start, plan(project).refused) == ("reuse", None)


def test_dropped_ignores_the_limit(project):
    project.benchmark["repeats"] = 3
    run_here(project, limit=2)
    project.benchmark["repeats"] = 2
    del project.rows[-5:]

    assert plan(project, limit=1).cells[0].outcomes.dropped == 5 * 3 + 15


def test_one_of_two_identical_rows_can_be_dropped(project):
    del project.benchmark["id"]
    project.rows = sums(2) + sums(1)
    assert run_here(project).attempt.inferred == 3
    assert len({row.id for row in owed.export(project.save())}) == 3
    project.rows.pop(0)

    outcomes = plan(project).cells[0].outcomes
    assert (outcomes.kept, outcomes.dropped) == (2, 1)


def test_equal_prompts_keep_their_own_answers_when_reordered(project):
    project.rows = [{"uid": n, "question": "1+1", "answer": str(n)} for n in range(6)]
    run_here(project)
    project.rows.reverse()

    assert plan(project).to_grade == 0


def test_two_endpoints_that_call_their_model_the_same_share_nothing(project, endpoint):
    project.hosted("twin", endpoint.url, model="m")

    assert plan(project).to_infer == 40


def test_each_repeat_gets_its_own_seed_and_the_target_is_never_sent(project, endpoint):
    project.rows = [{"uid": 1, "question": "1+1", "answer": "secret"}]
    project.benchmark.update({"repeats": 3, "system": "Be brief.", "sampling": {"seed": 10, "max_tokens": 5}})

    run_here(project)

    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "1+1"}]
    assert sorted(endpoint.requests, key=lambda request: request["seed"]) == [
        {"model": "m", "messages": messages, "temperature": 0, "max_tokens": 5, "seed": seed} for seed in (10, 11, 12)
    ]


def test_the_plan_warns_of_what_is_left_to_chance(project):
    project.models["m"] |= {"sampling": {}, "api_key_env": "NOT_SET_KEY"}
    project.rows[0]["answer"] = "one"

    warnings = "\n".join(plan(project).warnings)

    for words in ("leaves temperature and max_tokens", "fails 1 of the tasks", "NOT_SET_KEY"):
        assert words in warnings


def test_a_regrade_needs_neither_the_key_nor_the_url(project):
    run_here(project)
    project.models["m"] |= {"api_key_env": "NOT_SET_KEY", "base_url": "${NOT_SET_URL}"}
    project.benchmark["graders"] = [{"kind": "exact"}]

    assert run_here(project).attempt.graded == 20


def test_the_plan_reads_as_the_interface_shows(project):
    run_here(project)
    project.rows[0]["answer"] = "5"

    assert str(plan(project)).splitlines() == [
        "m × sums   resume (19 kept, 1 regraded), from grade, 0 to infer, 1 to grade",
        "           - the targets of 1 task changed",
        "No engine is needed.",
    ]


def test_a_script_named_by_its_absolute_path_moves_with_the_folder(project):
    project.models.clear()
    project.launched("m").models["m"]["command"][0] = str(project.folder / "serve.sh")
    run_here(project, limit=10)
    assert run_here(project, resume=project.run_folder).attempt.inferred == 10

    project.folder = project.folder.rename(project.folder.with_name("moved"))
    project.models["m"]["command"][0] = str(project.folder / "serve.sh")

    assert plan(project).to_infer == 0


@pytest.mark.parametrize(
    ("setting", "field", "value"),
    [
        ("models.v2.5.sampling.temperature=0.5", "temperature", 0.5),
        ('models."v2.5".sampling.stop=["a=b"]', "stop", ["a=b"]),
        ("models.v2.5.model=2027", "model", "2027"),
        ("benchmarks.sums.prompt=Q={{ question }}", "messages", [{"role": "user", "content": "Q=What is 0+1?"}]),
    ],
)
def test_set_reaches_the_request(project, endpoint, setting, field, value):
    project.sweep["models"] = {"v2.5": project.models["m"]}

    run_here(project, settings=[setting], limit=1)

    assert endpoint.requests[0][field] == value
