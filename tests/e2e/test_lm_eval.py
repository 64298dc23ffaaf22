"""lm-eval's tasks through the installed command: beside lm-eval itself, killed, and on tasks of other shapes."""

import json
import os
import subprocess
import sys
import threading

import pyarrow.parquet as pq
import pytest

import owed
from support.hub import write_dataset
from support.lm_eval_tasks import Engine, project_with_tasks
from support.real_engines import keys_for
from support.servers import ROOT, shared_data, wait_until

pytestmark = pytest.mark.slow
OTHER_TASKS = {
    "arc_easy": "acc_norm,none",
    "truthfulqa_mc1": "acc,none",
    "hendrycks_math500": "exact_match,none",
    "aime24": "exact_match,none",
    "mmlu_anatomy_generative": "exact_match,get_response",
    "mmlu_anatomy_continuation": "acc,none",
    "mmlu_flan_cot_fewshot_anatomy": "exact_match,get-answer",
    "mmlu_flan_cot_zeroshot_anatomy": "exact_match,flexible-extract",
    "mmlu_flan_n_shot_generative_anatomy": "exact_match,flexible-extract",
    "mmlu_flan_n_shot_loglikelihood_anatomy": "acc,none",
    "gsm8k_cot_self_consistency": "exact_match,maj@64",
}


@pytest.fixture
def engine():
    with Engine() as running:
        yield running


@pytest.fixture
def project(tmp_path, engine, ray_cluster):
    project = project_with_tasks(tmp_path / "sweep", engine, lm_eval="tasks/everything.yaml", fewshot=1)
    project.cluster = ray_cluster
    return project


def test_a_real_model_gives_lm_evals_own_answers_for_every_output_type(monkeypatch):
    """The short context cuts gsm8k's prompts, and gives wikitext several windows."""
    keys_for("transformers")  # It skips if the engine or the model is missing.
    command = [sys.executable, ROOT / "benchmarks/parity.py", "--data", shared_data("hub"), "--limit=1"]
    command += ["--context-length=256", "--gen-kwargs=max_gen_toks=12", "arc_easy,lambada_openai,wikitext,gsm8k"]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    done = subprocess.run([*command, "--cache", os.environ["OWED_CACHE_DIR"]], capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    _, _, documents, prompts, _, texts, figures, *_ = map(str.strip, done.stdout.splitlines()[-1].split("|"))
    assert (documents, prompts, texts, figures) == ("4", "7 of 7", "1 of 1", "9 of 9")


def test_a_run_that_is_killed_halfway_ends_with_the_same_figures(project, engine):
    project.models["m"]["concurrency"] = 2
    (whole,) = project.json("run")["cells"]
    in_all, project.sweep["name"] = len(engine.generated), "killed"
    engine.generated.clear()
    is_killed, complete = threading.Event(), engine.routes["/v1/completions"]

    def only_half(request):
        if len(engine.generated) >= in_all // 2:
            is_killed.wait(200)
        return complete(request)

    engine.routes["/v1/completions"] = only_half
    process = project.start("run", "eval.toml")
    try:
        wait_until(lambda: len(engine.generated) >= in_all // 2, "it is halfway")
        wait_until(lambda: owed.status(project.folder / "runs/killed").cells[0].answered, "answers are stored")
    finally:
        process.kill()
        process.communicate()
        is_killed.set()

    resumed = json.loads(project.owed("run", "--resume", "runs/killed", "--json").stdout)

    (cell,) = resumed["cells"]
    assert 0 < resumed["attempt"]["inferred"] < whole["scored"]
    assert (cell["lm_eval"], cell["metrics"], cell["ci95"]) == (whole["lm_eval"], whole["metrics"], whole["ci95"])


def test_tasks_of_other_shapes_are_planned_and_graded(project, tmp_path):
    shared, hub = shared_data("hub"), tmp_path / "hub"
    # Two of the FLAN tasks read a split of MMLU that the shared data leaves out.
    dev, test = (pq.read_table(shared / f"cais/mmlu/anatomy/{name}.parquet").to_pylist() for name in ("dev", "test"))
    write_dataset(hub / "cais/mmlu", {"anatomy": {"dev": dev, "validation": dev, "test": test}})
    for owner in (each for each in shared.iterdir() if each.name != "cais"):
        (hub / owner.name).symlink_to(owner)
    project.sweep["hub_mirror"] = str(hub)
    project.sweep["benchmarks"] = {"b": {"lm_eval": list(OTHER_TASKS), "limit": 2, "gen_kwargs": {"max_gen_toks": 64}}}

    planned = project.json("plan")["to_infer"]
    (cell,) = project.json("run")["cells"]

    assert planned == cell["scored"] == 2 * len(OTHER_TASKS)
    for task, figure in OTHER_TASKS.items():
        assert 0 <= cell["lm_eval"]["results"][task][figure] <= 1
