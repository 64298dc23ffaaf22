"""`differs_from = "previous"`."""

import pytest

import owed
from support.local import run_here
from support.project import sums


@pytest.fixture
def family(project):
    """Its checkpoints all give the same answers, so 250 tasks show that two are equal."""
    project.models.clear()
    project.rows = sums(400)
    project.launched("ckpt", model="saves/step*").benchmark["stop_when"] = {"differs_from": "previous", "margin": 0.025}
    return project


def run_with(project, *steps):
    for step in steps:
        project.write(f"saves/step{step}/model.safetensors", f"weights at {step}")
    summary = run_here(project)
    assert summary.complete
    return [(cell.stopping.against, cell.stopping.outcome, cell.scored) for cell in summary.cells]


def test_each_checkpoint_is_compared_with_the_one_before(family):
    assert run_with(family, 900) == [(None, None, 50)]

    assert run_with(family, 1000, 1100) == [
        (None, None, 250),
        ("ckpt/step900", "equal", 250),
        ("ckpt/step1000", "equal", 250),
    ]


def test_a_checkpoint_is_bought_whole_if_its_retired_predecessor_has_too_few_answers(family):
    family.models["ckpt"]["latest"] = 1
    run_with(family, 900)

    assert run_with(family, 1000)[1] == ("ckpt/step900", None, 400)
    assert run_with(family, 1100)[2] == ("ckpt/step1000", "equal", 250)
    assert owed.status(family.save()).complete
