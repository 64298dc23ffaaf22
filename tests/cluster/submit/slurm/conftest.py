import pytest

from support.project import Project
from support.servers import wait_until
from support.slurm import serve_slurm


@pytest.fixture(autouse=True)
def no_real_slurm(tmp_path, monkeypatch):
    """Whoever runs the tests may be on a login node."""
    (tmp_path / "empty.conf").touch()
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "empty.conf"))


@pytest.fixture(scope="session")
def slurm_server():
    with serve_slurm() as slurm:
        yield slurm


@pytest.fixture
def slurm(slurm_server, no_real_slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", slurm_server.environment["SLURM_CONF"])
    yield slurm_server
    slurm_server.cancel_all()
    wait_until(lambda: not slurm_server.processes_of_jobs(), "no process of a job is left", 30)


@pytest.fixture
def project(tmp_path):
    """A sweep for Slurm, with no model yet. The name of its folder means something to a shell, and to sbatch."""
    project = Project(tmp_path / """it's "50%j" #1 $(touch x)""", tasks=20)
    project.sweep["slurm"] = {"partition": "gpu"}
    return project
