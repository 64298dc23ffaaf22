"""What each engine is started with, and which flags are refused."""

import shlex

import pytest

from owed_loaders.errors import InputError
from owed_runner.models.engines import ENGINES
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import PinSection

COMMIT = "c" * 40
HUB = PinSection(model="org/name", commit=COMMIT)
LOCAL = PinSection(model="step-1", fingerprint="f", folder="/w/step-1")
ADDRESS = "--host 127.0.0.1 --port {port}"


def invoke(engine, pin=HUB, **keys):
    section = ModelSection(model=pin.model, engine=engine, **keys)
    ENGINES[engine].check(section)
    for warning in ENGINES[engine].flag_warnings(section):
        raise InputError(warning.message)
    return ENGINES[engine].invocation(section, pin, keys.get("gpus", ENGINES[engine].gpus))


def line(engine, pin=HUB, **keys):
    return " ".join(invoke(engine, pin, **keys).command)


def test_vllm_gets_the_commit_for_weights_and_tokenizer():
    assert line("vllm", gpus=4, context_length=4096) == (
        f"vllm serve org/name {ADDRESS} --served-model-name org/name --revision {COMMIT} "
        f"--tokenizer-revision {COMMIT} --tensor-parallel-size 4 --max-model-len 4096"
    )
    assert line("vllm", LOCAL) == f"vllm serve /w/step-1 {ADDRESS} --served-model-name step-1 --tensor-parallel-size 1"


def test_a_tokenizer_from_elsewhere_is_not_given_the_models_commit():
    assert "--tokenizer-revision" not in line("vllm", engine_args=["--tokenizer", "a/b", "--tokenizer-revision", "v1"])


def test_sglang_gets_the_commit_and_its_gpus():
    assert line("sglang", gpus=2, context_length=4096) == (
        f"sglang serve --model-path org/name {ADDRESS} --served-model-name org/name --revision {COMMIT} "
        "--tensor-parallel-size 2 --context-length 4096"
    )


def test_transformers_is_asked_by_the_name_that_it_was_started_with():
    invocation = invoke("transformers", context_length=99)

    assert invocation.served_name == f"org/name@{COMMIT}"
    assert " ".join(invocation.command) == (
        f"transformers serve org/name@{COMMIT} {ADDRESS} --device cpu --max-model-len 99"
    )


def test_llama_cpp_has_a_slot_and_a_whole_context_for_each_request_at_once():
    assert line("llama.cpp", concurrency=8, context_length=1024).endswith(
        f"{ADDRESS} --alias org/name --offline --parallel 8 --ctx-size 8192 --device none --n-gpu-layers 0"
    )
    assert line("llama.cpp", gpus=2).endswith("--parallel 4 --n-gpu-layers 999")
    assert "--n-gpu-layers" not in line("llama.cpp", gpus=1, infra_args=["-ngl", "20"])


def test_only_the_gpu_engines_take_a_gpu_by_default():
    assert {name for name, engine in ENGINES.items() if engine.gpus == 1} == {"vllm", "sglang"}


@pytest.mark.parametrize(
    ("engine", "executable", "start"),
    [
        ("vllm", "/env/bin/vllm", "/env/bin/vllm serve org/name --host"),
        ("vllm", "/bin/wrapper.sh", "/bin/wrapper.sh serve org/name --host"),
        ("vllm", "uv run vllm", "uv run vllm serve org/name --host"),
        ("vllm", "uv run vllm serve", "uv run vllm serve org/name --host"),
        ("vllm", "python -m vllm.api_server", "python -m vllm.api_server --model org/name --host"),
        ("sglang", "python -m sglang.launch_server", "python -m sglang.launch_server --model-path org/name"),
        ("llama.cpp", "/env/bin/llama-server", "/env/bin/llama-server --model"),
        ("transformers", "/env/bin/transformers", "/env/bin/transformers serve org/name@"),
    ],
)
def test_an_executable_replaces_the_program(engine, executable, start):
    assert line(engine, executable=executable.split()).startswith(start)


