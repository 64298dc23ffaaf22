"""A new name hides no changed recipe, `renamed_from` keeps a hosted model's work, and an addition is no rename."""

import copy
import json
import re

import pytest

import owed
from support.endpoint import add_up, said
from support.local import run_here
from support.project import sums


def plan(project, **flags):
    return owed.plan(project.save(), **flags)


def refusals(project):
    return {f"{cell.model} × {cell.benchmark}": cell.refused for cell in plan(project).cells if cell.refused}


def rename(project, table, old, new, **keys):
    project.sweep[table][new] = project.sweep[table].pop(old) | keys


def add_beside(project, table, old, new, **keys):
    project.sweep[table][new] = copy.deepcopy(project.sweep[table][old]) | keys


def write_rows(project, name, rows):
    return project.write(name, "".join(json.dumps(row) + "\n" for row in rows)).name


def follow_the_advice(project):
    for name, section in re.findall(r'set renamed_from = "(.+?)" in \[models\.(\w+)\]', str(plan(project))):
        project.models[section]["renamed_from"] = name


WARM = {"sampling": {"temperature": 0.5, "max_tokens": 16}}
REWORDED = {"prompt": "Q: {{ question }}"}


def move_the_source(project):
    project.benchmark["source"] = write_rows(project, "moved.jsonl", project.rows)


def edit_rows_and_move_the_source(project):
    project.rows = sums(17) + sums(5, 100)
    move_the_source(project)


def add_a_column(project):
    project.rows = [row | {"hint": "Add."} for row in project.rows]


def drop_the_ids(project):
    del project.benchmark["id"]


def add_a_column_with_no_ids(project):
    add_a_column(project)
    drop_the_ids(project)


def keep_a_few_rows(project):
    del project.rows[3:]


@pytest.mark.parametrize(
    "edit",
    [
        move_the_source,
        edit_rows_and_move_the_source,
        add_a_column,
        drop_the_ids,
        add_a_column_with_no_ids,
        keep_a_few_rows,
    ],
)
def test_a_renamed_benchmark_with_edited_data_is_refused_only_for_a_changed_recipe(project, edit):
    run_here(project)
    rename(project, "benchmarks", "sums", "adding")
    edit(project)
    assert plan(project).refused is None

    for recipe, named in [(WARM, "temperature 0 → 0.5"), (REWORDED, "prompt changed")]:
        edited = copy.deepcopy(project)
        edited.benchmark.update(recipe)

        assert re.fullmatch(rf"m × adding: renamed from m × sums; .*{named}.* add --reinfer\.", plan(edited).refused)
        assert plan(edited, reinfer=True).refused is None


def test_a_renamed_benchmark_whose_task_list_is_lost_is_known_by_its_source(project):
    run_here(project)
    project.rows.pop()
    for path in (project.run_folder / "tasks").iterdir():
        path.unlink()
    rename(project, "benchmarks", "sums", "adding", **WARM)

    assert "renamed from m × sums" in plan(project).refused


@pytest.mark.parametrize("shared", [0, 3])
def test_other_tasks_in_the_same_file_under_the_same_ids_are_fresh(project, shared):
    run_here(project)
    others = sums(shared) + sums(20 - shared, 100)
    project.rows = [row | {"uid": f"t{n}"} for n, row in enumerate(others)]
    rename(project, "benchmarks", "sums", "harder", **WARM)

    assert [(cell.start, cell.refused) for cell in plan(project).cells] == [("fresh", None)]


def test_another_quiz_with_the_same_ids_and_letters_is_fresh(project):
    project.rows = [row | {"answer": "AB"[n % 2]} for n, row in enumerate(project.rows)]
    run_here(project)
    project.rows = [row | {"question": f"Is {n}+7 odd?"} for n, row in enumerate(project.rows)]
    rename(project, "benchmarks", "sums", "parity", **REWORDED)

    assert plan(project).refused is None


@pytest.mark.parametrize("keys", [{"model": "other"}, {"revision": "june"}])
def test_another_model_in_place_of_a_hosted_one_is_fresh(project, keys):
    project.models["m"]["revision"] = "may"
    run_here(project)
    rename(project, "models", "m", "n", **keys)

    assert [(cell.start, cell.refused) for cell in plan(project).cells] == [("fresh", None)]


def test_a_renamed_benchmark_hides_no_other_model_in_the_same_section(project):
    run_here(project)
    rename(project, "benchmarks", "sums", "adding")
    project.models["m"]["model"] = "other"

    assert 'model "m" → "other"' in plan(project).refused


@pytest.mark.parametrize(("table", "name"), [("models", "m"), ("benchmarks", "sums")])
def test_a_section_added_beside_the_old_one_is_fresh_even_after_the_old_one_has_gone(project, table, name):
    run_here(project)
    add_beside(project, table, name, "warm", **WARM)
    assert [(cell.start, cell.refused) for cell in plan(project).cells] == [("reuse", None), ("fresh", None)]

    run_here(project, models=["m"], benchmarks=["sums"])
    del project.sweep[table][name]

    assert [(cell.start, cell.refused) for cell in plan(project).cells] == [("fresh", None)]


