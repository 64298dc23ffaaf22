"""What a job does each time that it is started: its real entry point, with the actors in this process."""

import gzip
import json
import sysconfig
import threading
import venv

import pytest

import owed
from owed_loaders.store import open_store
from owed_runner.checkpoint import blobs, lease
from owed_runner.checkpoint.run import LARGE_RUNS
from support import pod
from support.endpoint import add_up, prompt_of, refused
from support.local import run_here
from support.project import sums
from support.servers import free_port

TOO_LONG = refused(400, "This model's maximum context length is 8 tokens.")


def store_of(project):
    return open_store(f"{project.sweep['store']}/eval")


def answering_only(endpoint, count):
    """Tasks after the first `count` meet a server that is down."""
    endpoint.answer = lambda request: add_up(request) if number_of(request) < count else refused(503, "down")


def number_of(request):
    return int(prompt_of(request).split()[-1].partition("+")[0])


@pytest.fixture
def project(project):
    project.models["m"]["max_infra_retries"] = 0
    project.sweep["kubernetes"]["retries"] = 0
    return project


def test_submitting_is_no_attempt(project, queued, stored):
    run_here(project, limit=5)
    project.rows = sums(25)
    before = owed.plan(project.save()), owed.report(project.save()), owed.report(store_of(project).location)

    queued(project)

    assert (owed.plan(project.save()), owed.report(project.save()), owed.report(store_of(project).location)) == before
    assert len([name for name in stored() if "/attempts/" in name]) == 1


def test_a_key_that_is_not_set_here_is_in_the_plan_but_not_logged(project, caplog):
    project.models["m"]["api_key_env"] = "KEY_OF_THE_JOB"

    submission = owed.submit(project.save(), print=True)

    assert any("KEY_OF_THE_JOB" in warning for warning in submission.plan.warnings)
    assert "KEY_OF_THE_JOB" not in caplog.text


def test_a_job_runs_the_bundle_that_was_submitted_whatever_came_since(project, endpoint, queued, start):
    job = queued(project, set="benchmarks.sums.repeats=2")
    project.rows = sums(3, start=100)
    run_here(project)
    queued(project, set="benchmarks.sums.repeats=5")
    endpoint.take()

    assert start(job) == 0

    assert sorted(map(number_of, endpoint.take())) == sorted(2 * list(range(20)))
    assert owed.report(store_of(project).location).cells[0].passed == 36


def test_a_job_runs_a_bundle_in_parts_and_its_format_keeps_an_older_image_out(project, queued, start, monkeypatch):
    monkeypatch.setattr(blobs, "_SMALL_FILE", 50_000)
    monkeypatch.setattr(blobs, "_BLOB_BYTES", 100_000)
    project.rows = [row | {"notes": f"{n} " * 20_000} for n, row in enumerate(project.rows)]

    job = queued(project)

    assert json.loads(store_of(project).get("run.json"))["format"] == LARGE_RUNS
    assert start(job) == 0
    assert [row.task for row in owed.export(store_of(project).location)] == project.rows


def test_a_bundle_that_is_not_there_is_named(project, queued):
    queued(project)

    for digest in ("0" * 32, "../run"):
        with pytest.raises(owed.InputError, match="has no such bundle"):
            owed.run(resume=store_of(project).location, bundle=digest)
    with pytest.raises(owed.InputError, match="needs --resume"):
        owed.run(project.save(), bundle="0" * 32)


def test_answers_from_reuse_from_reach_the_job(project, endpoint, queued, start, tmp_path):
    store, project.sweep["store"] = project.sweep["store"], str(tmp_path / "laptop")
    run_here(project, limit=15)
    project.sweep |= {"store": store, "reuse_from": [str(tmp_path / "laptop/eval")]}
    job = queued(project)
    (tmp_path / "laptop").rename(tmp_path / "closed")
    endpoint.take()

    assert start(job) == 0
    assert sorted(map(number_of, endpoint.take())) == list(range(15, 20))


def test_a_job_buys_no_more_than_was_planned(project, endpoint, queued, start, stored, capsys):
    run_here(project, limit=15)
    job = queued(project)
    for name in store_of(project).sizes("segments"):
        store_of(project).delete(name)
    endpoint.take()

    assert start(job) == 2
    assert (endpoint.take(), "the plan owes 20 answers, and --max-infer is 5" in capsys.readouterr().err) == ([], True)


