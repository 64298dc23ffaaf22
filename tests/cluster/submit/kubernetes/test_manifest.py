"""`owed submit --print`: what the job is, and what is refused with no cluster asked."""

import json
import re

import pytest
import yaml

import owed
from support import pod
from support.local import run_here
from support.servers import free_port


def printed(project, **flags):
    return owed.submit(project.save(), print=True, **flags).manifest


@pytest.mark.usefixtures("on_s3")
def test_print_writes_the_manifest_alone_and_changes_nothing(project, stored):
    project.launched("big", gpus=2).sweep["kubernetes"] |= pod.FULL
    project.save()
    before = project.files()

    done = project.owed("submit", "eval.toml", "--print", save=False)

    assert (stored(), project.files()) == ({}, before)
    assert yaml.safe_load(done.stdout) == printed(project)
    assert {'value: "y"', 'value: "1e3"'} <= set(map(str.strip, done.stdout.splitlines()))
    assert "20 to infer" in done.stderr


def test_print_of_a_refused_plan_leaves_standard_output_empty(project):
    done = project.owed("submit", "eval.toml", "--print", "--max-infer", 3, code=2)

    assert (done.stdout, "--max-infer is 3" in done.stderr) == ("", True)


@pytest.mark.parametrize(
    ("models", "max_gpus", "expected"),
    [
        ([(1, 4, 5)], None, [(4, 1)]),
        ([(1, 8, 8)], 8, [(3, 1)]),
        ([(1, 8, 1)], 6, [(6, 1)]),
        ([(2, 4, 1)], 7, [(3, 2)]),
        ([(1, 8, 1), (4, 1, 1)], 6, [(1, 4), (2, 1)]),
        ([(4, 2, 1), (2, 2, 1)], 4, [(1, 4)]),
        ([(2, 1, 1), (2, 1, 1), (0, 3, 1)], 8, [(2, 2)]),
        ([(0, 2, 1)], 0, []),
    ],
)
def test_gpu_workers_are_those_that_the_owed_calls_can_use(project, models, max_gpus, expected):
    for number, (gpus, replicas, concurrency) in enumerate(models):
        project.launched(f"m{number}", gpus=gpus, replicas=replicas, concurrency=concurrency)
    project.sweep["kubernetes"] |= {} if max_gpus is None else {"max_gpus": max_gpus}

    assert pod.shapes(printed(project)) == expected


@pytest.mark.parametrize(
    ("max_gpus", "expected"),
    [
        (None, {"gpu-4-h100": 2, "gpu-2": 2, "gpu-1-a100": 2}),
        (8, {"gpu-4-h100": 1, "gpu-2": 1, "gpu-1-a100": 2}),
        (5, {"gpu-4-h100": 1, "gpu-1-a100": 1}),
        (4, None),
    ],
)
def test_each_gpu_type_gets_a_worker_before_any_gets_two(project, max_gpus, expected):
    for name, keys in {"h": {"gpus": 4, "gpu_type": "H100"}, "a": {"gpus": 1, "gpu_type": "A100"}, "any": {}}.items():
        project.launched(name, replicas=2, concurrency=1, **{"gpus": 2} | keys)
    project.sweep["kubernetes"] |= {} if max_gpus is None else {"max_gpus": max_gpus}

    if expected is None:
        with pytest.raises(owed.InputError, match="a worker for each gpu_type, the job needs 5 GPUs"):
            printed(project)
    else:
        assert {each["groupName"]: each["replicas"] for each in pod.groups(printed(project))} == expected


@pytest.mark.parametrize(
    ("gpus", "table", "expected"),
    [
        (2, {}, [None, "100Gi"]),
        (0, {}, ["50Gi"]),
        (2, {"model_cache": "models"}, [None, None]),
        (2, {"disk_per_gpu": 0}, [None, None]),
        (2, {"disk": "5Gi", "disk_per_gpu": "1.5Ti", "model_cache": "models"}, ["5Gi", "3.0Ti"]),
    ],
)
def test_the_pods_that_download_weights_request_disk(project, gpus, table, expected):
    project.launched("big", gpus=gpus).sweep["kubernetes"] |= table

    requests = [pod.container(each)["resources"]["requests"] for each in pod.templates(printed(project))]

    assert [each.get("ephemeral-storage") for each in requests] == expected


