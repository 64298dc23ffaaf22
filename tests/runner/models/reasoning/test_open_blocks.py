"""A reply that was cut off, and has no mark, is reasoning if its prompt opened a block."""

import asyncio
import json

import pytest
from huggingface_hub import constants

from owed_runner.models.reasoning.open_blocks import OpenBlocks
from owed_runner.models.request import Message, Request
from owed_runner.models.serving import Launch, Serving
from owed_runner.plugins.files import File
from owed_runner.sweep.schema import PinSection
from support.endpoint import said
from support.gguf_file import gguf_bytes
from support.wire import parse_reply

OPENS = """
{%- for message in messages %}{% generation %}<|im_start|>{{ message.content }}{% endgeneration %}{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
<think>
{% if enable_thinking is false or "/no_think" in messages[0].content %}</think>{% endif %}
{% endif %}
"""
PLAIN = "{{ messages[0].content }}<|im_start|>assistant\n"
OFF = {"chat_template_kwargs": {"enable_thinking": False}}


def reply(text, ending="stop"):
    return parse_reply(json.dumps(said(text, finish_reason=ending)[1]).encode())


def asking(prompt="1+2?", raw=False, **sampling):
    return Request((Message("user", prompt),), sampling, raw)


def is_reasoning(request, earlier=(), **serving):
    async def correct():
        blocks = OpenBlocks(Serving("m", 1, 0, 0, **serving), lambda: 0)
        for each in earlier:
            await blocks.correct(asking(), each)
        return await blocks.correct(request, reply("Maybe 3", "length"))

    corrected = asyncio.run(correct()) or reply("Maybe 3", "length")
    assert (corrected.text, corrected.reasoning) in (("", "Maybe 3"), ("Maybe 3", None))
    return not corrected.text


def launch(path, *arguments, engine="vllm"):
    weights = PinSection(model=str(path), folder=str(path), fingerprint="0")
    return Launch(engine, (engine, *arguments), (File("own/plain.jinja", PLAIN.encode()),), 0, 1, {}, weights)


@pytest.mark.parametrize(
    ("arguments", "sent", "expected"),
    [
        ([], asking(), True),
        ([], asking(**OFF), False),
        ([], asking(reasoning_effort="none"), False),
        ([], asking("1+2? /no_think"), False),
        ([], asking(response_format={"type": "json_object"}), False),
        ([], asking(raw=True), False),
        ([], asking("1+2? <think>\n", raw=True), True),
        (["--reasoning-parser", "qwen3"], asking(), False),
        (["--reasoning", "off"], asking(), False),
        (['--default-chat-template-kwargs={"enable_thinking": false}'], asking(), False),
        (["--reasoning", "off"], asking(chat_template_kwargs={"enable_thinking": True}), True),
        (["--chat-template", "./own/plain.jinja"], asking(), False),
        (["--chat-template", "{{ messages[0].content }}[THINK]"], asking(**OFF), True),
    ],
)
def test_a_launched_engines_template_decides_as_the_engine_renders_it(tmp_path, arguments, sent, expected):
    (tmp_path / "chat_template.jinja").write_text(OPENS)

    assert is_reasoning(sent, launch=launch(tmp_path, *arguments)) is expected


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("tokenizer_config.json", json.dumps({"chat_template": OPENS}).encode()),
        ("tokenizer_config.json", json.dumps({"chat_template": [{"name": "default", "template": OPENS}]}).encode()),
        ("chat_template.json", json.dumps({"chat_template": OPENS}).encode()),
        ("model.gguf", gguf_bytes(template=OPENS)),
    ],
    ids=["the tokenizer's", "one of several", "a processor's", "gguf"],
)
def test_the_template_is_found_wherever_weights_keep_it(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)

    assert is_reasoning(asking(), launch=launch(tmp_path, engine="llama.cpp" if "gguf" in name else "sglang"))


def test_a_hub_models_template_is_that_of_its_pinned_commit(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    for commit, template in (("a" * 40, OPENS), ("b" * 40, PLAIN)):
        (snapshot := tmp_path / "models--org--m/snapshots" / commit).mkdir(parents=True)
        (snapshot / "chat_template.jinja").write_text(template)
        pinned = Launch("vllm", ("vllm",), (), 0, 1, {}, PinSection(model="org/m", commit=commit))

        assert is_reasoning(asking(), launch=pinned) is (template == OPENS)


@pytest.mark.parametrize("template", ["{% if %}", "{{ raise_exception('no') }}", "{{ ''.__class__.__mro__ }}<think>"])
def test_other_replies_decide_where_the_template_is_of_no_use(tmp_path, template):
    (tmp_path / "chat_template.jinja").write_text(template)

    assert not is_reasoning(asking(), launch=launch(tmp_path))
    assert is_reasoning(asking(), [reply("Hm</think>3")], launch=launch(tmp_path))


@pytest.mark.parametrize(
    ("earlier", "expected"),
    [
        (["Hm</think>3"], True),
        (["\n</think>3"], True),
        (["<think>Hm</think>3"], False),
        (["<think>\n</think>3"], False),
        (["3", "Hm</think>3", "3"], False),
        ([{"content": "3", "reasoning_content": "Hm"}], False),
    ],
)
def test_behind_a_url_most_whole_replies_must_close_a_block_that_they_never_opened(earlier, expected):
    assert is_reasoning(asking(), map(reply, earlier)) is expected
    assert not is_reasoning(asking(**OFF), map(reply, earlier))


def test_a_reply_that_comes_first_waits_for_a_whole_one():
    async def both():
        blocks = OpenBlocks(Serving("m", 1, 0, 0), lambda: 1)
        replies = reply("Maybe 3", "length"), reply("Hm</think>3"), reply("</think>It is", "length")
        return await asyncio.gather(*(blocks.correct(asking(), each) for each in replies))

    assert [each.text for each in asyncio.run(both())] == ["", "3", "It is"]


def test_the_setting_decides_unless_a_request_turns_thinking_off():
    assert is_reasoning(asking(), starts_in_reasoning=True)
    assert not is_reasoning(asking(**OFF), starts_in_reasoning=True)
    assert not is_reasoning(asking(), [reply("Hm</think>3")], starts_in_reasoning=False)
