"""Where `reuse_from` has a hosted model under another name, the plan gives an edit that works, and only then."""

import copy
import re

import pytest

import owed
from support.endpoint import add_up, said
from support.local import run_here
from support.project import sums


def advice(project, **flags):
    return [each for each in owed.plan(project.save(), **flags).warnings if each.startswith("reuse_from has")]


def follow(project, warnings):
    for warning in warnings:
        if found := re.search(r'set renamed_from = "(.+?)" in \[models\.(\w+)\]', warning):
            project.models[found[2]]["renamed_from"] = found[1]
        else:
            del project.models[re.search(r"remove renamed_from from \[models\.(\w+)\]", warning)[1]]["renamed_from"]


def next_run(project, **renamed):
    """Run the sweep, and go on to one that reuses its run under other section names."""
    run_here(project)
    project.sweep |= {"name": "next", "reuse_from": ["eval"]}
    for old, new in renamed.items():
        project.models[new] = project.models.pop(old)


def test_the_plan_names_the_run_the_section_the_count_and_the_edit(project):
    next_run(project, m="new")
    project.rows = sums(25)

    [warning] = project.json("plan")["warnings"]

    assert "[models.new] as [models.m], in runs/eval." in warning
    assert warning.endswith('20 answers that this plan owes. To use them, set renamed_from = "m" in [models.new].')
    assert warning in project.owed("plan", "eval.toml").stderr
    assert "7 answers" in advice(project, limit=7)[0]
    follow(project, [warning])
    assert (advice(project), run_here(project).attempt.inferred) == ([], 5)


def test_a_matrix_gets_one_edit_for_the_combinations_that_both_runs_have(project):
    project.models["m"]["matrix"] = {"temperature": [0, 0.5]}
    next_run(project, m="new")
    project.models["new"]["matrix"] = {"temperature": [0, 0.5, 0.7]}

    [warning] = advice(project)

    assert "as [models.m]," in warning
    assert "40 answers" in warning
    assert advice(project, model=["new/temperature=0.7"]) == []
    follow(project, [warning])
    assert run_here(project).attempt.inferred == 20


@pytest.mark.parametrize("renamed", [{"judge": "referee"}, {"judge": "referee", "m": "new"}])
def test_a_judge_gets_its_own_edit(project, endpoint, renamed):
    endpoint.answer = lambda request: said("VERDICT: PASS") if request["model"] == "judge" else add_up(request)
    judged = {"kind": "judge", "model": "judge", "rubric": "Is it right?"}
    project.hosted("judge", endpoint.url).benchmark["graders"] = [judged]
    next_run(project, **renamed)
    judged["model"] = "referee"
    endpoint.take()

    warnings = advice(project)

    assert len(warnings) == len(renamed)
    assert "[models.referee] as [models.judge]" in warnings[-1]
    assert "20 grades" in warnings[-1]
    follow(project, warnings)
    assert run_here(project).complete
    assert endpoint.take() == []


def test_the_name_in_the_keys_is_advised_where_the_other_run_was_renamed_itself(project):
    project.models["m"]["renamed_from"] = "first"
    next_run(project, m="new")
    del project.models["new"]["renamed_from"]

    [warning] = advice(project)

    assert "as [models.m]" in warning
    follow(project, [warning])
    assert (project.models["new"]["renamed_from"], owed.plan(project.save()).to_infer) == ("first", 0)


def test_a_renamed_from_that_hides_the_answers_is_to_be_removed(project):
    next_run(project)
    project.models["m"]["renamed_from"] = "other"

    follow(project, advice(project))

    assert owed.plan(project.save()).to_infer == 0


def test_a_run_with_answers_of_its_own_is_told_what_it_loses_and_to_confirm(project):
    next_run(project, m="new")
    project.rows = sums(25)
    run_here(project, limit=4)

    [warning] = advice(project)

    assert "give 16 answers that this plan owes, though the 4 under the present name would no longer" in warning
    assert warning.endswith("and add --reinfer.")
    follow(project, [warning])
    assert run_here(project, reinfer=True).attempt.inferred == 5


def test_only_the_section_at_the_same_url_takes_the_name(project, endpoint):
    next_run(project, m="new")
    elsewhere = copy.deepcopy(project.models["new"]) | {"base_url": "http://127.0.0.1:9/v1"}
    project.sweep["models"] = {"elsewhere": elsewhere, **project.models}

    [warning] = advice(project)

    assert warning.endswith("in [models.new].")
    del project.models["new"]
    assert f"If the same model was behind {endpoint.url}, set" in advice(project)[0]


def other_sampling(project):
    project.models["new"]["sampling"]["temperature"] = 0.5


def other_model(project):
    project.models["new"]["model"] = "other"


def other_tasks(project):
    project.rows = sums(20, 100)


def old_section_stays(project):
    project.models["m"] = copy.deepcopy(project.models["new"])


def answers_were_discarded(project):
    owed.discard(project.run_folder, attempt=[1], yes=True)


def this_run_has_more(project):
    project.rows = sums(30, 15)
    run_here(project)
    project.rows = sums(45)


@pytest.mark.parametrize(
    "edit", [other_sampling, other_model, other_tasks, old_section_stays, answers_were_discarded, this_run_has_more]
)
def test_no_edit_is_advised_that_would_not_help(project, edit):
    next_run(project, m="new")
    assert advice(project)

    edit(project)

    assert advice(project) == advice(project, limit=5) == []
