"""A model's `gpu_type`: it decides where a replica goes on a real Ray, and is in no key."""

import json

import pytest

import owed
from owed_cluster.labels import GPU_TYPE, RESERVED_WORKER
from support.local import run_here
from support.ray_head import serve_ray


def test_a_gpu_type_is_in_no_key(project):
    run_here(project.launched("big", gpus=1))

    project.models["big"]["gpu_type"] = "NVIDIA-H100-80GB-HBM3"

    plan = owed.plan(project.save())
    assert (plan.to_infer, plan.to_grade) == (0, 0)


@pytest.mark.parametrize(
    ("model", "gpu_type", "message"), [("big", "H100 80GB", "with no spaces"), ("m", "H100", "would ignore")]
)
def test_a_gpu_type_that_can_select_no_node_is_refused(project, model, gpu_type, message):
    project.launched("big", gpus=1).models[model]["gpu_type"] = gpu_type

    with pytest.raises(owed.InputError, match=message):
        owed.plan(project.save())


@pytest.mark.slow
def test_replicas_go_to_nodes_of_their_type_and_others_leave_those_alone(project):
    project.models.clear()
    # The reserved node is the tightest fit for all three models, and has room for only some at a time.
    project.launched("typed", gpus=1, gpu_type="A100").launched("any", gpus=2)
    with serve_ray(gpus=0) as project.cluster:
        reserved = {GPU_TYPE: "H100", RESERVED_WORKER: "true"}
        project.cluster.add_node("reserved", gpus=3, RAY_OVERRIDE_LABELS=json.dumps(reserved))
        project.cluster.add_node("plain", gpus=4)
        refusal = project.owed("run", "eval.toml", code=2).stderr

        project.models["typed"]["gpu_type"] = "H100"
        project.launched("second", gpus=3, gpu_type="H100").owed("run", "eval.toml")

    assert "no node has its gpu_type, A100. Ray calls the GPUs here H100" in refusal
    placed = {(start["engine"], start["node"]) for start in project.events("start")}
    assert placed == {("typed", "reserved"), ("second", "reserved"), ("any", "plain")}
