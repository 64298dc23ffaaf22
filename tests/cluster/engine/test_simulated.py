"""Seeds, keys, slots and stalls, on engines that simulated.py stands in for."""

import resource
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil
import pytest

from owed_runner.lifecycle.opening import Target, opened
from support.gguf_file import gguf_bytes
from support.local import run_here
from support.project import Project, finish, sums
from support.servers import ROOT, wait_until


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "sweep", tasks=2)
    project.write("w/model.safetensors", "weights")
    (project.folder / "w.gguf").write_bytes(gguf_bytes())
    return project


def add_model(project, name, engine, wrapped=False, **keys):
    """A model on a simulated engine, which is either named or `wrapped` in a command."""
    start = f'"{sys.executable}" "{Path(__file__).with_name("simulated.py")}" {engine} "{project.journal}" "$@"'
    program = project.write(f"../bin/{name}", f'#!/bin/sh\nPYTHONPATH="{ROOT / "tests"}" exec {start}\n').resolve()
    program.chmod(0o755)
    if wrapped:
        project.models[name] = {"model": name, "engine": "command", "command": [str(program), "--port", "{port}"]}
    else:
        weights = "w.gguf" if engine == "llama.cpp" else "w"
        project.models[name] = {"model": weights, "engine": engine, "executable": str(program), "gpus": 0}
    project.models[name] |= {"sampling": {"temperature": 1}, **keys}


@pytest.mark.parametrize("run", [run_here, pytest.param(lambda project: project.json("run"), marks=pytest.mark.slow)])
def test_repeats_and_relaunches_draw_independently(project, run):
    project.benchmark["prompt"] = "{{ question }} DRAW"
    add_model(project, "vllm", "vllm")
    add_model(project, "vllm-seeded", "vllm", engine_args=["--seed", "7"])
    add_model(project, "sglang", "sglang", engine_args=["--random-seed", "7"])
    add_model(project, "sglang-exact", "sglang", engine_args=["--enable-deterministic-inference"])
    add_model(project, "llama", "llama.cpp", engine_args=["--seed", "7"], sampling={"repetition_penalty": 1.1})
    add_model(project, "transformers", "transformers")
    add_model(project, "command", "vllm", wrapped=True, sampling={"seed": -1})

    run(project)
    project.benchmark["repeats"] = 2
    run(project)

    assert len(project.events("request")) == 4 * len(project.models)
    drawn = defaultdict(set)
    for row in project.export():
        drawn[row["model"]].add(row["output"])
    assert {name: len(outputs) for name, outputs in drawn.items()} == dict.fromkeys(project.models, 4)


def test_a_sweeps_own_seed_is_sent_as_it_is_moved_on_by_the_repeat(project):
    project.benchmark.update(prompt="{{ question }} DRAW", repeats=2)
    add_model(project, "m", "vllm", sampling={"temperature": 1, "seed": 5})

    run_here(project)

    assert sorted(each["request"]["seed"] for each in project.events("request")) == [5, 5, 6, 6]


def test_a_judges_votes_and_an_agents_calls_get_seeds_unless_the_section_says_not_to(project):
    project.write("agent.py", "def solve(job):\n    return [job.model.chat('DRAW').text for _ in 'ab'][0]\n")
    add_model(project, "agent", "vllm", wrapped=True, agent="agent.py:solve")
    add_model(project, "judge", "llama.cpp")
    add_model(project, "strict", "transformers", wrapped=True, send_seed=False)
    judge = {"kind": "judge", "model": "judge", "rubric": "DRAW", "votes": 2, "sampling": {"temperature": 1}}
    project.benchmark["graders"] = [judge]

    run_here(project)

    seeds = defaultdict(list)
    for each in project.events("request"):
        seeds[each["engine"]].append(each["request"].get("seed"))
    assert seeds.pop("transformers") == [None, None]
    assert {engine: len(set(used) - {None}) == len(used) >= 4 for engine, used in seeds.items()} == {
        "vllm": True,
        "llama.cpp": True,
    }


@pytest.mark.slow
def test_an_exported_key_does_not_lock_owed_out(project):
    exported = {"VLLM_API_KEY": "vllm-secret", "LLAMA_API_KEY": "llama-secret"}
    project.environment |= exported
    add_model(project, "vllm", "vllm", sampling={})
    add_model(project, "wrapped", "vllm", wrapped=True, sampling={})
    add_model(project, "llama", "llama.cpp", context_length=300, sampling={"repetition_penalty": 1.1})
    add_model(project, "keyed", "sglang", wrapped=True, api_key_env="VLLM_API_KEY", sampling={})

    assert [cell["passed"] for cell in project.json("run")["cells"]] == [2] * 4

    seen = {start["engine"]: exported.keys() & start["variables"] for start in project.events("start")}
    assert seen == {"vllm": set(), "llama.cpp": set(), "sglang": {"VLLM_API_KEY"}}
    assert {each["request"].get("repeat_last_n") for each in project.events("request")} == {None, 300}


def test_an_engines_slots_are_filled_even_under_a_low_limit_on_open_files(project):
    project.rows, project.benchmark["prompt"] = sums(520), "{{ question }} CROWD 512"
    add_model(project, "m", "vllm")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert run_here(project).complete
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    assert {each["came"] for each in project.events("crowd")} == {True}
    assert len(project.events("start")) == 1


def test_replicas_share_calls_that_one_of_them_has_slots_for(project):
    project.rows, project.benchmark["prompt"] = sums(300), "{{ question }} SHARE"
    add_model(project, "m", "vllm", replicas=2)

    assert project.json("plan")["launch"][0]["replicas"] == 2
    assert run_here(project).complete
    assert {each["came"] for each in project.events("share")} == {True}


