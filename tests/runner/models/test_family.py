"""A family keeps its curve: `latest` and the glob limit what is bought, and not what is shown."""

import shutil

import pytest

import owed
from support.local import run_here
from support.project import sums

STEPS = ["ckpt/step900", "ckpt/step1000", "ckpt/step1100"]


def save_checkpoint(project, step, folder="saves"):
    project.write(f"{folder}/step{step}/model.safetensors", f"weights of {folder} at {step}")


def curve(run):
    return [(cell.model, cell.passed, cell.retired) for cell in owed.report(run).cells]


@pytest.fixture
def family(project):
    """It has run two checkpoints, and a third has just been saved."""
    project.models.clear()
    project.launched("ckpt", model="saves/step*")
    for step in (900, 1000):
        save_checkpoint(project, step)
    run_here(project)
    save_checkpoint(project, 1100)
    return project


@pytest.mark.parametrize("how", ["deleted", "latest", "glob", "absolute"])
def test_a_checkpoint_that_is_no_longer_run_is_still_shown(family, how):
    if how == "absolute":
        family.models["ckpt"]["model"] = f"{family.folder}/saves/step*"
    if how in ("deleted", "absolute"):
        shutil.rmtree(family.folder / "saves/step900")
    family.models["ckpt"] |= {"latest": {"latest": 2}, "glob": {"model": "saves/step1*"}}.get(how, {})

    assert [(cell.model, cell.to_infer) for cell in owed.plan(family.save()).cells] == [(STEPS[1], 0), (STEPS[2], 20)]
    summary = run_here(family)

    assert (summary.complete, [cell.model for cell in summary.cells]) == (True, STEPS)
    assert curve(family.save()) == curve(summary.run) == [(name, 18, name == STEPS[0]) for name in STEPS]
    assert owed.compare(summary.run, models=[STEPS[0], STEPS[2]]).pairs[0].tasks == 20
    assert len(list(owed.export(summary.run, model=STEPS[0]))) == 20
    assert owed.plan(resume=summary.run, strict=True).refused is None


def test_a_retired_checkpoint_is_regraded_and_never_launched(family):
    family.models["ckpt"]["latest"] = 1
    run_here(family)
    family.rows[0]["answer"] = "0"
    family.rows += sums(5, start=20)

    plan = owed.plan(family.save(), retry_failed=True)
    summary = run_here(family)

    assert ([each.model for each in plan.launch], plan.to_infer, plan.to_grade) == ([STEPS[2]], 5, 8)
    assert [(cell.passed, cell.scored, cell.owed) for cell in summary.cells] == [(17, 20, 0), (17, 20, 0), (22, 25, 0)]
    assert summary.complete
    assert owed.status(summary.run).complete
    assert "its score leaves out 5 trials" in summary.warnings[0]


def test_a_changed_prompt_leaves_retired_checkpoints_out_and_says_where_their_scores_are(family):
    family.models["ckpt"]["latest"] = 1
    family.benchmark["system"] = "Be brief."

    warning = owed.plan(family.save(), reinfer=True).warnings[0]

    assert "sums leaves out ckpt/step900, ckpt/step1000" in warning
    assert f"{family.run_folder}@1" in warning
    assert curve(run_here(family, reinfer=True).run) == [(STEPS[2], 18, False)]


def test_checkpoints_of_another_training_run_do_not_join_the_curve(family):
    save_checkpoint(family, 50, folder="other")
    family.models["ckpt"]["model"] = "other/step*"

    assert [cell.model for cell in owed.report(family.save()).cells] == ["ckpt/step50"]


def test_a_gate_holds_only_current_checkpoints_unless_one_is_named(family, tmp_path):
    family.models["ckpt"]["latest"] = 1
    run, baselines = run_here(family).run, tmp_path / "baselines.json"

    assert [each.model for each in owed.save_baseline(run, baselines=baselines).cells] == [STEPS[2]]
    assert [each.model for each in owed.save_baseline(run, baselines=baselines, model=STEPS[0]).cells] == [STEPS[0]]
    assert len(owed.gate(run, baselines=baselines).cells) == 1


def test_a_retired_checkpoint_stays_retired_when_every_checkpoint_is_gone(family):
    shutil.rmtree(family.folder / "saves/step900")
    run_here(family)
    shutil.rmtree(family.folder / "saves")

    assert [retired for *_, retired in curve(family.save())] == [True, False, False]


def test_a_retired_checkpoints_answers_can_be_discarded_and_brought_back_by_its_name(family):
    family.models["ckpt"]["latest"] = 1
    run = run_here(family).run

    assert "will not be bought again" in owed.discard(run, model=STEPS[0], yes=True).warnings[0]

    assert (curve(run)[0], owed.report(run).without_score) == ((STEPS[0], 0, True), [])
    assert owed.discard(run, model=STEPS[0], undo=True, yes=True).answers == 20
