"""Bad replicas among several, through the installed command."""

import sys
from pathlib import Path

import pytest

from support.project import Project

pytestmark = pytest.mark.slow
_BAD_GPU = f"""
import signal, sys
sys.path.append({str(Path(__file__).parents[1])!r})
from support.endpoint import Endpoint, refused

with Endpoint(int(sys.argv[1])) as endpoint:
    endpoint.answer = lambda _: refused(500, "CUDA error: uncorrectable ECC error")
    signal.pause()
"""


def test_replicas_that_fail_early_leave_their_calls_to_the_sound_one_and_stop_only_a_model_with_none(tmp_path):
    project = Project(tmp_path / "sweep", tasks=60).launched("m", replicas=3, concurrency=4, max_infra_retries=0)
    project.launched("bad", replicas=2, concurrency=4)
    project.models["bad"]["command"] = ["sh", "-c", "echo no such flag; exit 2 # {port}"]
    (tmp_path / "bad_gpu.py").write_text(_BAD_GPU)
    # The first launch exits, the second gives only errors, and the third is slow to load.
    launches = f"""#!/bin/sh
        mkdir {tmp_path}/first && echo no memory left && exit 1
        mkdir {tmp_path}/second && exec {sys.executable} {tmp_path}/bad_gpu.py "$1"
        sleep 2
    """
    project.write("serve.sh", launches + (project.folder / "serve.sh").read_text())

    said = project.owed("run", "eval.toml", code=3).stderr

    assert said.count("A replica of m failed before its first answer, and the others go on") == 2
    assert all(cause in said for cause in ("no memory left", "uncorrectable ECC error", "no such flag"))
    assert "bad stopped: its engine exited with code 2" in said
    assert {(row["model"], row["status"]) for row in project.export()} == {("m", "ok"), ("bad", "owed")}
    assert len(project.events("request")) == 60