@pytest.mark.parametrize(
    ("engine", "flags", "size"),
    [
        ("vllm", "-pp 2", 4),
        ("vllm", "--pipeline_parallel_size=2 --data-parallel-size 2", 2),
        ("sglang", "--dp 4", 2),
        ("sglang", "--dp-size 8 --enable-dp-attention", 8),
    ],
)
def test_other_kinds_of_parallelism_share_the_gpus(engine, flags, size):
    assert line(engine, gpus=8, infra_args=flags.split()).endswith(f"--tensor-parallel-size {size}")


def test_requests_name_the_adapter_so_that_the_base_model_does_not_answer():
    assert invoke("vllm", engine_args=["--lora-modules", "sql=/a", "--enable-lora"]).served_name == "sql"
    assert invoke("vllm", engine_args=["--lora-modules", '{"name": "sql", "path": "/a"}']).served_name == "sql"
    assert invoke("sglang", engine_args=["--lora-paths", "sql=/a"]).served_name == "org/name:sql"
    with pytest.raises(InputError, match="must name one adapter"):
        invoke("vllm", engine_args=["--lora-modules", "a=/a", "b=/b"])


def test_a_served_name_has_nothing_that_an_engine_would_split_it_at():
    assert invoke("sglang", PinSection(model="run:1,b", folder="/w", fingerprint="f")).served_name == "run_1_b"


@pytest.mark.parametrize("field", ["engine_args", "infra_args"])
@pytest.mark.parametrize(
    ("engine", "flags", "advice"),
    [
        ("vllm", "--port 8000", "sets --port, but owed chooses"),
        ("vllm", "--host=0.0.0.0", "sets --host"),
        ("vllm", "--served_model_name x", "served name"),
        ("vllm", "--revision main", "model and revision"),
        ("vllm", "--tokenizer-revision main", "--tokenizer-revision"),
        ("vllm", "-tp 2", "gpus"),
        ("vllm", "-pp 2", "does not divide gpus = 1"),
        ("vllm", "--max-model-len 9", "context_length does too"),
        ("sglang", "--tp 2", "gpus"),
        ("sglang", "--model other", "model and revision"),
        ("llama.cpp", "-np 2", "Set concurrency"),
        ("llama.cpp", "-c 512", "Set context_length"),
        ("llama.cpp", "-hf a/b", "model and revision"),
        ("llama.cpp", "-ngl 99", "no GPU to offload to"),
        ("transformers", "--port 1", "sets --port"),
    ],
)
def test_a_flag_that_fights_owed_is_refused(engine, flags, advice, field):
    with pytest.raises(InputError, match=advice):
        invoke(engine, context_length=64, **{field: flags.split()})


@pytest.mark.parametrize(
    ("engine", "flags"),
    [
        ("vllm", "--dtype half"),
        ("vllm", "--quant=fp8"),
        ("vllm", "--tokenizer other"),
        ("vllm", "--hf-overrides.rope_theta 1"),
        ("vllm", "--lora-modules a=/a"),
        ("vllm", "--load-format dummy"),
        ("vllm", "--load_format=dummy --load-format auto"),
        ("vllm", "--logprobs-mode processed_logits"),
        ("vllm", "--enforce-eager --a-flag-of-next-year"),
        ("vllm", "--speculative-config.rejection_sample_method synthetic"),
        ("vllm", '--speculative-config {"method":"ngram","acceptance_method":"typical"}'),
        ("vllm", "--load dummy"),
        ("vllm", "--tool-call-parser hermes"),
        ("sglang", "--load-format dummy"),
        ("sglang", "--speculative-accept-threshold-acc 0.5"),
        ("llama.cpp", "--cache-reuse 256"),
        ("transformers", "--attn-implementation someone/kernel"),
        ("sglang", "--chat-template x.jinja"),
        ("sglang", "--allow-auto-truncate"),
        ("llama.cpp", "--lora a.gguf"),
        ("llama.cpp", "-ctk q4_0"),
        ("llama.cpp", "--no-jinja"),
        ("llama.cpp", "--top-k 3"),
        ("transformers", "--dtype float32"),
    ],
)
def test_a_flag_that_changes_answers_belongs_in_engine_args(engine, flags):
    assert invoke(engine, engine_args=flags.split()).command
    with pytest.raises(InputError, match=r"(changes answers|not known to be harmless).*Move it to engine_args"):
        invoke(engine, infra_args=flags.split())


