"""One sampling means the same on each engine, or is refused."""

import json

import pytest

from owed_loaders.errors import InputError
from owed_runner.models.engines import ENGINES
from owed_runner.models.reply import Reply
from owed_runner.sweep.model_section import ModelSection

NAMED = ["vllm", "sglang", "llama.cpp", "transformers"]
BATCHING = {"infra_args": ["--continuous-batching"]}


def sent(engine, sampling, **keys):
    ENGINES[engine].check_sampling(ModelSection(model="m", engine=engine, **keys), sampling)
    fields = dict(ENGINES[engine].sampling(sampling))
    if "generation_config" in fields:
        fields["generation_config"] = json.loads(fields["generation_config"])
    return fields


@pytest.mark.parametrize("off", [0, -1])
@pytest.mark.parametrize(
    ("engine", "own"),
    [
        ("vllm", {"top_k": 0, "repetition_penalty": 1.1}),
        ("sglang", {"top_k": -1, "repetition_penalty": 1.1}),
        ("llama.cpp", {"top_k": 0, "repeat_penalty": 1.1, "repeat_last_n": -1}),
        ("transformers", {"generation_config": {"top_k": 0, "repetition_penalty": 1.1, "do_sample": True}}),
    ],
)
def test_sampling_is_translated_for_each_engine(engine, own, off):
    sampling = {"temperature": 0.7, "max_completion_tokens": 9, "stop": "\n", "top_k": off, "repetition_penalty": 1.1}

    assert sent(engine, sampling) == {"temperature": 0.7, "max_tokens": 9, "stop": ["\n"], **own}


@pytest.mark.parametrize("engine", NAMED)
def test_no_sampling_is_greedy_a_negative_seed_is_none_and_nothing_is_added(engine):
    assert sent(engine, {"do_sample": False, "seed": -5, "stop": []}) == {"temperature": 0}
    assert sent(engine, {}) == {}


def test_llama_cpp_applies_the_temperature_before_it_filters():
    order = sent("llama.cpp", {"temperature": 2, "top_p": 0.5})["samplers"]

    assert order.index("temperature") < order.index("top_p") < order.index("min_p")


def test_transformers_samples_when_a_filter_is_set_and_no_temperature():
    assert sent("transformers", {"top_p": 0.5})["generation_config"] == {"do_sample": True}
    assert "generation_config" not in sent("transformers", {"top_p": 0.5, "temperature": 0})


def test_a_command_gets_its_sampling_as_written():
    sampling = {"max_new_tokens": 9, "top_k": -1, "stop": "x", "anything": [1]}

    assert sent("command", sampling, command=["x", "{port}"]) == sampling


@pytest.mark.parametrize("engine", NAMED)
@pytest.mark.parametrize(
    ("sampling", "message"),
    [
        ({"temprature": 0}, 'would ignore. Did you mean "temperature"'),
        ({"top_k": "40"}, "must be a whole number"),
        ({"max_tokens": 0}, "1 or more"),
        ({"temperature": True}, "must be a number"),
        ({"stop": [""]}, "none of them empty"),
        ({"logit_bias": {"word": 1}}, "token ids"),
        ({"max_tokens": 1, "max_completion_tokens": 2}, "mean the same"),
        ({"do_sample": False, "temperature": 0.7}, "one would be ignored"),
        ({"max_new_tokens": 512}, "no room for a prompt"),
    ],
)
def test_every_engine_refuses_sampling_that_is_misspelt_or_makes_no_sense(engine, sampling, message):
    with pytest.raises(InputError, match=message):
        sent(engine, sampling, context_length=512)


@pytest.mark.parametrize(
    ("engine", "sampling", "keys"),
    [
        ("vllm", {"typical_p": 0.9}, {}),
        ("sglang", {"bad_words": ["x"]}, {}),
        ("llama.cpp", {"min_tokens": 3}, {}),
        ("llama.cpp", {"reasoning_effort": "low"}, {}),
        ("llama.cpp", {"presence_penalty": 1}, {}),
        ("llama.cpp", {"seed": 2**32}, {}),
        ("transformers", {"frequency_penalty": 0.5}, {}),
        ("transformers", {"response_format": {"type": "json_object"}}, {}),
        ("transformers", {"generation_config": "{"}, {}),
        ("transformers", {"repetition_penalty": 1.1}, BATCHING),
        ("transformers", {"temperature": 0.7}, BATCHING),
    ],
)
def test_what_one_engine_would_not_honour_is_refused_by_name(engine, sampling, keys):
    with pytest.raises(InputError, match=next(iter(sampling))):
        sent(engine, sampling, **keys)


def test_a_penalty_of_zero_is_no_reason_to_refuse():
    assert sent("transformers", {"frequency_penalty": 0, "temperature": 0}, **BATCHING) == {"temperature": 0}
    assert sent("llama.cpp", {"presence_penalty": 0}) == {"presence_penalty": 0}
    assert sent("llama.cpp", {"presence_penalty": 1, "repeat_last_n": 64})["presence_penalty"] == 1


@pytest.mark.parametrize(
    ("reply", "stop", "mended"),
    [
        (Reply("4\nQ:", None, "stop"), "Q:", Reply("4\n", None, "stop")),
        (Reply("4. Q: and on", None, "length"), ["Q:", "."], Reply("4", None, "stop")),
        (Reply("4", "Hm. Q: so", "stop"), "Q:", Reply("", "Hm. ", "stop")),
        (Reply("Q and :", None, "length"), "Q:", Reply("Q and :", None, "length")),
    ],
)
def test_transformers_replies_end_before_the_stop_text(reply, stop, mended):
    assert ENGINES["transformers"].finish(reply, {"stop": stop}) == mended


def as_launched(engine, flags=""):
    command = ["serve", *flags.split()]
    return ENGINES[engine].as_launched(command, not ENGINES[engine].seeds_at_launch(command)).sampling


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.7}, {"temperature": 1, "seed": -1}])
@pytest.mark.parametrize(
    ("engine", "flags"),
    [
        ("vllm", "--seed=0"),
        ("vllm", "--config serve.yaml"),
        ("vllm", "-dp 2"),
        *((engine, "") for engine in ("sglang", "llama.cpp", "transformers", "command")),
    ],
)
def test_each_request_that_samples_with_no_seed_gets_a_fresh_one(engine, flags, sampling):
    translate = as_launched(engine, flags)

    assert len({seed for _ in range(5) if 0 <= (seed := translate(sampling)["seed"]) < 2**31}) == 5
    assert translate({"temperature": 1, "seed": 0})["seed"] == 0
    assert translate({"temperature": 0}) == {"temperature": 0}


def test_vllm_gets_its_fresh_seed_at_launch_and_not_in_requests():
    first, second = (ENGINES["vllm"].prepare(["vllm", "serve"], None) for _ in range(2))

    assert first != second
    assert as_launched("vllm")({"temperature": 1}) == {"temperature": 1}


def test_llama_cpp_is_told_a_slots_context_in_place_of_minus_one():
    translate = as_launched("llama.cpp", "--parallel 4 --ctx-size 8192")

    fields = translate({"repetition_penalty": 1.1, "dry_penalty_last_n": -1})
    assert (fields["repeat_last_n"], fields["dry_penalty_last_n"]) == (2048, 2048)
    assert translate({"repetition_penalty": 1.1, "repeat_last_n": 64})["repeat_last_n"] == 64
