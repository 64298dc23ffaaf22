"""Reading a RayJob as its cluster would."""

import base64
import subprocess

FULL = {
    "gpu_image": "registry.example.com/owed-gpu:0.1",
    "priority_class": "owed-nightly",
    "pod_priority_class": "batch",
    "service_account": "store-role",
    "pull_secrets": ["registry"],
    "requirements": ["sympy>=1.14"],
    "env": {"LEVEL": 3, "SHORT": "y", "SIZE": "1e3", "HF_TOKEN": {"secret": "hub", "key": "token"}},
    "elastic": True,
    "cpu": 2,
    "memory": "8Gi",
    "cpu_workers": 2,
    "cpu_per_gpu": "1500m",
    "memory_per_gpu": "20Gi",
    "node_selector": {"pool": "research"},
    "gpu_node_selector": {"gpu": "h100"},
    "tolerations": [{"key": "team", "value": "evals"}],
    "gpu_tolerations": [{"key": "spot", "effect": "NoExecute", "seconds": 5}],
    "volumes": [
        {"claim": "data", "path": "/data", "read_only": True},
        {"claim": "data", "path": "/b", "sub_path": "b"},
    ],
    "model_cache": "models",
    "deadline": "12h",
    "restarts": 1,
    "patch": {"metadata": {"labels": {"team": "evals"}}, "spec": {"ttlSecondsAfterFinished": 5}},
    "pod_patch": {"metadata": {"labels": {"cost": "evals"}}, "spec": {"containers": [{"name": "ray", "tty": True}]}},
}
"""Every key of `[kubernetes]` that shapes a pod."""


def groups(job):
    return job["spec"]["rayClusterSpec"].get("workerGroupSpecs", [])


def templates(job):
    """The pod templates of a job: the head's first, and then the workers'."""
    head = job["spec"]["rayClusterSpec"]["headGroupSpec"]
    return [each["template"] for each in (head, *groups(job))]


def container(template):
    return template["spec"]["containers"][0]


def shapes(job):
    """The number of workers, and the GPUs of each, for every group."""
    limits = [container(each["template"])["resources"]["limits"] for each in groups(job)]
    return [
        (each["replicas"], int(own.get("nvidia.com/gpu", 0))) for each, own in zip(groups(job), limits, strict=True)
    ]


def variables(template, secrets=None):
    """A pod's environment variables. `secrets` holds the `data` of each Secret, by its name."""
    found = {}
    for source in container(template).get("envFrom", []) if secrets else []:
        found |= {key: base64.b64decode(value).decode() for key, value in secrets[source["secretRef"]["name"]].items()}
    return found | {each["name"]: each.get("value") for each in container(template)["env"]}


def arguments(job):
    """The arguments of the job's driver: its entry point, as the shell that Ray starts splits it."""
    line = job["spec"]["entrypoint"]
    split = subprocess.run(["sh", "-c", f"printf '%s\\0' {line} ;"], capture_output=True, check=True)
    return split.stdout.decode().split("\0")[:-1]
