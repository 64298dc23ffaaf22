"""What a job's pods are given, as a real API server admits them, and the rest of k8s/."""

import json
import re
import shutil
import socket

import pytest

import owed
from support import pod
from support.kube import submitted
from support.local import run_here
from support.servers import ROOT

pytestmark = pytest.mark.slow
TOKEN_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"
CONFINED = """
import multiprocessing, os, socket
assert {{{{ answer }}}} == {{{{ extracted }}}}
open("own", "w").write("a file of its own")
multiprocessing.Lock()
for forbidden in (
    lambda: open({outside!r}),
    lambda: open({outside!r} + ".new", "w"),
    lambda: open(f"/proc/{{os.getppid()}}/environ"),
    lambda: socket.create_connection(("127.0.0.1", {port})),
):
    try:
        forbidden()
    except PermissionError:
        continue
    raise SystemExit("it was allowed")
"""


def admitted(kube, template):
    """The pod that the API server makes of a template, with what its admission controllers add."""
    metadata = template["metadata"] | {"generateName": "p"}
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
    return json.loads(kube.create(manifest, "--dry-run=server", "-o", "json").stdout)


def volume_at(template, container, path):
    names = [mount["name"] for mount in container["volumeMounts"] if mount["mountPath"] == path]
    return next((volume for volume in template["spec"]["volumes"] if volume["name"] in names), None)


def test_any_user_gets_a_home_and_room_for_weights_and_no_service_variables(project, kube):
    project.launched("big", gpus=2).sweep["kubernetes"]["run_as_user"] = 54321
    submitted(project)

    head, worker = (admitted(kube, each) for each in pod.templates(kube.jobs()[0]))

    for each in (head, worker):
        variables = pod.variables(each)
        assert "emptyDir" in volume_at(each, pod.container(each), variables["HOME"])
        assert (each["spec"]["enableServiceLinks"], bool(variables["USER"])) == (False, True)
    assert pod.container(worker)["resources"]["requests"]["ephemeral-storage"] == "100Gi"
    assert volume_at(head, pod.container(head), f"{pod.variables(head)['HOME']}/ray_bootstrap_config.yaml")


def test_the_gpu_image_is_the_engines_own_at_a_pinned_version():
    text = (ROOT / "k8s/Dockerfile.gpu").read_text()
    arguments = dict(re.findall(r"^ARG (\w+)=(.*)", text, re.MULTILINE))

    last_stage = re.findall(r"^FROM \$\{(\w+)\}", text, re.MULTILINE)[-1]

    assert re.fullmatch(r"vllm/vllm-openai:v\d+\.\d+\.\d+", arguments[last_stage])


def test_only_the_autoscaler_gets_a_token_and_it_outwaits_the_start(project, kube):
    project.launched("big", gpus=1).sweep["kubernetes"] |= {"elastic": True, "start_timeout": "1h"}
    submitted(project)
    (job,) = kube.jobs()
    options = job["spec"]["rayClusterSpec"]["autoscalerOptions"]
    head, worker = pod.templates(job)
    own = {key: options[key] for key in ("env", "volumeMounts", "securityContext")}
    head["spec"]["containers"].append({"name": "autoscaler", "image": "owed", **own})  # As KubeRay does.

    head, worker = admitted(kube, head), admitted(kube, worker)

    ray, autoscaler = head["spec"]["containers"]
    token = volume_at(head, autoscaler, TOKEN_FOLDER)
    assert "serviceAccountToken" in token["projected"]["sources"][0]
    assert not {each["name"] for each in ray["volumeMounts"]} & {each["name"] for each in autoscaler["volumeMounts"]}
    assert (volume_at(head, ray, TOKEN_FOLDER), "serviceAccountToken" in json.dumps(worker)) == (None, False)
    assert options["idleTimeoutSeconds"] > job["spec"]["preRunningDeadlineSeconds"] == 3600


def test_a_cancelled_driver_has_twenty_seconds_to_save(project, kube):
    submitted(project)

    head = admitted(kube, pod.templates(kube.jobs()[0])[0])

    assert pod.variables(head)["RAY_JOB_STOP_WAIT_TIME_S"] == "20"
    assert head["spec"]["terminationGracePeriodSeconds"] > 20


def test_the_documented_sandbox_needs_no_privilege_and_confines_programs(project, kube, tmp_path, caplog):
    advice = re.search(r"sandbox = (\[.*\])", (ROOT / "docs/kubernetes.md").read_text())
    (outside := tmp_path / "secret").write_text("not for programs")
    project.rows = project.rows[5:10]
    project.save()
    shutil.copy(ROOT / "k8s/landlock.py", project.folder)
    with socket.create_server(("127.0.0.1", 0)) as server:
        program = CONFINED.format(outside=str(outside), port=server.getsockname()[1])
        project.benchmark["graders"] = [{"kind": "code", "program": program, "sandbox": json.loads(advice[1])}]
        if warnings := owed.plan(project.save()).warnings:
            assert "with Landlock enabled" in warnings[0]
            pytest.skip("this kernel has no Landlock")

        assert (submitted(project).created, "security policy" in caplog.text) == (True, False)
        (cell,) = run_here(project).cells

    assert (cell.scored, cell.passed) == (5, 4)


def test_a_model_gets_workers_of_its_gpu_type(project, kube):
    project.launched("typed", gpus=2, gpu_type="NVIDIA_H100.80GB").launched("any", gpus=1)
    project.sweep["kubernetes"] |= {"gpu_node_selector": {"pool": "gpus"}}
    submitted(project)

    typed, plain = pod.groups(kube.jobs()[0])

    selectors = [admitted(kube, each["template"])["spec"]["nodeSelector"] for each in (typed, plain)]
    assert selectors == [{"pool": "gpus", "nvidia.com/gpu.product": "NVIDIA_H100.80GB"}, {"pool": "gpus"}]
    assert re.fullmatch("gpu-2-nvidia-h100-80gb-[0-9a-f]{4}", typed["groupName"])
    assert [each["labels"].get("ray.io/accelerator-type") for each in (typed, plain)] == ["NVIDIA_H100.80GB", None]


def test_the_network_policy_covers_a_jobs_pods_and_lets_in_only_them_and_kuberay(project, kube):
    submitted(project.launched("big", gpus=1))
    policy = json.loads(kube.kubectl("get", "networkpolicy", "owed-jobs", "-o", "json").stdout)["spec"]

    own, operator = policy["ingress"]

    for template in pod.templates(kube.jobs()[0]):
        assert policy["podSelector"]["matchLabels"].items() <= template["metadata"]["labels"].items()
    assert own == {"from": [{"podSelector": policy["podSelector"]}]}
    assert operator["ports"] == [{"port": 8265, "protocol": "TCP"}]