def test_an_agents_trials_do_not_grow_with_the_engines_slots(project):
    project.write("agent.py", "def solve(job):\n    return 0\n")
    add_model(project, "default", "vllm", agent="agent.py:solve", replicas=2)
    add_model(project, "set", "vllm", agent="agent.py:solve", concurrency=200)

    with opened(Target(str(project.save()))) as (resolved, _):
        assert [cell.solver.limits.concurrency for cell in resolved.cells] == [128, 200]


def test_a_hung_sglang_is_restarted_although_it_spins(project, caplog):
    project.rows[0]["question"] += " HANG"
    add_model(project, "m", "sglang", stall_timeout=1, sampling={})

    assert run_here(project).cells[0].passed == 2

    assert "its engine hung" in caplog.text
    assert ["--enable-metrics" in start["arguments"] for start in project.events("start")] == [True, True]


def test_one_long_step_is_not_taken_for_a_hang(project):
    project.rows[0]["question"] += " LONG STEP"
    add_model(project, "named", "vllm", stall_timeout=2, sampling={})
    add_model(project, "wrapped", "vllm", wrapped=True, stall_timeout=2, sampling={})

    assert [cell.passed for cell in run_here(project).cells] == [2, 2]
    assert len(project.events("start")) == 2


@pytest.mark.slow
def test_one_run_restarts_only_the_hung_engine_and_fills_and_reseeds_the_others(project, ray_cluster):
    add_model(project, "hung", "sglang", stall_timeout=2, sampling={})
    add_model(project, "prefilling", "vllm", stall_timeout=3, sampling={})
    add_model(project, "trickling", "llama.cpp", stall_timeout=2, concurrency=1, sampling={})
    add_model(project, "crowded", "vllm", sampling={})
    add_model(project, "replicated", "vllm", replicas=2, concurrency=1)
    add_model(project, "plain", "transformers", sampling={})
    words = {"hung": "HANG", "prefilling": "LONG STEP", "trickling": "TRICKLE", "crowded": "CROWD 300"}
    words |= {"replicated": "SHARE DRAW", "plain": ""}
    repeats = {"crowded": 300, "replicated": 8}
    project.cluster, project.rows = ray_cluster, sums(1)
    project.sweep["benchmarks"] = {
        name: project.benchmark | {"models": [name], "prompt": f"0+1 {word}", "repeats": repeats.get(name, 1)}
        for name, word in words.items()
    }

    said = project.owed("run", "eval.toml").stderr

    assert said.count("its engine hung") == 1
    started = Counter(each["engine"] for each in project.events("start"))
    assert started == {"sglang": 2, "vllm": 4, "llama.cpp": 1, "transformers": 1}
    assert {each["came"] for each in project.events("crowd") + project.events("share")} == {True}
    assert len({row["output"] for row in project.export() if row["model"] == "replicated"}) == 8
    assert {each["engine"] for each in project.events("request") if each["request"].get("stream")} == started.keys()


def test_no_request_is_lost_on_a_connection_that_llama_cpp_closes_after_a_stream(project):
    project.rows = sums(5)
    add_model(project, "m", "llama.cpp", concurrency=1, max_infra_retries=0, sampling={})

    assert run_here(project).cells[0].passed == 5


def test_streamed_tokens_are_signs_of_life(project):
    project.rows = [{**project.rows[0], "question": "0+1 TRICKLE"}]
    add_model(project, "m", "llama.cpp", stall_timeout=1, sampling={})

    assert run_here(project).cells[0].passed == 1
    assert len(project.events("start")) == len(project.events("request")) == 1


@pytest.mark.slow
def test_a_pause_of_the_whole_run_is_no_hang(project):
    project.rows = [{**project.rows[0], "question": "0+1 HELD"}]
    add_model(project, "m", "llama.cpp", stall_timeout=8, sampling={})
    run = project.start("run", "eval.toml")
    wait_until(lambda: len(project.events("request")) == 2, "the probe of the watchdog")

    processes = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
    for process in processes:
        process.suspend()
    time.sleep(10)
    for process in processes:
        process.resume()
    time.sleep(0.5)
    project.journal.with_suffix(".released").touch()

    finish(run)
    assert len(project.events("start")) == 1


def test_infra_args_that_may_change_answers_buy_nothing(project):
    add_model(project, "m", "vllm", infra_args=["--load-format", "dummy"])
    refusal = project.owed("run", "eval.toml", code=2).stderr
    assert "eval.toml: models.m: infra_args sets --load-format dummy, which changes answers" in refusal

    project.models["m"]["infra_args"] = ["--logprobs_mode=processed_logits"]
    assert "processed_logits, which changes answers" in project.owed("plan", "eval.toml", code=2).stderr

    project.models["m"]["infra_args"] = ["--new-cache", "4"]
    assert 'harmless_flags = ["--new-cache"]' in project.owed("plan", "eval.toml", code=2).stderr
    assert not project.run_folder.exists()


def test_an_older_run_goes_on_with_its_infra_args_unless_they_surely_change_answers(project, monkeypatch):
    add_model(project, "unknown", "vllm", infra_args=["--new-cache", "4"], sampling={"temperature": 0})
    add_model(project, "dummy", "vllm", infra_args=["--load-format", "dummy"])
    with monkeypatch.context() as older_release:
        older_release.setattr("owed_runner.planning.describe.check_infra_args", lambda *_: [])
        assert run_here(project).complete

    assert len(project.export()) == 4
    assert [each.split(":")[0] for each in project.json("plan")["warnings"]][:2] == ["models.unknown", "models.dummy"]
    project.benchmark["repeats"] = 2
    assert project.json("plan", "--model", "unknown")["to_infer"] == 2
    assert "--load-format dummy" in project.owed("plan", "eval.toml", code=2).stderr