def test_a_second_start_goes_on_within_the_same_allowance(project, endpoint, queued, start):
    job = queued(project)
    answering_only(endpoint, 12)
    assert start(job) == 3
    endpoint.take()
    endpoint.answer = add_up

    assert start(job) == 0
    assert sorted(map(number_of, endpoint.take())) == list(range(12, 20))


def test_a_second_start_does_not_retry_a_failure_again(project, endpoint, queued, start):
    endpoint.answer = lambda request: TOO_LONG if number_of(request) in (1, 2, 3) else add_up(request)
    run_here(project)
    job = queued(project, retry_failed=True)
    endpoint.answer = lambda request: refused(503, "down") if number_of(request) == 3 else TOO_LONG
    endpoint.take()
    start(job)
    assert sorted(map(number_of, endpoint.take())) == [1, 2, 3]
    endpoint.answer = add_up

    assert start(job) == 0
    assert list(map(number_of, endpoint.take())) == [3]


def test_a_second_start_gets_no_fresh_budget(project, endpoint, queued, start):
    project.models["m"] |= {"prices": {"prompt": 100_000, "completion": 100_000}, "concurrency": 1}
    project.sweep["kubernetes"]["retries"] = 2
    job = queued(project, max_cost=8)

    assert (start(job), len(endpoint.take())) == (3, 8)
    assert (start(job), len(endpoint.take())) == (3, 0)
    assert (start(queued(project, max_cost=8)), len(endpoint.take())) == (3, 8)


def test_work_that_is_still_owed_is_tried_again_until_that_is_in_vain(project, endpoint, queued, start, stored):
    project.sweep["kubernetes"]["retries"] = 9
    seen = set()

    def answer(request):
        number = number_of(request)
        is_down = number == 0 or (number < 5 and number not in seen)
        seen.add(number)
        return refused(503, "down") if is_down else add_up(request)

    endpoint.answer = answer

    assert start(queued(project)) == 3
    attempts = [json.loads(data) for name, data in stored().items() if "/attempts/" in name]
    assert [each["inferred"] for each in attempts] == [15, 4, 0]


@pytest.mark.parametrize("predecessor", ["dead", "still ending"])
def test_a_job_gets_past_its_predecessors_lease(project, endpoint, queued, start, monkeypatch, predecessor):
    job, store = queued(project), store_of(project)
    monkeypatch.setattr(lease, "HEARTBEAT", 0.05)
    if predecessor == "dead":
        monkeypatch.setattr(lease, "STALE_AFTER", 0.3)
        holder = {"token": "t", "user": "u", "host": "h", "pid": 1, "pid_space": "a pod", "process_age": 0, "since": ""}
        store.put(lease.NAME, json.dumps(holder).encode())
    else:
        held, looks = lease.Lease(store, print, threading.Event()).__enter__(), []

        def say(text, *_, **__):
            looks.append(text)
            if len(looks) == 3:  # A plain `owed run` gives up after its first look.
                held.__exit__()

        monkeypatch.setattr(lease.log, "info", say)

    assert (start(job), len(endpoint.take())) == (0, 20)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version=0.", "later=1,version=9.", "submitted by owed 9."),
        ("keys=", "keys=0", "makes other keys"),
        ("after=", "after=x", "Only `owed submit` writes this flag"),
    ],
)
def test_an_incompatible_image_stops_before_it_buys(
    project, endpoint, queued, start, stored, capsys, old, new, message
):
    job = queued(project)
    before = stored()
    job["spec"]["entrypoint"] = job["spec"]["entrypoint"].replace(old, new)

    assert (start(job), endpoint.take(), stored()) == (2, [], before)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("missing", ["KEY", "PACKAGE", "AWS_SECRET_ACCESS_KEY"])
@pytest.mark.usefixtures("on_s3")
def test_secrets_plugins_and_the_store_are_checked_before_any_engine(project, queued, start, monkeypatch, missing):
    project.launched("big", gpus=1).models["m"]["api_key_env"] = "KEY"
    project.write("grader.py", "import os\nos.environ['PACKAGE']\ndef grade(trial): return True")
    project.benchmark["graders"] = [{"kind": "python", "function": "grader.py:grade"}]
    project.sweep["kubernetes"]["retries"] = 2
    for name in ("KEY", "PACKAGE"):
        monkeypatch.setenv(name, "is-there")
    job = queued(project)
    monkeypatch.delenv(missing)

    assert (start(job), project.events("start")) == (2, [])


