from pathlib import Path

import msgspec
import pytest
from pydantic import ValidationError

from owed_runner.models import continuation
from owed_runner.models.model import Model
from owed_runner.models.reply import Reply
from owed_runner.models.reply_tokens import Pieces, Splitting
from owed_runner.sweep.model_section import ModelSection

URL = {"base_url": "http://localhost/v1"}
VLLM, SGLANG, LLAMA = ({"engine": name} for name in ("vllm", "sglang", "llama.cpp"))


def model(keys):
    return Model("m", ModelSection(model="m", **keys), "m", "m", Path())


@pytest.mark.parametrize(
    ("keys", "sampling", "can_cut", "cause"),
    [
        (VLLM, {"temperature": 1, "top_p": 0.9, "repetition_penalty": 1.1, "max_new_tokens": 9, "n": 1}, True, None),
        (VLLM, {"temperature": 0, "seed": 1, "presence_penalty": 0}, True, None),
        (VLLM, {"seed": -1}, True, None),
        (VLLM, {"seed": 1}, True, "seed"),
        (VLLM, {"frequency_penalty": 0.5}, True, "frequency_penalty"),
        (VLLM, {"response_format": {"type": "json_object"}}, True, "response_format"),
        (VLLM, {"min_tokens": 5}, False, "min_tokens"),
        (VLLM, {"tools": [{}]}, False, "tools"),
        (
            VLLM | {"engine_args": ["--dtype", "float32", "--reasoning-parser", "qwen3", "--enforce-eager"]},
            {},
            True,
            None,
        ),
        (VLLM | {"engine_args": ["--reasoning-parser", "granite"]}, {}, False, "--reasoning-parser"),
        (VLLM | {"engine_args": ["--logits-processors", "mine:Own"]}, {}, False, "--logits-processors"),
        (VLLM | {"engine_args": ["--override-generation-config", '{"presence_penalty": 1}']}, {}, False, "--override"),
        (SGLANG, {"repetition_penalty": 1.1}, True, "repetition_penalty"),
        (LLAMA, {"mirostat": 2}, True, "mirostat"),
        (LLAMA, {"temperature": 0, "dynatemp_range": 1, "seed": 1}, True, "seed"),
        (LLAMA | {"engine_args": ["--reasoning-budget", "100"]}, {}, False, "--reasoning-budget"),
        (URL, {}, False, "served_by"),
        (URL | {"served_by": "vllm"}, {"max_completion_tokens": 9}, True, None),
        (URL | {"served_by": "vllm"}, {"max_new_tokens": 9}, False, "max_new_tokens"),
        (URL | {"served_by": "vllm"}, {"n": 2}, False, '"n"'),
        ({"engine": "command", "command": ["serve"]}, {}, False, "no token ids"),
    ],
)
def test_only_settings_known_to_be_harmless_are_continued(keys, sampling, can_cut, cause):
    why = continuation.why_not_continued(model(keys), sampling)
    assert (continuation.why_no_tokens(model(keys), sampling) is None) == can_cut
    assert cause in why if cause else why is None


def test_do_sample_is_greedy_only_where_owed_translates_it():
    assert continuation.is_greedy(model(VLLM), {"do_sample": False})
    assert not continuation.is_greedy(model(URL | {"served_by": "vllm"}), {"do_sample": False})
    assert not continuation.is_greedy(model(VLLM), {})


def test_served_by_is_in_no_key():
    assert model(URL).identity == model(URL | {"served_by": "vllm"}).identity


@pytest.mark.parametrize("keys", [VLLM | URL, VLLM | {"served_by": "vllm"}, URL | {"served_by": "ollama"}])
def test_error_for_a_misplaced_engine_names_served_by(keys):
    with pytest.raises(ValidationError, match="served_by"):
        model(keys)


def test_tokens_with_the_same_text_keep_their_own_ids():
    texts, ids = ["a", "", "b", "a", "", "a", "b"], (1, 7, 2, 3, 8, 1, 2)
    reply = Reply("not what was written").with_tokens(Pieces(texts), ids, Splitting())
    assert msgspec.json.decode(msgspec.json.encode(reply), type=Reply).token_ids == ids