@pytest.mark.parametrize("attempt_between", [False, True])
@pytest.mark.parametrize(
    ("table", "name", "keep"), [("models", "m", {"renamed_from": "m"}), ("benchmarks", "sums", {})]
)
def test_a_section_added_beside_a_renamed_one_is_fresh(project, table, name, keep, attempt_between):
    run_here(project)
    add_beside(project, table, name, "added", **WARM)
    added = project.sweep[table].pop("added")
    rename(project, table, name, "renamed", **keep)
    if attempt_between:
        run_here(project)
    project.sweep[table]["added"] = added

    assert [(cell.start, cell.refused) for cell in plan(project).cells] == [("reuse", None), ("fresh", None)]


def test_a_section_added_after_its_twin_was_dropped_is_fresh(project):
    add_beside(project, "benchmarks", "sums", "warm", **WARM)
    run_here(project)
    del project.sweep["benchmarks"]["warm"]
    run_here(project)
    add_beside(project, "benchmarks", "sums", "reworded", **REWORDED)

    assert plan(project).refused is None


def test_of_two_benchmarks_on_the_same_tasks_the_one_that_changed_is_refused(project):
    add_beside(project, "benchmarks", "sums", "strict", graders=[{"kind": "exact"}])
    run_here(project)
    rename(project, "benchmarks", "sums", "a", **WARM)
    rename(project, "benchmarks", "strict", "b")

    assert list(refusals(project)) == ["m × a"]


def test_attempts_that_select_other_cells_forget_no_rename(project):
    add_beside(project, "benchmarks", "sums", "other", **REWORDED)
    run_here(project)
    for old, new in [("sums", "second"), ("second", "third")]:
        rename(project, "benchmarks", old, new, **WARM)
        run_here(project, benchmarks=["other"])

        assert "renamed from m × sums" in refusals(project)[f"m × {new}"]


def test_reinfer_lets_only_the_selected_cells_of_a_renamed_model_through_and_once(project):
    add_beside(project, "benchmarks", "sums", "more", source=write_rows(project, "more.jsonl", sums(4, 100)))
    run_here(project)
    rename(project, "models", "m", "n")

    run_here(project, benchmarks=["sums"], limit=2, reinfer=True)

    assert list(refusals(project)) == ["n × more"]


def test_a_renamed_cell_that_holds_no_answer_is_not_refused(project):
    add_beside(project, "benchmarks", "sums", "more", source=write_rows(project, "more.jsonl", sums(4, 100)))
    run_here(project, benchmarks=["more"])
    rename(project, "benchmarks", "sums", "adding", **WARM)

    assert plan(project).refused is None


def test_a_launched_model_is_renamed_for_free_but_not_with_a_new_recipe(project):
    project.models.clear()
    run_here(project.launched("m"))
    rename(project, "models", "m", "n")
    rename(project, "benchmarks", "sums", "adding")
    assert (plan(project).to_grade, plan(project).refused) == (0, None)

    for change in (WARM, {"engine_args": ["--fast"]}):
        edited = copy.deepcopy(project)
        edited.models["n"] |= change
        assert plan(edited).refused.startswith("n × adding: renamed from m × sums")

    project.models["n"]["model"] = "other"
    assert plan(project).refused is None


def test_the_members_of_a_renamed_family_are_known_by_their_weights(project):
    project.models.clear()
    for step in (1, 2):
        project.write(f"out/step={step}/model.bin", f"weights {step}")
    run_here(project.launched("m", model="out/*", latest=2))
    project.write("out/step=3/model.bin", "weights 3")
    assert (plan(project).to_infer, plan(project).refused) == (20, None)

    rename(project, "models", "m", "n", **WARM)

    assert list(refusals(project)) == ["n/step=2 × sums"]
    assert "renamed from m/step=2" in plan(project).refused


def test_a_renamed_agent_is_refused_if_it_was_edited_and_another_agent_is_fresh(lab):
    run_here(lab.agent("def solve(job): return '1'"))
    rename(lab, "models", "a", "b")
    assert (plan(lab).to_infer, plan(lab).refused) == (0, None)

    lab.code("a.py", "def solve(job): return '3'")
    assert "renamed from a × sums; agent.code changed" in plan(lab).refused

    lab.models.clear()
    assert plan(lab.agent("def solve(job): return '5'", name="other")).refused is None


def test_renamed_from_keeps_the_answers_through_a_chain_of_renames(project, endpoint):
    run_here(project)
    endpoint.take()
    rename(project, "models", "m", "n")
    rename(project, "benchmarks", "sums", "adding")
    follow_the_advice(project)
    assert run_here(project).cells[0].passed == 18

    rename(project, "models", "n", "o", renamed_from="n")
    assert 'set renamed_from = "m" in [models.o].' in plan(project).refused
    follow_the_advice(project)
    assert run_here(project).complete
    assert run_here(project, resume=project.run_folder).complete
    assert endpoint.requests == []

    del project.models["o"]["renamed_from"]
    assert 'set renamed_from = "m"' in plan(project).refused
    project.models["o"] |= WARM
    assert "[models.o], and undo the rest" in plan(project).refused


