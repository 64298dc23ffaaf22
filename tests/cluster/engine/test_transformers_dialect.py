"""owed's transformers server speaks vLLM's dialect. The model is a tiny random Qwen, with a token for each byte."""

import contextlib
import functools
import json
import urllib.error
import urllib.request
from importlib.util import find_spec

import pytest

from owed_runner.models import weights
from owed_runner.sweep.model_section import ModelSection
from support.buying import ask, buy, seen
from support.servers import require
from support.tiny_models import ATTENTION, tiny_model

pytestmark = pytest.mark.slow

TEMPLATE = (
    "{% for each in messages %}{{ raise_exception('No system role.') if each.role == 'system' }}"
    "<|im_start|>{{ each.role }}\n{{ each.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{{ opening }}{% endif %}"
)
HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "add"}}]
BOS, EOS, LETTER = 256, 258, 64


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    require(find_spec("transformers"), "run `make demo` first: it installs the engine")
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    vocabulary = {each: number for number, each in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    inner = Tokenizer(models.BPE(vocabulary, []))
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    inner.add_special_tokens(["<s>", "<|im_start|>", "<|im_end|>"])
    inner.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BOS)])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>", chat_template=TEMPLATE)
    model = tiny_model("qwen3", ATTENTION | {"vocab_size": 259}, eos_token_id=EOS, repetition_penalty=1.3)
    folder = tmp_path_factory.mktemp("tiny")
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return folder, model, tokenizer


@contextlib.contextmanager
def served(engine_process, folder, **environment):
    section = ModelSection(model=str(folder), engine="transformers", context_length=200)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(route, **body):
        """The reply, its events if it is streamed, or the status and the text of an error."""
        url, headers = f"{process.root_url}/{route}", {"Content-Type": "application/json"}
        try:
            with direct.open(urllib.request.Request(url, json.dumps(body).encode(), headers)) as response:
                text = response.read().decode()
        except urllib.error.HTTPError as error:
            return f"{error.code} {error.read().decode()}"
        events = text.removesuffix("data: [DONE]\n\n").split("\n\n")[:-1]
        return [json.loads(event.removeprefix("data: ")) for event in events] if events else json.loads(text)

    pin = weights.resolve(section.model, None, folder, [])
    with engine_process(section, pin, OMP_NUM_THREADS="1", **environment) as process:
        post.buy = functools.partial(buy, process.base_url, model=str(folder), launch=process.launched, base_url=None)
        yield post


@pytest.fixture(scope="module")
def post(engine_process, tiny):
    with served(engine_process, tiny[0]) as post:
        yield post


def complete(post, **body):
    return post("v1/completions", **{"max_tokens": 12, "return_token_ids": True, **body})["choices"][0]


def chat(post, **body):
    return post("v1/chat/completions", **{"messages": HELLO, "max_tokens": 12, "return_token_ids": True, **body})


def test_a_reply_has_the_tokens_and_the_text_of_generate_whether_streamed_or_continued(post, tiny):
    _, model, tokenizer = tiny
    prompt = tokenizer("Once", return_tensors="pt").input_ids
    right = model.generate(prompt, max_new_tokens=12)[0, prompt.shape[1] :].tolist()
    options = {"stream": True, "stream_options": {"include_usage": True}, "return_token_ids": True}

    whole = complete(post, prompt="Once")
    *events, last = post("v1/completions", prompt="Once", max_tokens=12, **options)
    rest = complete(post, prompt=whole["prompt_token_ids"] + right[:5], max_tokens=7)

    choices = [event["choices"][0] for event in events]
    assert whole["prompt_token_ids"] == choices[0]["prompt_token_ids"] == prompt[0].tolist()
    assert (whole["token_ids"], rest["token_ids"]) == (right, right[5:])
    assert [choice["token_ids"] for choice in choices] == [[token] for token in right]
    assert whole["text"] == "".join(each["text"] for each in choices) == tokenizer.decode(right, True)
    assert whole["finish_reason"] == choices[-1]["finish_reason"] == "length"
    assert last["usage"] == {"prompt_tokens": 5, "completion_tokens": 12, "total_tokens": 17}


@pytest.mark.parametrize(
    "sampling",
    [{}, {"temperature": 0.8, "seed": 3}, {"temperature": 2, "top_k": 0, "min_p": 0.1, "top_p": 0.9, "seed": 4}],
)
def test_a_chat_means_what_it_does_to_transformers_own_handler(post, sampling):
    body = {"chat_template_kwargs": {"opening": "<think>"}, "repetition_penalty": 2, **sampling}

    ours, own = chat(post, **body), chat(post, **body, user="a field that only transformers takes")

    assert ours["choices"][0]["message"] == own["choices"][0]["message"]
    assert ours["choices"][0]["message"]["reasoning_content"]
    assert ours["usage"] == own["usage"]
    assert (len(ours["choices"][0]["token_ids"]), "token_ids" in own["choices"][0]) == (12, False)


