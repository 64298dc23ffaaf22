"""SmolLM2 on real engines. support/real_engines.py says which of them run."""

import json
import urllib.error
import urllib.request

import pytest

from owed_runner.models import weights
from owed_runner.models.engines import ENGINES
from owed_runner.models.failures import CallError, Fault
from owed_runner.sweep.model_section import ModelSection
from support.project import Project
from support.real_engines import CONTEXT, keys_for
from support.servers import ROOT
from support.wire import classify, parse_reply

pytestmark = pytest.mark.slow

CAPITAL, STORY = "What is the capital of France?", "Tell me a story."
STORED = ("status", "output", "reasoning", "truncated", "tries")


@pytest.fixture(scope="module", params=["llama.cpp", "transformers", "vllm", "sglang"])
def ask(request, engine_process):
    section = ModelSection(**keys_for(request.param))
    engine, pin = ENGINES[request.param], weights.resolve(section.model, None, ROOT, [])
    name = engine.invocation(section, pin, section.gpus or 0).served_name
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(prompt, **sampling):
        sampling = {"max_completion_tokens": 7, **sampling}  # Whether an eighth follows "Paris." is down to rounding.
        engine.check_sampling(section.model_copy(update={"context_length": None}), sampling)
        body = {"model": name, "messages": [{"role": "user", "content": prompt}], **launched.sampling(sampling)}
        url, headers = f"{process.base_url}/chat/completions", {"Content-Type": "application/json"}
        try:
            with direct.open(urllib.request.Request(url, json.dumps(body).encode(), headers)) as response:
                return engine.finish(parse_reply(response.read()), sampling)
        except urllib.error.HTTPError as error:
            raise classify(error.code, error.read().decode()) from None

    with engine_process(section, pin, OMP_NUM_THREADS="1") as process:
        launched = engine.as_launched(process.launched.command, send_seed=True)
        yield ask


def test_stop_seed_and_temperature_mean_the_same(ask):
    """One test, so that parallel workers load each engine once."""
    greedy = ask(CAPITAL, temperature=0)
    assert greedy.text.startswith("The capital of France is Paris")
    assert ask(CAPITAL, do_sample=False, seed=1).text == greedy.text
    assert ask(CAPITAL, temperature=2, top_k=1).text == greedy.text

    for stop in (" is", ["never", "ce is"]):
        stopped = ask(CAPITAL, temperature=0, stop=stop)
        assert stopped.text == greedy.text.partition(stop if isinstance(stop, str) else stop[1])[0]
        assert stopped.finish_reason == "stop"

    first, other, again = (ask(STORY, temperature=1.5, top_k=-1, top_p=0.99, seed=seed) for seed in (1, 2, 1))
    assert first.text == again.text != other.text

    short = ask(CAPITAL, temperature=0, max_completion_tokens=3)
    assert (short.text, short.truncated, short.completion_tokens) == ("The capital of", True, 3)
    assert not ask(CAPITAL, temperature=0, logit_bias={"504": -100}).text.startswith("The ")
    assert ask(CAPITAL, temperature=0, repetition_penalty=2).text != greedy.text

    with pytest.raises(CallError) as too_long:
        ask("word " * CONTEXT, temperature=0)
    assert too_long.value.fault is Fault.TOO_LONG
    try:
        outcome = ask(CAPITAL, temperature=0, max_completion_tokens=2 * CONTEXT, stop=" is").text
    except CallError as error:
        outcome = error.fault
    assert outcome in ("The capital of France", Fault.REJECTED)