def test_the_job_resolves_no_weights_again(project, queued, start, tmp_path):
    weights = tmp_path / "weights"
    project.launched("big").models["big"]["model"] = str(weights)
    job = queued(project)
    weights.mkdir()
    (weights / "model.safetensors").write_text("only the cluster has these")

    assert start(job) == 0
    (weights / "model.safetensors").unlink()
    assert owed.plan(project.save()).to_infer == 0


@pytest.mark.usefixtures("on_s3")
def test_no_secret_is_in_a_manifest_or_a_bundle(project, endpoint, queued, stored, s3_server, monkeypatch):
    secrets = {"KEY": "an-api-key-value", "TENANT": "a-tenant-secret", "RAY_AUTH_TOKEN": "a-ray-token-value"}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    project.models["m"] |= {"api_key_env": "KEY", "base_url": endpoint.url + "/${TENANT}"}

    texts = [json.dumps(queued(project)).encode()]
    texts += [gzip.decompress(data) if name.endswith(".gz") else data for name, data in stored().items()]

    assert b"${TENANT}" in b"".join(texts)
    for value in (*secrets.values(), s3_server["AWS_SECRET_ACCESS_KEY"], s3_server["AWS_ACCESS_KEY_ID"]):
        assert value.encode() not in b"".join(texts)


def test_a_job_file_of_a_later_format_is_refused(project, queued):
    queued(project)
    store_of(project).put("job.json", b'{"format": 3}')

    with pytest.raises(owed.InputError, match="says format 3"):
        owed.status(project.save())


def test_strict_sees_no_change_between_the_laptop_and_the_job(project, endpoint, queued, start, monkeypatch):
    project.models["m"]["base_url"] = "${URL}"
    monkeypatch.setenv("URL", endpoint.url)
    run_here(project, limit=5)
    job = queued(project, strict=True, limit=10)
    monkeypatch.setenv("URL", endpoint.url + "/")

    assert (start(job), len(endpoint.take())) == (0, 10)
    assert owed.plan(project.save(), strict=True).refused is None


def test_a_changed_recipe_is_refused_at_submission_and_let_through_in_the_job(project, endpoint, queued, start):
    run_here(project)
    project.models["m"]["sampling"]["temperature"] = 0.5
    with pytest.raises(owed.Refused):
        queued(project)

    assert (start(queued(project, reinfer=True)), len(endpoint.take())) == (0, 40)


def test_a_sweep_in_a_config_map_is_bundled_through_its_links(project, queued, start, tmp_path):
    project.write("helper.py", "RIGHT = True")
    project.write("grader.py", "from helper import RIGHT\ndef grade(trial): return RIGHT")
    project.benchmark["graders"] = [{"kind": "python", "function": "grader.py:grade"}]
    project.save()
    files = project.folder.rename(tmp_path / "files")
    project.folder.mkdir()
    (project.folder / "..data").symlink_to(files.rename(project.folder / "..2026_01_01").name)
    for name in ("helper.py", "grader.py", "eval.toml", "tasks.jsonl"):
        (project.folder / name).symlink_to(f"..data/{name}")

    assert start(queued(project)) == 0
    assert owed.report(store_of(project).location).cells[0].passed == 20


def test_the_driver_moves_to_the_environment_in_which_ray_installed_the_requirements(project, queued, tmp_path):
    home, loaded = tmp_path / "requirements", tmp_path / "loaded"
    venv.create(home)
    packages = next(home.glob("lib/*/site-packages"))
    (packages / "image.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    (packages / "only_in_the_job.py").write_text(f"open({str(loaded)!r}, 'w')")
    project.write("grader.py", "import only_in_the_job\ndef grade(trial): return True")
    project.benchmark["graders"] = [{"kind": "python", "function": "grader.py:grade"}]
    project.sweep["kubernetes"]["requirements"] = ["only-in-the-job"]
    job = queued(project)
    config = json.dumps({"runtime_env": json.loads(job["spec"]["runtimeEnvYAML"])})
    project.environment = {"VIRTUAL_ENV": str(home), "RAY_JOB_CONFIG_JSON_ENV_VAR": config}

    done = project.owed(*pod.arguments(job)[1:], "--address", f"127.0.0.1:{free_port()}", code=2)

    assert (loaded.exists(), "can't join that Ray cluster" in done.stderr) == (True, True)
