"""The `[slurm]` table, the job's size and its script. None of this needs Slurm."""

import json
import shlex
import shutil
import subprocess

import pytest

import owed
from owed_cluster.submit.slurm import commands
from owed_cluster.submit.slurm.sizing import size_job
from owed_loaders.store import open_store
from owed_runner.checkpoint import job_file
from owed_runner.checkpoint.attempts import EngineLaunch
from owed_runner.sweep.slurm import SlurmSection
from support.servers import ROOT

SINFO = """\
big*|1-infinite|2-00:00:00|a1|idle|64|gpu:a100:8(S:0-1)
big*|1-infinite|2-00:00:00|a2|mixed|64|gpu:a100:8(S:0-1),shard:a100:80
big*|1-infinite|2-00:00:00|a3|drained|64|gpu:a100:8(S:0-1)
big*|1-infinite|2-00:00:00|h1|allocated|8|lscratch:800,gpu:h100:2(S:0),gpu:1g.10gb:2(S:1)
debug|1|30:00|a1|idle|64|gpu:a100:8(S:0-1)
debug|1|30:00|a2|mixed|64|gpu:a100:8(S:0-1)
dark|1-infinite|infinite|d1|idle*|16|gpu:4
cpu|1-infinite|infinite|c1|idle~|2|(null)
"""


@pytest.fixture
def project(project):
    return project.launched("m", gpus=1)


@pytest.fixture
def size(monkeypatch):
    """Sizes a job for the cluster above. Each model is given as its replicas and the GPUs of each."""
    monkeypatch.delenv("SBATCH_PARTITION", raising=False)
    monkeypatch.setattr(commands, "run", lambda *_: SINFO)

    def sized(models, types=None, **table):
        engines = [EngineLaunch(f"m{n}", "vllm", *each) for n, each in enumerate(models)]
        found = size_job(engines, types or {}, SlurmSection(**table), commands.partitions())
        return found.nodes, found.gpus, found.cpus

    return sized


def script_of(project, **flags):
    return owed.submit(project.save(), print=True, **flags).manifest["script"]


@pytest.mark.parametrize(
    ("models", "table", "expected"),
    [
        ([], {}, (1, 0, 4)),
        ([(2, 0)], {"cpu_partition": "cpu"}, (1, 0, 2)),
        ([(1, 2), (1, 4)], {"cpu_partition": "cpu"}, (1, 6, 24)),
        ([(10, 1)], {}, (2, 5, 20)),
        ([(3, 5)], {}, (2, 5, 20)),  # The third such node is drained.
        ([(9, 8)], {"partition": "debug"}, (1, 8, 32)),
        ([(4, 4), (8, 1)], {"max_gpus": 7}, (1, 7, 28)),
        ([(6, 1)], {"gpus_per_node": 2}, (3, 2, 4)),  # The third node has two CPUs for each GPU.
        ([(2, 2)], {"partition": "dark", "cpus_per_gpu": 8}, (1, 2, 16)),
    ],
)
def test_a_job_asks_for_what_its_replicas_can_use(size, models, table, expected):
    assert size(models, **table) == expected


def test_a_job_has_the_type_of_gpu_that_its_models_name(size, project):
    project.models["m"]["gpu_type"] = "h100"

    assert size([(8, 1)], {"m0": "h100"}) == (1, 2, 4)
    assert "#SBATCH --gpus-per-node=h100:1\n" in script_of(project)


@pytest.mark.parametrize(
    ("models", "table", "message"),
    [
        ([(1, 9)], {}, "m0 needs 9 GPUs a replica, and no node of the partition big has more than 8"),
        ([(1, 8)], {"partition": "cpu"}, "more than 0. Set slurm.partition to one of big, debug"),
        ([(1, 4)], {"types": {"m0": "h100"}}, 'more than 2 of the type "h100"'),
        ([(1, 1), (1, 1)], {"types": {"m0": "h100", "m1": "a100"}}, "one type of GPU"),
        ([(1, 4)], {"max_gpus": 2}, "slurm.max_gpus is 2"),
        ([(1, 4)], {"gpus_per_node": 2}, "slurm.gpus_per_node is 2"),
        ([], {"cpu_partition": "cpus"}, 'slurm.cpu_partition: .* no partition "cpus". Did you mean "cpu"'),
        ([(1, 1)], {"cpu_partition": "cpus"}, 'slurm.cpu_partition: .* no partition "cpus"'),
        ([], {"partition": "bog", "cpu_partition": "cpu"}, 'slurm.partition: .* no partition "bog"'),
        ([], {"partition": "debug", "time": "31m"}, "31 minutes, and the partition debug allows 30"),
    ],
)
def test_a_job_that_could_never_start_is_refused(size, models, table, message):
    with pytest.raises(owed.InputError, match=message):
        size(models, **table)


