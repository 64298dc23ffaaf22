"""vLLM and SGLang through the real command line, with a stand-in for their program."""

import sys
from pathlib import Path

import pytest

from support.project import Project
from support.servers import ROOT


@pytest.mark.parametrize(("engine", "top_k"), [("vllm", 0), ("sglang", -1)])
def test_a_sweep_runs_on_an_engine_in_another_environment(tmp_path, ray_cluster, engine, top_k):
    project = Project(tmp_path / "sweep", tasks=6)
    project.cluster = ray_cluster
    environment = f'STAND_IN_JOURNAL="{project.journal}" PYTHONPATH="{ROOT / "tests"}"'
    start = f'"{sys.executable}" "{Path(__file__).with_name("stand_in.py")}" {engine} "$@"'
    program = project.write(f"../env/bin/{engine}", f"#!/bin/sh\n{environment} exec {start}\n").resolve()
    program.chmod(0o755)
    project.write("w/model.safetensors", "weights")
    project.models["m"] = {"model": "w", "engine": engine, "executable": f"../env/bin/{engine}", "gpus": 2}
    project.models["m"]["sampling"] = {"temperature": 0, "max_completion_tokens": 8, "top_kk": 0}

    assert 'Did you mean "top_k"?' in project.owed("run", "eval.toml", code=2).stderr
    assert project.events("start") == []

    project.models["m"]["sampling"]["top_k"] = project.models["m"]["sampling"].pop("top_kk")
    (cell,) = project.json("run")["cells"]

    (started,) = project.events("start")
    arguments, seen = started["arguments"], started["environment"]
    assert arguments[0] == "serve"
    assert str(project.folder / "w") in arguments
    assert arguments[arguments.index("--tensor-parallel-size") + 1] == "2"
    assert (seen["PATH"].split(":")[0], seen["DO_NOT_TRACK"]) == (str(program.parent), "1")
    assert len(seen["CUDA_VISIBLE_DEVICES"].split(",")) == 2
    assert {(each["request"]["max_tokens"], each["request"]["top_k"]) for each in project.events("request")} == {
        (8, top_k)
    }
    assert (cell["passed"], cell["counts"]["failed"]) == (4, 1)
    assert [row["passed"] for row in project.export() if row["reasoning"] == "It may be 11"] == [False]