def test_a_needless_renamed_from_is_refused(project):
    run_here(project)
    project.models["m"]["renamed_from"] = "x"

    assert "remove renamed_from from [models.m]" in plan(project).refused


def test_two_servers_that_call_their_model_the_same_are_told_apart_by_their_urls(project, endpoint):
    project.hosted("twin", endpoint.url + "/", model="m")
    run_here(project)
    rename(project, "models", "m", "z")
    rename(project, "models", "twin", "a")

    follow_the_advice(project)

    assert {name: model["renamed_from"] for name, model in project.models.items()} == {"z": "m", "a": "twin"}


def test_a_rename_with_a_new_url_says_that_it_may_be_another_model(project, endpoint):
    run_here(project)
    rename(project, "models", "m", "n", base_url=endpoint.url + "/")

    assert 'base_url changed too. If the same model is behind it, set renamed_from = "m"' in plan(project).refused


def test_a_matrix_is_edited_freely_and_renamed_with_one_line(project):
    project.models["m"]["matrix"] = {"temperature": [0, 0.3, 0.5]}
    run_here(project)
    project.models["m"]["matrix"] = {"temperature": [0, 0.3, 0.7]}
    assert (plan(project).to_infer, plan(project).refused) == (20, None)

    project.models["m"]["matrix"] = {"temperature": [0, 0.3, 0.5, 0.7]}
    rename(project, "models", "m", "n")
    assert list(refusals(project)) == [f"n/temperature={value} × sums" for value in (0, 0.3, 0.5)]
    follow_the_advice(project)
    assert (plan(project).to_infer, plan(project).refused) == (20, None)

    project.models["n"]["matrix"]["top_p"] = [0.9]
    assert "sampling.top_p unset → 0.9" in plan(project).refused


def test_a_matrix_can_be_split_into_sections(project):
    project.models["m"]["matrix"] = {"temperature": [0, 0.5]}
    run_here(project)
    del project.models["m"]["matrix"]
    add_beside(project, "models", "m", "warm", **WARM)
    rename(project, "models", "m", "cold")

    follow_the_advice(project)

    assert [cell.start for cell in plan(project).cells] == ["reuse", "reuse"]


def test_a_renamed_judge_is_refused_and_another_judge_is_asked(project, endpoint):
    endpoint.answer = lambda request: add_up(request) if request["model"] == "m" else said("VERDICT: PASS")
    judged = {"kind": "judge", "model": "judge", "rubric": "Is it right?"}
    project.hosted("judge", endpoint.url).benchmark["graders"] = [judged]
    run_here(project)
    rename(project, "models", "judge", "referee")
    judged["model"] = "referee"

    assert 'its judge "judge" was renamed, so 20 answers would be judged anew' in plan(project).refused
    assert plan(project, reinfer=True).refused is None
    other = copy.deepcopy(project)
    other.models["referee"]["model"] = "larger"
    assert (plan(other).to_grade, plan(other).refused) == (20, None)

    follow_the_advice(project)
    assert plan(project).to_grade == 0
    endpoint.take()
    judged["threshold"] = 0.9
    assert (run_here(project).attempt.graded, endpoint.requests) == (20, [])


def test_reuse_from_and_compare_follow_renamed_from(project, endpoint):
    run_here(project.hosted("other", endpoint.url))
    rename(project, "models", "m", "n", renamed_from="m")
    project.sweep |= {"name": "second", "reuse_from": ["eval"]}

    second = run_here(project)

    assert second.attempt.inferred == 0
    for runs in ([project.run_folder, second.run], [second.run, project.run_folder]):
        comparison = owed.compare(*runs)
        assert (len(comparison.pairs), comparison.unpaired) == (2, [])


@pytest.mark.parametrize("keys", [{}, {"base_url": "http://127.0.0.1:1/v1", **WARM}])
def test_two_sections_cannot_take_each_others_answers(project, keys):
    add_beside(project, "models", "m", "n", renamed_from="m", **keys)

    with pytest.raises(owed.InputError, match=r"models\.n\.renamed_from makes it the same model as models\.m"):
        plan(project)


def test_an_old_name_can_go_to_another_model(project):
    run_here(project)
    add_beside(project, "models", "m", "old", renamed_from="m")
    project.models["m"]["model"] = "newer"

    assert [cell.to_infer for cell in plan(project, reinfer=True).cells] == [20, 0]


def test_only_a_hosted_model_takes_renamed_from(project):
    with pytest.raises(owed.InputError, match=r"models\.n has renamed_from"):
        plan(project.launched("n", renamed_from="o"))