def test_a_changed_grader_takes_no_gpu_and_an_unchanged_sweep_no_job(project, tmp_path):
    project.launched("big", gpus=2).sweep["kubernetes"] |= {"elastic": True, "gpu_image": "gpu-image"}
    group = {"groupName": "gpu-2", "idleTimeoutSeconds": 9}
    project.sweep["kubernetes"]["patch"] = {"spec": {"rayClusterSpec": {"workerGroupSpecs": [group]}}}
    assert [each["idleTimeoutSeconds"] for each in pod.groups(printed(project))] == [9]
    run_here(project)

    assert project.owed("submit", "eval.toml", "--print").stdout == ""
    assert "no job is needed" in project.owed("submit", "eval.toml").stdout

    project.benchmark["graders"] = [{"kind": "exact"}]
    job = printed(project)
    assert not re.search("gpu|elastic|Autoscaling|workerGroupSpecs", json.dumps(job).replace(str(tmp_path), ""))
    assert "--max-infer 0" in job["spec"]["entrypoint"]


def test_a_judge_that_is_owed_calls_gets_gpus(project):
    run_here(project)
    project.launched("judge", gpus=2)
    project.benchmark["graders"] = [{"kind": "judge", "model": "judge", "rubric": "Is it right?"}]

    assert pod.shapes(printed(project)) == [(1, 2)]


@pytest.mark.usefixtures("on_s3")
def test_the_table_shapes_every_pod(project):
    project.launched("big", gpus=2).sweep["kubernetes"] |= pod.FULL | {"owner": "ada"}

    job = printed(project)

    head, gpu, cpu = pod.templates(job)
    shared = {"app.kubernetes.io/managed-by": "owed", "owed/owner": "ada"}
    assert job["metadata"]["labels"] == {
        **shared,
        "kueue.x-k8s.io/queue-name": "research",
        "kueue.x-k8s.io/priority-class": "owed-nightly",
        "team": "evals",
    }
    limits = {"activeDeadlineSeconds": 43200, "backoffLimit": 1, "ttlSecondsAfterFinished": 5}
    assert limits.items() <= job["spec"].items()
    assert yaml.safe_load(job["spec"]["runtimeEnvYAML"]) == {"pip": ["sympy>=1.14"]}
    assert pod.container(gpu)["resources"]["requests"] == {"cpu": "3000m", "memory": "40Gi", "nvidia.com/gpu": "2"}
    assert ["gpu" in pod.container(each)["image"] for each in pod.templates(job)] == [False, True, False]
    assert [each["key"] for each in gpu["spec"]["tolerations"]] == ["team", "spot", "nvidia.com/gpu"]
    assert (gpu["spec"]["nodeSelector"], len(head["spec"]["tolerations"])) == ({"pool": "research", "gpu": "h100"}, 1)
    for each in (head, gpu, cpu):
        assert each["spec"]["serviceAccountName"] == "store-role"
        assert each["metadata"]["labels"] == shared | {"cost": "evals"}
        assert (each["spec"]["imagePullSecrets"], len(each["spec"]["containers"])) == ([{"name": "registry"}], 1)
        assert {"HF_HOME": "/model-cache", "LEVEL": "3", "HF_TOKEN": None}.items() <= pod.variables(each).items()
        mounted = [mount["mountPath"] for mount in pod.container(each)["volumeMounts"]]
        assert mounted[:4] == ["/data", "/b", "/model-cache", pod.variables(each)["HOME"]]
        assert pod.container(each)["envFrom"] == [{"secretRef": {"name": "s3-credentials"}}]
        assert pod.container(each)["tty"]


@pytest.mark.parametrize("elastic", [False, True])
def test_only_an_elastic_job_lets_its_gpu_workers_go(project, elastic):
    project.launched("big", gpus=1, replicas=2, concurrency=1).sweep["kubernetes"]["elastic"] = elastic

    job = printed(project)

    assert [(each["minReplicas"], each["maxReplicas"]) for each in pod.groups(job)] == [(0 if elastic else 2, 2)]
    assert [each["labels"] for each in pod.groups(job)] == [{"owed-elastic": str(elastic).lower()}]
    assert job["spec"]["rayClusterSpec"].get("enableInTreeAutoscaling", False) == elastic
    assert ("kueue.x-k8s.io/elastic-job" in job["metadata"]["annotations"]) == elastic
    assert job["spec"]["shutdownAfterJobFinishes"]


