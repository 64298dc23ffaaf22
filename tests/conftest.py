import os
import uuid
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

# Before anything imports boto3, Ray or the hub's client, so that no test asks a cloud or the hub for anything.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", RAY_USAGE_STATS_ENABLED="0", HF_HUB_OFFLINE="1")
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", WANDB_ERROR_REPORTING="false")
for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3", "RAY_ADDRESS", "OWED_HUB_MIRROR"):
    os.environ.pop(name, None)
# An engine's threads spin while they wait for each other, so beside another test's processes one thread is far faster.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.update(OMP_NUM_THREADS="1", LLAMA_ARG_THREADS="1")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """All of pytest's workers share it, so that lm-eval's index is built once."""
    base = tmp_path_factory.getbasetemp()
    os.environ["OWED_CACHE_DIR"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")


@pytest.fixture(scope="session", autouse=True)
def _hub_cache_is_located():
    """The hub's client locates its cache when it is imported, so import it before any test moves HOME."""
    import_module("huggingface_hub.constants")


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    from support.s3 import serve_s3

    with serve_s3(tmp_path_factory.mktemp("s3")) as settings:
        yield settings


@pytest.fixture
def s3_bucket(s3_server, monkeypatch):
    """The name of a new bucket, with the environment pointed at its server."""
    from owed_loaders.store.s3 import connect

    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    bucket = f"test-{uuid.uuid4().hex[:12]}"
    connect().create_bucket(Bucket=bucket)
    return bucket


@pytest.fixture
def s3_proxy(s3_bucket, monkeypatch):
    """The environment points at it. Set its `treat` to imitate another store."""
    from support.s3_proxy import S3Proxy

    with S3Proxy(lambda conditions: conditions) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        proxy.store = f"s3://{s3_bucket}/runs"
        yield proxy


@pytest.fixture(scope="session")
def ray_cluster():
    """A real Ray with four logical GPUs, for commands to join with --address."""
    from support.ray_head import serve_ray

    with serve_ray() as cluster:
        yield cluster


@pytest.fixture
def endpoint():
    from support.endpoint import Endpoint

    with Endpoint() as running:
        yield running


@pytest.fixture
def project(tmp_path, endpoint):
    """A sweep of 20 sums for one hosted model."""
    from support.project import Project

    return Project(tmp_path / "sweep", tasks=20).hosted("m", endpoint.url)


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    from owed_loaders.store import open_store

    if request.param == "folder":
        return open_store(str(tmp_path / "run"))
    return open_store(f"s3://{request.getfixturevalue('s3_bucket')}/some/run")


@pytest.fixture
def lab(tmp_path):
    from support.agents import Lab

    (tmp_path / "notes").touch()
    return Lab(tmp_path / "sweep", tasks=3)


@pytest.fixture
def totals():
    return """
        def solve(job):
            note(sorted(str(path.relative_to(job.workdir)) for path in job.workdir.rglob("*")))
            return sum(map(int, (job.workdir / "ledger.txt").read_text().split()))
    """


@pytest.fixture(autouse=True)
def _no_step_summary(monkeypatch):
    """In GitHub's CI, the gates of these tests would write to the job's own page."""
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


@pytest.fixture(scope="session")
def bubblewrap():
    from owed_runner.processes.sandbox import Sandbox

    if why := Sandbox().preflight():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
    return Sandbox()


@pytest.fixture
def released_graders(monkeypatch):
    """Gives the built-in extractors and graders the versions that they have in tests/fixtures.

    A stored run then owes no grade, which shows that nothing else in a grade's key has moved.
    """
    from owed_runner.grading.checks import Check
    from owed_runner.grading.extractors.choice import READS_OPTIONS

    def as_released(identity):
        identity = {key: value for key, value in identity.items() if key != READS_OPTIONS}
        return identity | {"version": 2 if identity["kind"] == "math" else 1} if "version" in identity else identity

    extractor, grader = Check.extractor_identity.fget, Check.grader_identity.fget
    monkeypatch.setattr(Check, "extractor_identity", property(lambda check: as_released(extractor(check))))
    monkeypatch.setattr(Check, "grader_identity", property(lambda check: as_released(grader(check))))


@pytest.fixture
def real_model():
    """The folder of the small model that `make demo` downloads."""
    from huggingface_hub import try_to_load_from_cache

    from support.servers import require

    weights = try_to_load_from_cache("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
    is_ready = isinstance(weights, str) and find_spec("transformers")
    require(is_ready, "run `make demo` first: it installs the engine and the model")
    return Path(weights).parent
