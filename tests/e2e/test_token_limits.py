"""Raising and lowering `max_tokens` through the installed command, on a real engine."""

from importlib.util import find_spec

import pytest

from support.project import Project
from support.servers import require
from support.token_limits import questions, set_limit

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["Tell me a story.", "Why is the sky blue?", "Hello", "Écris un poème sur l'été."]


@pytest.mark.slow
def test_a_real_engines_replies_are_continued_and_cut(tmp_path, ray_cluster):
    from huggingface_hub import try_to_load_from_cache

    cached = isinstance(try_to_load_from_cache(SMOL, "model.safetensors"), str)
    require(cached and find_spec("transformers"), "run `make demo` first: it installs the engine and the model")
    project = Project(tmp_path / "sweep", tasks=0)
    project.rows, project.cluster = questions(PROMPTS), ray_cluster
    project.environment["OMP_NUM_THREADS"] = "1"
    del project.benchmark["extract"]
    project.benchmark["graders"] = [{"kind": "contains"}]
    model = {"model": SMOL, "engine": "transformers", "engine_args": ["--dtype", "float32"]}
    project.models["m"] = model | {"sampling": {"temperature": 0}}

    def run(limit, *flags):
        attempt = set_limit(project, limit).json("run", *flags)["attempt"]
        return attempt, [(row["output"], row["truncated"]) for row in project.export()]

    cut_off = sum(truncated for _, truncated in run(16)[1])
    refusal = set_limit(project, 48).owed("run", "eval.toml", code=2).stderr
    raised, continued = run(48, "--reinfer")
    lowered, cut = run(24)
    # A stop string that never comes keeps the second benchmark from sharing the first one's replies.
    project.sweep["benchmarks"]["short"] = project.benchmark | {"sampling": {"max_tokens": 24, "stop": ["@@@"]}}
    project.sweep["name"] = "unbroken"
    at_once, unbroken = run(48)

    assert f"{cut_off} answers would be continued" in refusal
    assert (at_once["inferred"], continued + cut) == (2 * len(PROMPTS), unbroken)
    assert (raised["inferred"], lowered["inferred"], lowered["launched"]) == (cut_off, 0, [])
    assert 0 < raised["usage"]["completion_tokens"] <= 32 * cut_off
