"""Which part of a reply's content is its answer."""

import random

import pytest

from owed_runner.models.reasoning import split_reasoning

PAIRS = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<seed:think>", "</seed:think>"),
    ("<longcat_think>", "</longcat_think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|inner_prefix|>", "<|inner_suffix|>"),
    ("<|channel>thought", "<channel|>"),
    ("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>"),
    ("analysis", "assistantfinal"),
]
THOUGHTS = [
    "Maybe it is 3.",
    "We have a < b, so x[0] is 5\" or it's 6'",
    "Try this:\n```python\nprint(3)\n",
    'So I say "3"',
]
ANSWERS = ["4", '"4"', "It's 4.", "four", "```\nprint(4)\n```", "```python\nprint('4')\n```", '{"n": 4}', "[4]"]
WHOLE = [
    "Qwen wraps its reasoning in `<think>` and `</think>`.",
    "Qwen wraps its reasoning in <think> and </think> tags.",
    "It writes <think>its reasoning</think> before the answer.",
    "The **</think>** tag ends it.",
    "The closing tag is </think>",
    "<think> is the tag that opens it.",
    "<think> and </think> surround it.",
    'text = re.sub(r"<think>.*?</think>", "", text)',
    "return reply.split('</think>')[-1]",
    '{"tag": "[THINK]", "end": "[/THINK]"}',
    "Like this:\n```xml\n<think>\nHm.\n</think>\n```\nThat is all.",
    "```\n<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>4\n```",
    "Split on `assistantfinal`.",
    "<diary>\n  <thought>Rain again.</thought>\n</diary>",
    "<verdict>yes</verdict>\n<reasoning>It adds up.</reasoning>",
    "List<Thought> thoughts = ideas[think];",
    "analysis",
    "analysis of variance",
    "analysisResult = run()",
    "final answer: 4",
    "ChatML ends a turn with <|im_end|>",
    "ChatML puts <|im_end|> after each turn.",
    'eos = "<|endoftext|>"',
    "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n",
    'PROMPT = """<|im_start|>user\n{question}<|im_end|>\n"""',
    "```\n{question}<|im_end|>\n```",
    "<s>old</s>",
    "[PAD]",
    "# The vocabulary: <pad>=0, </s>=1\nsize = 2",
    "parser = digit <|> letter",
    "<answer>4</answer>",
    "  4\n",
]


@pytest.mark.parametrize(("opening", "closing"), PAIRS)
def test_a_block_is_reasoning_whether_the_reply_or_the_prompt_opened_it(opening, closing):
    for thought in THOUGHTS:
        assert split_reasoning(opening + thought) == ("", [thought])
        for answer in ANSWERS:
            assert split_reasoning(f"{opening}{thought}{closing}{answer}") == (answer, [thought])
            assert split_reasoning(f"{thought}{closing}\n\n{answer}<|im_end|>") == (answer, [thought])


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("<reasoning>3?</reasoning>4", "4"),
        ("\n<Thought>3?</Thought>\n4", "4"),
        ("<think>3?</thinking>4", "4"),
        ("<think>3?</think>It is <think>5?</think>4", "It is 4"),
        ("<think>3?</think>5?</think>4", "4"),
        ("<think>3?</think>4\n</think>", "4"),
        ("4\n<think>Or 3", "4\n"),
        ("<think>I end with `</think>`, so 3", ""),
        ("<think>I end with </think> and say 3.</think>4", "4"),
        ("<think>As in\n```\n</think>\n```\nso 3.</think>4", "4"),
        ("<think>Use <thinking>3</thinking>, or", ""),
        ("They ask about <think> tags. 3?\n</think>\n4", "4"),
        ("<|im_start|>assistant\n<think>3?</think>4", "4"),
        ("3?\n[BEGIN FINAL RESPONSE]\n4\n[END FINAL RESPONSE]", "4"),
        ("<|START_THINKING|>3?<|END_THINKING|><|START_RESPONSE|>4<|END_RESPONSE|>", "4"),
        ("3?<|close|>think<|sep|><|open|>response<|sep|>4<|close|>response<|sep|><|close|>message<|sep|>", "4"),
        ("<|content_thinking|>3?<|end_message|><|message_model|><|content_text|>4<|end_message|>", "4"),
        ("<|start|>assistant<|channel|>final<|message|>4<|return|>", "4"),
        ("<|channel|>analysis<|message|>3?<|end|><|channel|>final <|constrain|>json<|message|>4", "4"),
        ("<|channel|>analysis<|message|>3?<|end|><|start|>assistant<|channel|>fin", ""),
        ("<|channel|>commentary to=functions.add <|constrain|>json<|message|>{}<|call|>", ""),
        ("analysis3?assistantcommentary to=python code3assistantanalysis5?assistantfinal4", "4"),
        ("analysisWe need the answer is assistantfinal4", "4"),
    ],
)
def test_only_the_answer_is_left(content, text):
    assert split_reasoning(content)[0] == text


@pytest.mark.parametrize(
    "content",
    [
        "It is 4<|im_end|>",
        "It is 4<|eot_id|>\n",
        "It is 4 </s>",
        "It is 4<end_of_turn>\n<eos>",
        "It is 4<\uff5cend▁of▁sentence\uff5c>",
        "It is 4[|endofturn|]",
        "It is 4<|endoftext|>Question: what is 2+3? It is 5",
        "It is 4<|im_end|>\n<|im_start|>user\nAnd 5?",
        "It is <|begin_of_box|>4<|end_of_box|>",
        "<|start_header_id|>assistant<|end_header_id|>\n\nIt is 4",
    ],
)
def test_control_tokens_are_no_part_of_the_answer(content):
    assert split_reasoning(content) == ("It is 4", [])


@pytest.mark.parametrize("answer", WHOLE)
def test_an_answer_that_only_mentions_a_mark_stays_whole(answer):
    assert split_reasoning(answer) == (answer, [])
    for opening, closing in PAIRS:
        assert split_reasoning(f"{opening}Maybe it is 3.{closing}\n{answer}") == (answer.lstrip(), ["Maybe it is 3."])


def test_splitting_an_answer_again_changes_nothing():
    pieces = [*(mark for pair in PAIRS for mark in pair), *ANSWERS, "<|im_end|>", "</s>", "a ", "\n", "`", '"', "```"]
    draw = random.Random(0)
    for _ in range(3000):
        text, _ = split_reasoning("".join(draw.choices(pieces, k=draw.randint(1, 9))))
        assert split_reasoning(text) == (text, [])
