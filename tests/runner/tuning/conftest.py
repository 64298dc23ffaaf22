import contextlib

import pytest

from owed_runner.tuning import folder
from support.project import sums
from support.proposer import better_guidance_each_round, memorises_and_then_generalises


@pytest.fixture
def scripts(project, endpoint):
    """A script for 20 sums is tuned."""
    project.models.clear()
    project.hosted("proposer", endpoint.url, max_infra_retries=0)
    project.write("job.md", "Add the two numbers.")
    project.sweep["tune"] = {"benchmark": "sums", "description": "job.md", "kind": "script", "proposer": "proposer"}
    project.sweep["tune"]["max_rounds"] = 3
    project.tuned = project.folder / "runs" / "eval-tune"
    endpoint.answer = memorises_and_then_generalises
    return project


@pytest.fixture
def guidance(scripts, endpoint):
    """Guidance for a model is tuned, on 40 sums."""
    scripts.hosted("m", endpoint.url, max_infra_retries=0)
    scripts.rows = sums(40, start=100)
    scripts.sweep["tune"] |= {"kind": "guidance", "model": "m"}
    endpoint.answer = better_guidance_each_round
    return scripts


@pytest.fixture
def in_format_1(monkeypatch):
    """Inside `with in_format_1():`, a new tuning begins in the first format."""

    @contextlib.contextmanager
    def patched():
        with monkeypatch.context() as patch:
            patch.setattr(folder, "FORMAT", 1)
            yield

    return patched