@pytest.mark.parametrize("engine", ["llama.cpp", "vllm", "sglang"])
def test_a_real_model_answers_a_sweep(tmp_path, ray_cluster, engine):
    project = Project(tmp_path / "sweep", tasks=0)
    project.cluster = ray_cluster
    capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "word " * CONTEXT: "none"}
    project.rows = [
        {"uid": city, "question": f"What is the capital of {country}?", "answer": city}
        for country, city in capitals.items()
    ]
    project.benchmark.update(extract={"regex": r"is (\w+)"}, graders=[{"kind": "exact"}])
    project.models["smol"] = keys_for(engine) | {"sampling": {"temperature": 0, "max_tokens": 8}}
    project.environment["OMP_NUM_THREADS"] = "1"

    summary = project.json("run")

    assert [launch["engine"] for launch in summary["attempt"]["launched"]] == [engine]
    assert (summary["cells"][0]["passed"], summary["cells"][0]["counts"]["failed"]) == (3, 1)
    assert project.json("plan")["to_infer"] == 0


@pytest.mark.parametrize(
    ("engine", "engine_args"),
    [("llama.cpp", ["--seed", "7"]), ("vllm", []), ("vllm", ["--seed", "7"]), ("sglang", [])],
    ids=["llama.cpp seeded", "vllm", "vllm seeded", "sglang"],
)
def test_a_second_repeat_on_a_new_launch_draws_new_replies(tmp_path, ray_cluster, engine, engine_args):
    project = Project(tmp_path / "sweep", tasks=0)
    project.cluster = ray_cluster
    project.rows = [
        {"uid": animal, "question": f"Tell me a story about a {animal}.", "answer": "0"}
        for animal in ("fox", "crow", "whale", "moth")
    ]
    sampling = {"temperature": 1, "max_tokens": 32}
    project.models["smol"] = keys_for(engine) | {"engine_args": engine_args, "concurrency": 1, "sampling": sampling}
    project.environment["OMP_NUM_THREADS"] = "1"

    project.owed("run", "eval.toml")
    project.benchmark["repeats"] = 2

    assert project.json("run")["attempt"]["inferred"] == 4
    assert len({row["output"] for row in project.export()}) == 8


@pytest.mark.parametrize("engine", ["llama.cpp", "transformers", "vllm", "sglang"])
def test_a_streamed_sweep_stores_what_a_plain_one_does(tmp_path, ray_cluster, engine):
    prompts = {
        "short": CAPITAL,
        "cut": STORY,
        "wide": "Repeat this: café 你好 🙂",
        "nearly full": "word " * (CONTEXT - 48) + STORY,
        "too long": "word " * CONTEXT,
    }
    results, tokens = [], []
    for stream in (True, False):
        project = Project(tmp_path / f"stream-{stream}", tasks=0)
        project.cluster, project.environment = ray_cluster, {"OMP_NUM_THREADS": "1"}
        project.rows = [{"uid": name, "question": prompt, "answer": "0"} for name, prompt in prompts.items()]
        chat = project.benchmark
        never_ends = {"sampling": {"logit_bias": {"0": -100, "2": -100}}}
        stops = {"sampling": {"stop": [" is", "a time"]}}
        project.sweep["benchmarks"] = {
            "chat": chat | never_ends,
            "stops": chat | stops,
            "raw": chat | {"api": "completions"},
        }
        sampling = {"temperature": 0, "max_tokens": 24}
        if engine == "llama.cpp":
            sampling["repetition_penalty"] = 1.1
        project.models["smol"] = keys_for(engine) | {"stream": stream, "concurrency": 1, "sampling": sampling}
        used = project.json("run")["usage"]
        tokens.append((used["prompt_tokens"], used["completion_tokens"]))
        rows = project.export()
        print(used)
        print(*rows, sep="\n")
        results.append({(row["benchmark"], row["id"]): {key: row[key] for key in STORED} for row in rows})

    streamed, plain = results
    assert streamed == plain
    assert streamed["chat", "short"]["output"].startswith("The capital of France is Paris")
    assert streamed["stops", "short"]["output"] == "The capital of France"
    assert tokens[0] == tokens[1]
    assert streamed["chat", "cut"]["truncated"]
    assert streamed["chat", "nearly full"]["output"]
    assert streamed["chat", "nearly full"]["truncated"]
    assert streamed["chat", "too long"]["status"] == "failed"
