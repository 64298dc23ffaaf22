"""Defaults, families and matrices."""

import shutil

import pytest

import owed
from support.local import run_here


def refusal(project):
    with pytest.raises(owed.InputError) as error:
        owed.plan(project.save())
    return str(error.value)


def owed_by_model(project, **flags):
    return {cell.model: cell.to_infer for cell in owed.plan(project.save(), **flags).cells}


def test_moving_keys_into_defaults_costs_nothing(project):
    run_here(project)
    model, benchmark = project.models["m"], project.benchmark

    project.sweep["defaults"] = {"sampling": {"max_tokens": model["sampling"].pop("max_tokens"), "temperature": 1}}
    project.sweep["defaults"] |= {"base_url": model.pop("base_url"), "benchmarks": {"prompt": benchmark.pop("prompt")}}

    assert owed.plan(project.save()).cells[0].start == "reuse"


def test_a_hosted_model_takes_no_default_that_is_for_engines(project):
    project.launched("own")
    project.sweep["defaults"] = {"models": {key: project.models["own"].pop(key) for key in ("engine", "command")}}

    assert [launch.model for launch in owed.plan(project.save()).launch] == ["own"]


@pytest.mark.parametrize("defaults", [{"concurency": 1}, {"models": {"concurency": 1}}])
def test_an_unknown_default_offers_the_nearest_key(project, defaults):
    project.sweep["defaults"] = defaults

    assert "concurrency" in refusal(project)


@pytest.fixture
def family(project):
    project.models.clear()
    project.launched("ckpt", model="saves/step*")
    for step in (900, 1000):
        project.write(f"saves/step{step}/model.safetensors", f"weights at {step}")
    return project


def test_tomorrows_run_buys_only_tomorrows_checkpoint(family):
    assert [cell.model for cell in run_here(family).cells] == ["ckpt/step900", "ckpt/step1000"]

    family.write("saves/step1100/model.safetensors", "weights at 1100")

    assert owed_by_model(family) == {"ckpt/step900": 0, "ckpt/step1000": 0, "ckpt/step1100": 20}
    assert owed.plan(family.save()).cost.prompt_tokens == 140
    assert [launch.model for launch in run_here(family).attempt.launched] == ["ckpt/step1100"]
    assert len(family.events("request")) == 60


def test_latest_and_ready_file_choose_the_members(family):
    family.write("saves/step1100/model.safetensors", "half written")
    family.models["ckpt"]["latest"] = 1
    assert list(owed_by_model(family)) == ["ckpt/step1100"]

    family.models["ckpt"]["ready_file"] = "DONE"
    assert "matches no checkpoint that holds DONE" in refusal(family)
    family.write("saves/step900/DONE", "")
    family.write("saves/step1000/DONE", "")

    assert list(owed_by_model(family)) == ["ckpt/step1000"]


def test_a_family_or_one_member_can_be_selected(family):
    assert len(owed_by_model(family, model="ckpt")) == 2
    assert list(owed_by_model(family, model="ckpt/step900")) == ["ckpt/step900"]


def test_a_family_is_regraded_after_its_weights_are_deleted(family):
    run_here(family)
    shutil.rmtree(family.folder / "saves")
    family.benchmark["graders"] = [{"kind": "exact"}]

    attempt = run_here(family).attempt

    assert (attempt.inferred, attempt.graded, attempt.launched) == (0, 40, [])
    assert owed.report(family.run_folder).complete


def test_the_combinations_of_a_matrix_share_one_engine(project):
    project.models.clear()
    project.launched("m", matrix={"temperature": [0, 1.0], "top_p": [0.5]})

    summary = run_here(project)

    passed = {cell.model: cell.passed for cell in summary.cells}
    assert passed == {"m/temperature=0,top_p=0.5": 18, "m/temperature=1.0,top_p=0.5": 0}
    assert (len(project.events("start")), len(project.events("request"))) == (1, 40)
    project.models["m"]["matrix"]["temperature"].append(0.5)
    assert list(owed_by_model(project).values()) == [0, 0, 20]
    assert owed.plan(project.save()).refused is None


def test_a_matrix_reuses_the_answers_of_the_model_that_it_grew_from(project):
    run_here(project)
    project.models["m"]["matrix"] = {"temperature": [0, 0.7]}

    assert owed_by_model(project) == {"m/temperature=0": 0, "m/temperature=0.7": 20}


@pytest.mark.parametrize(
    ("matrix", "words"),
    [({"gpus": [1, 2]}, "takes sampling values"), ({"seed": []}, "is empty"), ({"seed": [1, 1]}, "a second model")],
)
def test_a_bad_matrix_is_named(project, matrix, words):
    project.models["m"]["matrix"] = matrix

    assert words in refusal(project)
