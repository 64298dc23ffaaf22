"""Grading on a real Ray whose nodes have different packages."""

import json
import subprocess
import sys

import pytest

from support.packages import install
from support.project import finish
from support.ray_head import serve_ray

DRIVER = """
import sys, owed.cli
from owed_runner.grading.graders.python import Python
Python.packages = {"made-up": "1.0"}
sys.path.append(sys.argv.pop(1))
owed.cli.main()
"""
GRADER = "import os\ndef grade(trial): return os.environ.get('TEST_NODE') == 'fit'"


@pytest.mark.slow
def test_only_nodes_with_a_graders_packages_grade(project, tmp_path, monkeypatch):
    right, wrong = install(tmp_path / "right", "1.0"), install(tmp_path / "wrong", "2.0")
    project.write("grader.py", GRADER)
    project.benchmark["graders"] = [{"kind": "python", "function": "grader.py:grade"}]

    def run(code):
        command = [sys.executable, "-c", DRIVER, right, "run", project.save(), "--json", "--address", cluster.address]
        return finish(subprocess.Popen(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE), code, 90)

    with serve_ray(gpus=0) as cluster:
        for name, value in cluster.environment.items():
            monkeypatch.setenv(name, value)
        cluster.add_node("other version", PYTHONPATH=str(wrong))
        assert "so the other nodes do the grading" in run(code=3).stderr
        assert "lacks made-up==1.0" in project.owed("export", "eval.toml").stdout

        cluster.add_node("fit", PYTHONPATH=str(right))
        assert json.loads(run(code=0).stdout)["cells"][0]["passed"] == 20
