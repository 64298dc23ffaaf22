import pytest

from support.lm_eval_tasks import Engine, project_with_tasks


@pytest.fixture
def engine():
    with Engine() as running:
        yield running


@pytest.fixture
def project(tmp_path, engine):
    return project_with_tasks(tmp_path / "sweep", engine, lm_eval="tasks/write.yaml")