ODD_NAMES = [
    "My Run",
    "my run",
    "my-run",
    'it\'s "x"',
    "$HOME `id` $(id) $$; a",
    "-",
    "評価",
    "x" * 100,
    "x" * 99 + "y",
]


def test_odd_names_give_valid_distinct_jobs_and_stay_text(project, endpoint):
    names = set()
    for name in ODD_NAMES:
        project.sweep["name"] = name
        job = printed(project.hosted(name, endpoint.url), model=name)

        words = pod.arguments(job)
        assert words[:4] == ["owed", "run", "--resume", f"{project.sweep['store']}/{name}"]
        assert words[words.index("--model") + 1] == name
        assert re.fullmatch("[a-z][a-z0-9-]{0,45}[a-z0-9]", job["metadata"]["name"])
        names.add(job["metadata"]["name"])
    assert len(names) == len(ODD_NAMES)


def test_the_entry_point_has_the_flags_that_were_given(project):
    project.models["m"]["prices"] = {"prompt": 1}
    flags = {"limit": 5, "reinfer": True, "strict": True, "retry_failed": True, "fail_fast": True, "benchmark": "sums"}

    line = printed(project, max_cost=2.5, max_gpu_hours=1, **flags)["spec"]["entrypoint"]

    assert "--benchmark sums --limit 5 --max-infer 5 --max-cost 2.5 --max-gpu-hours 1 " in line
    assert "--reinfer --strict --retry-failed --fail-fast" in line
    assert "--max-infer 99 " in printed(project, max_infer=99)["spec"]["entrypoint"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"image": None}, "kubernetes.image is missing"),
        ({"max_gpus": 1}, "the model big needs 2 GPUs a replica, and kubernetes.max_gpus is 1"),
        ({"namespace": "My Evals"}, "kubernetes.namespace.*small letters"),
        ({"memory": "16"}, "kubernetes.memory.*with its unit"),
        ({"deadline": "soon"}, "kubernetes.deadline"),
        ({"start_timeout": 0}, "kubernetes.start_timeout"),
        ({"disk_per_gpu": 100}, "kubernetes.disk_per_gpu.*with its unit"),
        ({"run_as_user": 0}, "kubernetes.run_as_user"),
        ({"secret": ["a"]}, 'Did you mean "secrets"'),
        ({"env": {"HF_TOKEN": "a-secret-value"}}, "gives HF_TOKEN a secret value"),
        ({"env": {"PASS": "a-secret-value"}}, "kubernetes.env.PASS is an API key"),
        ({"requirements": ["--index-url https://me:a-secret-value@example.com"]}, "holds a login"),
        ({"requirements": ["$(id)"]}, "would reach a command line"),
        ({"requirements": "missing.txt"}, "missing.txt can't be read"),
        ({"patch": {"metadata": {"name": "mine"}}}, "name or namespace"),
        ({"pod_patch": {"spec": {"containers": 3}}}, "leaves no valid pods"),
    ],
)
def test_a_table_that_cant_work_is_refused(project, table, message):
    project.launched("big", gpus=2).models["m"]["api_key_env"] = "PASS"
    project.sweep["kubernetes"] = {
        key: value for key, value in (project.sweep["kubernetes"] | table).items() if value is not None
    }

    with pytest.raises(owed.InputError, match=message) as refusal:
        printed(project)

    assert "a-secret-value" not in str(refusal.value)


def test_a_folder_store_must_be_on_a_volume_that_pods_can_write(project, tmp_path):
    project.sweep["store"], table = str(tmp_path / "data/runs"), project.sweep["kubernetes"]
    volume = {"claim": "data", "path": str(tmp_path / "data")}
    for table["volumes"] in ([], [volume | {"path": str(tmp_path / "dat")}], [volume | {"read_only": True}]):
        with pytest.raises(owed.InputError, match="a local folder on no volume"):
            printed(project)

    table["volumes"] = [volume]
    assert pod.arguments(printed(project))[3] == str(tmp_path / "data/runs/eval")
    assert not (tmp_path / "data").exists()


