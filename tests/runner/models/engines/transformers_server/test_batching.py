"""A batch gives the tokens of `model.generate`, on tiny random models of several architectures."""

import queue
import random
import threading

import pytest

from support.tiny_models import ATTENTION, SIZES, tiny_model

pytestmark = pytest.mark.slow

MIXED = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 6}
MODELS = {
    "llama": (ATTENTION, True),
    "gpt2": (SIZES | {"n_head": 4}, True),
    "qwen3": (ATTENTION, True),
    "mistral": (ATTENTION | {"sliding_window": 12}, True),
    "mixtral": (ATTENTION | EXPERTS, True),
    "gemma2": (ATTENTION | MIXED | {"attn_logit_softcapping": 0.5}, True),
    "gemma3_text": (ATTENTION | MIXED, True),
    "gpt_oss": (ATTENTION | MIXED | EXPERTS, True),
    "deepseek_v3": (
        SIZES | LATENT | {"intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 4},
        True,
    ),
    "bloom": (SIZES | {"n_head": 4}, False),
    "mamba": (SIZES, False),
    "lfm2": (ATTENTION | {"layer_types": ["conv", "full_attention"]}, False),
}
SETTINGS = [
    {},
    {"repetition_penalty": 1.5},
    {"do_sample": True, "seed": 1},
    {"do_sample": True, "seed": 2, "temperature": 0.7, "top_k": 9, "top_p": 0.9, "min_p": 0.05},
    {"sequence_bias": {(2,): 9.0}, "min_new_tokens": 5},
]


class Runner:
    """The model's process, on a thread of this one. It notes the size of each pass."""

    def __init__(self, model):
        from owed_runner.models.engines.transformers_server.runner import BatchingRunner

        self.passes, self._ended, self.on_tokens = [], queue.Queue(), lambda ids: None
        model.get_input_embeddings().register_forward_hook(lambda _, ids, __: self.passes.append(ids[0].shape[1]))
        self.runner = BatchingRunner(model, None, self._receive)

    def _receive(self, ids, tokens, ended):
        self.on_tokens(ids)
        for pair in ended:
            if pair[0] >= 0:
                self._ended.put(pair)

    def send(self, number, prompt, settings, stream=False):
        import torch

        self.runner.generate(number, {"input_ids": torch.tensor([prompt])}, {"max_new_tokens": 20, **settings}, stream)

    def results(self, count):
        return dict(self._ended.get(timeout=60) for _ in range(count))

    def together(self, requests):
        """The replies to requests that all wait when the batch first looks."""
        all_sent = threading.Event()
        self.runner.submit(-2, lambda *_: all_sent.wait(), (), False)
        for number, request in enumerate(requests):
            self.send(number, *request)
        all_sent.set()
        return [result for _, result in sorted(self.results(len(requests)).items())]

    def warmed_up(self):
        self.together([([63], {"max_new_tokens": 1})])
        self.passes.clear()
        return self


def alone(model, prompt, settings):
    import torch

    settings = {"max_new_tokens": 20, **settings}
    torch.manual_seed(settings.pop("seed", 0))
    ids = torch.tensor([prompt])
    return model.generate(ids, attention_mask=torch.ones_like(ids), **settings)[0, len(prompt) :].tolist()


@pytest.fixture
def llama():
    return tiny_model("llama", ATTENTION, eos_token_id=None)


@pytest.mark.parametrize("architecture", MODELS)
def test_each_row_gets_the_tokens_that_it_would_alone(architecture, monkeypatch):
    from owed_runner.models.engines.transformers_server import BATCH_SIZE, batching, packing

    monkeypatch.setattr(batching, "_CPU_STEP", 25)
    monkeypatch.setattr(packing, "_LEAST_GROWTH", 2)
    monkeypatch.setenv(BATCH_SIZE, "4")
    (settings, batches), draw = MODELS[architecture], random.Random(0)
    model = tiny_model(architecture, settings, eos_token_id=[2, 3], no_repeat_ngram_size=3)
    header = draw.choices(range(4, 64), k=40)
    prompts = [[5], header, header, *(header[: draw.choice([0, 9, 40])] + [size + 4] * size for size in range(1, 8))]
    requests = list(zip(prompts, SETTINGS * 2, strict=True))
    right = [alone(model, *request) for request in requests]
    runner = Runner(model)

    assert runner.together(requests) == right
    assert (len(runner.passes) < sum(map(len, right))) == batches


def test_a_shared_prefix_is_computed_once_and_nothing_for_a_row_that_has_ended(llama):
    runner, header = Runner(llama).warmed_up(), [*range(50)]

    runner.together([([*header, 50 + row], {"max_new_tokens": 1 + row}) for row in range(6)])
    runner.together([([*header, 60], {"max_new_tokens": 1})])

    assert sum(runner.passes) == 50 + sum(range(1, 7)) + 1


def test_a_cancelled_row_leaves_and_a_new_one_joins_between_steps(llama):
    runner, seen = Runner(llama).warmed_up(), []

    def on_tokens(ids):
        seen.extend(ids)
        if ids and len(seen) == 3:
            runner.send(1, [7, 8], {"max_new_tokens": 4}, stream=True)
        if ids and len(seen) == 5:
            runner.runner.cancel(0)

    runner.on_tokens = on_tokens
    runner.send(0, [5, 6], {"max_new_tokens": 500}, stream=True)

    assert runner.results(1) == {1: None}
    assert seen == [0, 0, 0, 0, 1, 1, 1, 1]


def test_other_work_gets_a_turn_while_a_batch_runs(llama):
    runner = Runner(llama).warmed_up()
    runner.on_tokens = lambda ids: ids and len(runner.passes) == 2 and runner.runner.submit(1, lambda *_: 7, (), False)

    runner.send(0, [5, 6], {"max_new_tokens": 1000}, stream=True)

    assert list(runner.results(2).items()) == [(1, 7), (0, None)]


def test_rows_wait_for_memory_and_one_that_is_too_large_runs_alone(llama, monkeypatch):
    from owed_runner.models.engines.transformers_server import batching

    bytes_per_token = 2 * 2 * 2 * 8 * 4
    monkeypatch.setattr(batching, "spare_memory", lambda _: 50 * bytes_per_token)
    runner = Runner(llama).warmed_up()

    replies = runner.together([([row], {"max_new_tokens": size}) for row, size in enumerate([20, 20, 20, 90, 20])])

    assert [len(reply) for reply in replies] == [20, 20, 20, 90, 20]
    assert runner.passes == [2] * 20 + [1] * 130


def test_a_row_that_fails_takes_no_other_with_it():
    model = tiny_model("gpt2", SIZES | {"n_head": 4, "n_positions": 30}, eos_token_id=None)
    requests = [
        ([5] * 25, {}),
        ([6, 7], {}),
        ([8], {"sequence_bias": {(999,): 1.0}}),
        ([9], {"top_k": -5, "do_sample": True}),
    ]
    right = alone(model, *requests[1])

    past_the_end, fine, *refused = Runner(model).together(requests)

    assert (type(past_the_end), fine, [type(each) for each in refused]) == (RuntimeError, right, [ValueError] * 2)


def test_unseeded_rows_draw_independently_unless_the_server_has_a_seed(llama):
    import torch

    def launch(seed):
        torch.manual_seed(seed)
        return [tuple(reply) for reply in Runner(llama).together([([5], {"do_sample": True})] * 4)]

    first, other, again = launch(1), launch(2), launch(1)

    assert len({*first, *other}) == 8
    assert first == again
