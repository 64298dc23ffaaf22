"""Sharing prefixes gives the numbers of a plain pass, on tiny random models of several architectures."""

import random

import pytest

from owed_runner.models.engines.transformers_server.prefix_tree import Result, Span, trees
from support.forward_pass import plain_pass
from support.tiny_models import ATTENTION, SIZES

LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4, "rope_theta": 100.0}
MODELS = {
    "llama": (ATTENTION, True),
    "gpt2": (SIZES | {"n_head": 4}, True),
    "mistral": (ATTENTION | {"sliding_window": 30}, True),
    "gemma3_text": (ATTENTION | {"sliding_window": 30, "layer_types": ["sliding_attention", "full_attention"]}, True),
    "phi3": (
        ATTENTION | {"pad_token_id": 0, "original_max_position_embeddings": 45, "rope_parameters": LONGROPE},
        False,
    ),
    "bloom": (SIZES | {"n_head": 4}, False),
    "mamba": (SIZES, False),
}


def questions(draw, headers, count):
    """Spans with shared headers, shared questions, and options that share tokens or contain each other."""
    for _ in range(count):
        context = draw.choice(headers) + draw.choices(range(3), k=draw.randint(1, 6))
        for _ in range(3):
            yield Span(context + draw.choices(range(3), k=draw.randint(1, 4)), len(context))


def test_each_distinct_prefix_is_computed_once():
    draw = random.Random(0)
    spans = list(questions(draw, [draw.choices(range(64), k=40) for _ in range(3)], 50))
    results = [Result() for _ in spans]

    nodes = [node for tree in trees(list(zip(spans, results, strict=True)), lambda _: 0) for node in tree.nodes]

    distinct = {tuple(tokens[:end]) for tokens, _ in spans for end in range(1, len(tokens))}
    assert len(nodes) == sum(result.computed for result in results) == len(distinct)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", MODELS)
def test_a_model_gets_the_numbers_of_a_plain_pass(architecture, monkeypatch):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from owed_runner.models.engines.transformers_server import scoring

    monkeypatch.setattr(scoring, "_CPU_STEP", 16)
    torch.manual_seed(0)
    (settings, shares), draw = MODELS[architecture], random.Random(1)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **settings)).eval()
    headers = [draw.choices(range(64), k=40) for _ in range(2)]

    for _ in range(4):
        spans = list(questions(draw, headers, 4))
        results = scoring.score(model, None, spans)
        for (tokens, start), result in zip(spans, results, strict=True):
            logprob, greedy = plain_pass(model, tokens, len(tokens) - start)
            assert (result.logprob, result.greedy) == (pytest.approx(logprob, abs=1e-3), greedy)

    assert (max(result.computed for result in results) < 40) == shares


@pytest.mark.slow
def test_a_model_that_reads_ahead_is_refused_unless_continuous_batching_made_it_so():
    from transformers import AutoConfig, AutoModelForCausalLM

    from owed_runner.models.engines.transformers_server import scoring

    model, span = (
        AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **ATTENTION)).eval(),
        Span([*range(9)], 3),
    )
    right, _ = plain_pass(model, span.tokens, 6)
    model.config.is_causal = False

    with pytest.raises(ValueError, match="reads the tokens that it should predict"):
        scoring.score(model, None, [span])
    assert scoring.score(model, None, [span], is_batching=True)[0].logprob == pytest.approx(right, abs=1e-3)