@pytest.mark.parametrize(
    ("engine", "flags"),
    [
        ("vllm", "--gpu-memory-utilization 0.9 --max-num-seqs 8 --max-model-len -1 --no-enable-prefix-caching"),
        ("vllm", "--load-format=safetensors -O3 -cc.mode 3 --swap_space 4 --gpu-mem 0.8 --disable-log-requests"),
        ("vllm", """--speculative-config '{"method": "ngram"}' --speculative-config.num-speculative-tokens 3"""),
        ("sglang", "--mem-fraction-static 0.8 --tokenizer-worker-num 2 --log-level 'not --port'"),
        ("llama.cpp", "-t 2 --no-mmap -ngl 0"),
        ("transformers", "--continuous-batching --cb-num-blocks 64"),
    ],
)
def test_flags_for_speed_and_memory_are_infrastructure(engine, flags):
    assert invoke(engine, infra_args=shlex.split(flags)) == invoke(engine)


def test_a_section_can_vouch_for_a_flag_unless_owed_sets_it_or_knows_that_it_changes_answers():
    assert invoke("vllm", infra_args=["--new_cache=4"], harmless_flags=["--new-cache"]) == invoke("vllm")
    with pytest.raises(InputError, match="--other"):
        invoke("vllm", infra_args=["--new-cache", "--other"], harmless_flags=["--new-cache"])
    with pytest.raises(InputError, match="which changes answers"):
        invoke("vllm", infra_args=["--load-format", "dummy"], harmless_flags=["--load-format"])
    with pytest.raises(InputError, match="owed chooses"):
        invoke("vllm", infra_args=["--port", "1"], harmless_flags=["--port"])


@pytest.mark.parametrize("hidden", [["--dtype half"], [" --dtype", "half"]])
def test_a_flag_cannot_pass_for_the_value_of_a_harmless_one(hidden):
    with pytest.raises(InputError, match='"--dtype" in one string with other text'):
        invoke("vllm", infra_args=["--enforce-eager", *hidden])


@pytest.mark.parametrize(("engine", "flags"), [("vllm", ["--hf_token=hf_abc"]), ("llama.cpp", ["-hft", "hf_abc"])])
def test_a_token_in_infra_args_is_refused_and_not_shown(engine, flags):
    with pytest.raises(InputError, match="Export HF_TOKEN") as caught:
        invoke(engine, infra_args=flags)

    assert "hf_abc" not in str(caught.value)


def test_infra_args_cannot_add_a_value_to_the_last_of_engine_args():
    with pytest.raises(InputError, match="which is no flag"):
        invoke("vllm", engine_args=["--logits-processors", "a:A"], infra_args=["b:B"])


@pytest.mark.parametrize(
    ("engine", "flags", "concurrency"),
    [
        ("vllm", "", 1024),
        ("vllm", "--max-num-seqs 8", 8),
        ("vllm", "--max_num_seqs=1024 -dp 2", 2048),
        ("vllm", "--max-num-seqs many", 1024),
        ("sglang", "", 1024),
        ("sglang", "--max-running-requests 48", 48),
    ],
)
def test_the_default_concurrency_follows_the_engines_slots(engine, flags, concurrency):
    assert ENGINES[engine].concurrency(ModelSection(model="m", engine=engine, infra_args=flags.split())) == concurrency