@pytest.mark.usefixtures("on_s3")
def test_a_store_on_loopback_only_draws_a_warning(project, s3_server, caplog):
    assert pod.variables(pod.templates(printed(project))[0])["AWS_ENDPOINT_URL"] == s3_server["AWS_ENDPOINT_URL"]
    assert "the store's endpoint" in caplog.text
    caplog.clear()

    project.sweep["kubernetes"]["env"] = {"AWS_ENDPOINT_URL": "http://minio.storage:9000"}
    assert pod.variables(pod.templates(printed(project))[0])["AWS_ENDPOINT_URL"] == "http://minio.storage:9000"
    assert "the store's endpoint" not in caplog.text


@pytest.mark.usefixtures("on_s3")
def test_a_reference_in_env_stays_text_and_draws_a_warning(project, caplog):
    project.sweep["kubernetes"]["env"] = {"URL": "${URL}"}

    assert pod.variables(pod.templates(printed(project))[0])["URL"] == "${URL}"
    assert "kubernetes.env.URL is not filled in" in caplog.text


def test_a_plugin_may_import_what_only_the_job_installs(project):
    project.write("grader.py", "import only_in_the_job\ndef grade(trial): return True")
    project.benchmark["graders"] = [{"kind": "python", "function": "grader.py:grade"}]
    with pytest.raises(owed.InputError, match=r"list it in kubernetes\.requirements"):
        printed(project)

    project.write("needs.txt", "# for the grader\nonly-in-the-job==1  # pinned\n")
    project.sweep["kubernetes"]["requirements"] = "needs.txt"
    assert yaml.safe_load(printed(project)["spec"]["runtimeEnvYAML"]) == {"pip": ["only-in-the-job==1"]}


@pytest.mark.usefixtures("on_s3")
def test_what_is_no_ray_jobs_server_is_named(project, endpoint, stored):
    urls = {
        "ray://127.0.0.1:10001": "must be the URL of a Ray dashboard",
        "": "must be the URL of a Ray dashboard",
        "http://me:secret@127.0.0.1": "holds a login",
        f"127.0.0.1:{free_port()}": "can't be reached",
        endpoint.url: "Check that it is a Ray dashboard",
    }
    for url, message in urls.items():
        with pytest.raises(owed.InputError, match=message):
            owed.submit(project.save(), ray=url)

    assert printed(project, ray=f"127.0.0.1:{free_port()}")["entrypoint"].startswith("owed run --resume s3://")
    assert stored() == {}


def test_a_ray_jobs_server_gets_the_requirements_retries_and_plain_variables_of_the_table(project):
    project.sweep["kubernetes"] |= pod.FULL | {"retries": 7}

    job = printed(project, ray=f"127.0.0.1:{free_port()}")

    variables = {"RAY_JOB_STOP_WAIT_TIME_S": "20", "LEVEL": "3", "SHORT": "y", "SIZE": "1e3"}
    assert job["runtime_env"] == {"env_vars": variables, "pip": ["sympy>=1.14"]}
    assert job["entrypoint"].endswith(",retries=7")


def test_the_settings_digest_is_that_of_earlier_releases(project):
    """If it moved, `--replace` would cancel a job that an earlier release submitted with the same settings."""
    project.sweep["kubernetes"] = pod.FULL | {"queue": "research"}

    job = printed(project, ray=f"127.0.0.1:{free_port()}", limit=5)

    assert job["metadata"]["owed/settings"] == "22c42f4b38d2a6d7"


def test_each_newer_setting_is_in_the_settings_digest(project):
    plain, digests = project.sweep["kubernetes"], set()
    tables = [{}, {"restarts": 0}, {"restarts": 5}, {"start_timeout": "1h"}, {"disk_per_gpu": 0}, {"keep": "1d"}]
    for table in tables:
        project.sweep["kubernetes"] = plain | table
        digests.add(printed(project)["metadata"]["annotations"]["owed/settings"])

    assert len(digests) == len(tables)


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"namespace": "a/b"}, "is no namespace"), ({"namespace": "a", "slurm": True}, "are for Kubernetes")],
)
def test_jobs_refuses_flags_that_name_no_cluster(flags, message):
    with pytest.raises(owed.InputError, match=message):
        owed.jobs(**flags)