def test_a_reply_ends_at_a_stop_string_of_its_own_or_at_the_end_token(post):
    def ending(token, **body):
        choice = complete(post, prompt="a", logit_bias={token: 100}, **body)
        return choice["text"], len(choice["token_ids"]), choice["finish_reason"]

    assert ending(LETTER, stop=["b", "aa"]) == ("", 2, "stop")
    assert ending(LETTER, stop="ab", max_tokens=3) == ("aaa", 3, "length")
    assert ending(BOS, stop="<s>") == ("", 1, "stop")
    assert ending(EOS, max_tokens=1) == ("", 1, "stop")
    assert ending(EOS, min_tokens=4)[1:] == (5, "stop")


def test_a_request_decides_its_prompts_tokens(post):
    def text_of(**body):
        return post("detokenize", tokens=post("tokenize", **body)["tokens"])["prompt"]

    turn, system = "<|im_start|>user\nHello<|im_end|>", [{"role": "system", "content": "Be brief."}, *HELLO]
    limits = {"max_model_len": 200, "default_max_tokens": 1024}
    begun = [*HELLO, {"role": "assistant", "content": "So"}]

    assert post("tokenize", prompt="a") == {"count": 2, "tokens": [BOS, LETTER], **limits}
    assert text_of(prompt="a", add_special_tokens=False) == "a"
    assert (text_of(prompt="<s>a"), text_of(prompt="<s>a", verbatim=True)) == ("<s><s>a", "<s>a")
    assert text_of(messages=HELLO, add_generation_prompt=False) == turn
    assert text_of(messages=system, add_generation_prompt=False, verbatim=True) == f"<s>{turn}"
    assert text_of(messages=begun, continue_final_message=True) == f"{turn}<|im_start|>assistant\nSo"
    assert post("owed/chat_text", messages=system, drop_system_if_rejected=True).startswith(turn)
    assert "No system role" in post("owed/chat_text", messages=system)
    assert complete(post, prompt="b" * 300 + "aa", truncate_prompt_tokens=2)["prompt_token_ids"] == [LETTER] * 2


def test_a_verbatim_request_is_tokenised_as_by_lm_eval_and_not_parsed_for_reasoning(post):
    sampling = {"chat_template_kwargs": {"opening": "<think>"}, "logit_bias": {str(LETTER): 100}}

    thought = post.buy(ask("Hi", 3, **sampling))
    verbatim = post.buy(ask("Hi", 3, flags=["verbatim"], **sampling))
    continued = post.buy(ask("Hi", 5, flags=["verbatim"], **sampling), verbatim.payload.reply.token_ids)

    assert seen(thought) == ("", "aaa", "length", 27, 3)
    assert seen(verbatim) == ("aaa", None, "length", 28, 3)
    assert (seen(continued), continued.kept_tokens) == (("aaaaa", None, "length", 28, 5), 3)


@pytest.mark.parametrize(("limit", "length"), [(300, 300), (None, 1024)])
def test_a_continued_reply_ends_where_an_unbroken_one_does_also_past_the_context(post, limit, length):
    request = ask("Once", limit, raw=True, logit_bias={str(LETTER): 100})

    whole, continued = post.buy(request), post.buy(request, [LETTER] * 250)

    assert seen(whole) == seen(continued) == ("a" * length, None, "length", 5, length)
    assert continued.kept_tokens == 250


def test_a_request_that_cant_be_served_gets_a_400(post):
    assert post("v1/completions", prompt="a" * 199).startswith(
        '400 {"detail":"The prompt has 200 tokens, but the model'
    )
    for body in ({"prompt": [259]}, {"prompt": []}, {"prompt": "a", "logit_bias": {999: 1}, "stream": True}):
        assert post("v1/completions", **body).startswith("400")
    assert chat(post, tools=TOOLS, truncate_prompt_tokens=2).startswith("400")
    assert chat(post, tools=TOOLS, truncate_prompt_tokens=99)["usage"]["completion_tokens"] == 12


def test_a_transformers_with_other_private_names_still_generates(engine_process, tiny, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from transformers.cli.serving import chat_completion, completion, model_manager, response, transcription\n"
        "from transformers.cli.serving import utils\n"
        "del utils.GenerateRunner, utils.build_response_parser\n"
    )
    with served(engine_process, tiny[0], PYTHONPATH=str(tmp_path)) as post:
        reply = post.buy(ask("Hi", 3, flags=["verbatim", "cut_to_fit"])).payload.reply

    assert (reply.completion_tokens, reply.has_tokens) == (3, False)
