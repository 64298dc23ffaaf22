import json
import shutil

import pytest

import owed
from support.hub import write_dataset
from support.project import sums


@pytest.fixture
def mirror(project, tmp_path):
    write_dataset(tmp_path / "hub/org/sums", {"main": {"test": project.rows, "train": sums(3, start=50)}})
    project.benchmark.update(source="hf:org/sums", subset="main", split="test", fewshot={"n": 2, "split": "train"})
    return tmp_path / "hub"


def prompts(project):
    return [task.messages for task in owed.tasks(project.save())]


@pytest.mark.parametrize("written", ["../hub", "~/hub", "${DATA}/hub"])
@pytest.mark.parametrize("subset", ["main", "*"])
def test_the_key_serves_tasks_and_examples_and_outranks_the_variable(project, mirror, monkeypatch, written, subset):
    for name, value in {"HOME": mirror.parent, "DATA": mirror.parent, "OWED_HUB_MIRROR": mirror / "gone"}.items():
        monkeypatch.setenv(name, str(value))
    project.sweep["hub_mirror"], project.benchmark["subset"] = written, subset
    found = prompts(project)
    assert len(found) == 20
    assert "What is 50+51?" in json.dumps(found[0])


def test_the_variable_serves_a_source_that_is_named_alone(project, mirror, monkeypatch):
    monkeypatch.chdir(mirror.parent)
    monkeypatch.setenv("OWED_HUB_MIRROR", "hub")
    assert list(owed.tasks("hf:org/sums", split="test")) == project.rows
    assert len(prompts(project)) == 20


@pytest.mark.parametrize(
    ("written", "words"),
    [("gone", "gone is not a folder"), ("${UNSET_NAME}", "UNSET_NAME is not set"), ("s3://b/hub", "not a URL")],
)
def test_a_bad_mirror_is_an_error_only_once_it_is_needed(project, written, words):
    project.sweep["hub_mirror"] = written
    assert len(prompts(project)) == 20
    project.benchmark.update(source="hf:org/sums", split="test")
    with pytest.raises(owed.InputError, match=words):
        prompts(project)


@pytest.mark.slow
def test_a_run_outlives_its_mirror(project, mirror, endpoint):
    project.sweep["hub_mirror"] = str(mirror)
    project.owed("run", "eval.toml")
    bought = len(endpoint.requests)

    moved = mirror.rename(mirror.with_name("moved"))
    del project.sweep["hub_mirror"]
    project.environment["OWED_HUB_MIRROR"] = str(moved)
    project.owed("run", "eval.toml")
    assert len(list(project.run_folder.glob("bundles/*"))) == 1

    shutil.rmtree(moved)
    project.owed("run", "--resume", project.run_folder)
    assert len(endpoint.requests) == bought == 20
    assert "is not a folder" in project.owed("run", "eval.toml", code=2).stderr