@pytest.mark.parametrize(
    ("written", "minutes"),
    [(90, 90), ("90", 90), ("90:30", 91), ("04:00:00", 240), ("1-2", 1560), ("1-02:03:00", 1563), ("1.5h", 90)],
)
def test_a_time_is_read_as_sbatch_reads_it(written, minutes):
    assert SlurmSection(time=written).time == minutes


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"partiton": "gpu"}, 'Did you mean "partition"'),
        ({"time": "soon"}, 'slurm.time must be like "04:00:00"'),
        ({"account": "a\ntouch x"}, "slurm.account must be one line"),
        ({"sbatch": ["--mem=1G\ntouch x"]}, "must be one flag"),
        ({"sbatch": ["--mem", "1G"]}, "must be one flag"),
        ({"sbatch": ["-t10"]}, "can't be -t. Set slurm.time"),
        ({"sbatch": ["--gres=tmp:1,gpu:2"]}, "can't be --gres. The plan sizes the job"),
        ({"sbatch": ["--arr=1-2"]}, "--arr may be short for --array"),
        ({"gpu_sbatch": ["--dep=afterok:1"]}, "--dep may be short for --dependency"),
        ({"sbatch": ["-HW"]}, "-HW is several flags"),
        ({"sbatch": ["--dependency=afterok:1?afterok:2"]}, 'can.t hold "[?]"'),
        ({"gpu_sbatch": ["--job-name x"]}, "can't be --job-name"),
        ({"setup": "export HF_TOKEN='hf-value'"}, "holds the value of HF_TOKEN"),
        ({"sbatch": ["--export=ALL,OPENAI_API_KEY=hf-value"]}, "holds the value of OPENAI_API_KEY"),
        ({"setup": ["export https_proxy=http://me:hf-value@proxy"]}, "holds a password"),
        ({"setup": ["login hf-value-Qx81mZr0Lw7Kp2Tn"]}, "holds the value of SOME_TOKEN"),
    ],
)
def test_a_bad_table_is_refused_without_showing_a_secret(project, monkeypatch, table, message):
    monkeypatch.setenv("SOME_TOKEN", "hf-value-Qx81mZr0Lw7Kp2Tn")
    project.sweep["slurm"] = table

    with pytest.raises(owed.InputError, match=message) as refusal:
        script_of(project)

    assert "hf-value" not in str(refusal.value)


def test_the_script_runs_the_setup_and_hands_over_with_names_as_text(project, tmp_path):
    (python := tmp_path / "a python").write_text('#!/bin/sh\nprintf "%s\\0" "$HF_TOKEN" "$@"\n')
    python.chmod(0o755)
    name = "$(touch y) `touch y`; it's"
    project.models[name] = project.models.pop("m")
    project.sweep["slurm"] |= {"python": str(python), "setup": 'export HF_TOKEN="$(echo read)"', "time": "2h"}

    script = project.owed("submit", "eval.toml", "--print", "--model", name).stdout

    done = subprocess.run(["bash"], input=script, text=True, capture_output=True, cwd=tmp_path, check=True)
    token, *words = done.stdout.partition("\n")[2].split("\0")
    given = {flag: words[words.index(flag) + 1] for flag in ("--resume", "--model", "--max-infer")}
    assert (token, given) == ("read", {"--resume": str(project.run_folder), "--model": name, "--max-infer": "20"})
    flags = {shlex.split(line)[1] for line in script.splitlines() if line.startswith("#SBATCH")}
    assert flags >= {"--partition=gpu", "--time=02:00:00", "--gpus-per-node=1", "--signal=B:USR1@90", "--requeue"}
    assert not project.run_folder.exists()


def test_flags_for_gpus_are_left_out_of_a_job_without_any(project):
    project.sweep["slurm"] |= {"sbatch": ["--mem 8G", "-c 2"], "gpu_sbatch": ["-C a100"]}
    with_gpus = script_of(project)
    project.models["m"]["gpus"] = 0

    assert "#SBATCH --mem=8G\n#SBATCH -c2\n#SBATCH -Ca100\n" in with_gpus
    assert "--cpus-per-task" not in with_gpus
    assert not any(text in script_of(project) for text in ("a100", "--gpus-per-node"))


def test_the_table_is_not_in_the_bundle(project):
    before = owed.submit(project.save(), print=True).bundle
    project.sweep["slurm"] = {"account": "other"}

    assert owed.submit(project.save(), print=True).bundle == before


def test_a_flag_chooses_between_two_tables(project):
    project.sweep["kubernetes"] = {"image": "owed", "volumes": [{"claim": "runs", "path": str(project.folder)}]}

    with pytest.raises(owed.InputError, match="Choose one with --slurm or --kubernetes"):
        script_of(project)
    with pytest.raises(owed.InputError, match="Give only one"):
        script_of(project, slurm=True, ray="http://127.0.0.1:1")
    assert script_of(project, slurm=True).startswith("#!/bin/bash\n")
    assert owed.submit(project.save(), print=True, kubernetes=True).manifest["kind"] == "RayJob"


def test_without_sbatch_nothing_is_stored(project, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(owed.InputError, match="sbatch can't be run here"):
        owed.submit(project.save())

    assert not project.run_folder.exists()


def test_only_a_slurm_job_is_stored_in_the_format_that_the_first_release_refuses(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/slurm-job-2", tmp_path, dirs_exist_ok=True)

    job = job_file.read(open_store(str(tmp_path)))

    assert (job.name, str(job.place)) == ("7", "the Slurm cluster lab")
    assert job.place.format == json.loads((tmp_path / "job.json").read_text())["format"] == 2
    assert job_file.ClusterRef(namespace="evals").format == 1
