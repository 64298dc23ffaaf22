"""Replies and errors, in the shapes that the engines give them."""

import json

import pytest

from owed_runner.models.failures import CallError, Fault
from owed_runner.models.reply import Likelihood, Reply, likelihoods_of
from owed_runner.models.request import LikelihoodRequest, Message
from support.wire import OPENAI, classify, parse_reply


def vllm(message):
    return {"error": {"message": message, "type": "BadRequestError", "param": None, "code": 400}}


def sglang(message):
    return {"object": "error", "message": message, "type": "BadRequestError", "param": None, "code": 400}


def sglang_total(prompt, completion):
    return sglang(
        "Requested token count exceeds the model's maximum context length of 2048 tokens. You requested a total of "
        f"{prompt + completion} tokens: {prompt} tokens from the input messages and {completion} tokens for the "
        "completion."
    )


def older_vllm(completion):
    return vllm(
        f"'max_tokens' or 'max_completion_tokens' is too large: {completion}. This model's maximum context length is "
        f"2048 tokens and your request has 900 input tokens ({completion} > 2048 - 900)."
    )


@pytest.mark.parametrize(
    "body",
    [
        vllm("This model's maximum context length is 2048 tokens. However, your prompt contains 3000 input tokens"),
        sglang("The input (3000 tokens) is longer than the model's context length (2048 tokens)."),
        sglang("Input length (3000 tokens) exceeds the maximum allowed length (2042 tokens)."),
        sglang_total(2100, 100),
        {"error": {"code": 400, "message": "request (630 tokens) exceeds the available context size (256 tokens)"}},
        {"detail": "The prompt has 9000 tokens, but the model takes at most 8192, prompt and answer"},
        {"detail": "The prompt has 900 tokens, but the KV cache holds at most 512 tokens for a single request"},
    ],
)
def test_a_prompt_that_is_too_long_is_that_prompts_failure(body):
    assert classify(400, json.dumps(body)).fault is Fault.TOO_LONG


@pytest.mark.parametrize(("body", "prompt"), [(older_vllm(2000), 900), (sglang_total(2000, 100), 2000)])
def test_a_prompt_that_fits_without_max_tokens_is_no_failure(body, prompt):
    error = classify(400, json.dumps(body))

    assert (error.fault, error.prompt_tokens, error.room(prompt, 2000)) == (Fault.REJECTED, prompt, 2048 - prompt)


@pytest.mark.parametrize(
    "body",
    [
        vllm("max_tokens=4096 cannot be greater than max_model_len=max_total_tokens=2048."),
        vllm("max_completion_tokens=4096 cannot be greater than max_model_len=2048."),
        vllm(
            "This model's maximum context length is 2048 tokens. However, you requested 4106 tokens "
            "(10 in the messages, 4096 in the completion)."
        ),
        older_vllm(4096),
        sglang("max_completion_tokens is too large: 4096.This model supports at most 2048 completion tokens."),
        sglang_total(10, 2048),
    ],
)
def test_a_max_tokens_that_fits_no_prompt_is_not_held_against_one(body):
    error = classify(400, json.dumps(body))

    assert error.fault is Fault.REJECTED
    assert str(error).endswith("lower max_tokens")


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, sglang("top_k must be -1 (disable) or at least 1, got 0.")),
        (400, {"error": {"code": 400, "message": "response_format type must be one of", "type": "invalid_request"}}),
        (422, {"detail": "Unexpected fields in the request: {'top_k'}"}),
    ],
)
def test_a_rejected_parameter_is_neither_retried_nor_final(status, body):
    assert classify(status, json.dumps(body)).fault is Fault.REJECTED


def read(message, finish_reason="stop"):
    return parse_reply(json.dumps({"choices": [{"message": message, "finish_reason": finish_reason}]}).encode())


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ({"content": None, "reasoning": "Hm", "tool_calls": []}, ""),
        ({"content": "", "reasoning_content": "Hm", "tool_calls": None}, ""),
        ({"reasoning_content": "Hm"}, ""),
        ({"content": "<think>Hm"}, ""),
        ({"content": "\n\n4", "reasoning": "Hm", "reasoning_content": "Hm"}, "4"),
        ({"content": "<think>Hm</think>\n\n4", "reasoning_content": None}, "4"),
        ({"content": "Hm</think>4"}, "4"),
        ({"content": [{"type": "thinking", "thinking": [{"text": "Hm"}]}, {"type": "text", "text": "4"}]}, "4"),
    ],
)
def test_reasoning_is_kept_apart_from_the_text_wherever_it_comes(message, text):
    reply = read(message)

    assert (reply.text, reply.reasoning, reply.completion_tokens) == (text, "Hm", 0)


def test_a_reply_with_a_lone_surrogate_and_a_nul_can_be_stored():
    text = read({"content": " a\ud83d\x00b"}).text

    assert (text.encode()[:2], text[-2:]) == (b" a", "\x00b")


def test_an_aborted_request_is_tried_again_and_a_truncated_one_is_an_answer():
    with pytest.raises(CallError) as raised:
        read({"content": ""}, "abort")

    assert raised.value.fault is Fault.TRANSIENT
    assert read({"content": "4"}, "length").truncated


@pytest.mark.parametrize(("sent", "kept"), [([7, 9], (7, 9)), (None, ()), ([[7]], ())])
def test_token_ids_are_a_field_of_the_reply(sent, kept):
    assert parse_reply(json.dumps({"choices": [{"text": "4", "token_ids": sent}]}).encode()).token_ids == kept


def test_likelihoods_are_a_field_of_the_reply_and_are_read_from_the_text_of_an_older_record():
    request = LikelihoodRequest((Message("user", "Q"),), ("yes", "not so"), delimiters=(" ", " "))
    echoes = [
        {"index": index, "logprobs": {"tokens": tokens, "token_logprobs": [None] + [-0.5] * (len(tokens) - 1)}}
        for index, prompt in enumerate(json.loads(OPENAI.encode(request))["prompt"])
        if (tokens := [*prompt.split(), "more"])
    ]

    reply = OPENAI.decode(request, json.dumps({"choices": echoes}).encode())

    assert reply.likelihoods == (Likelihood("A", -0.5, 3, tokens=1), Likelihood("B", -1.0, 6, tokens=2))
    assert likelihoods_of(Reply('[{"letter":"A","logprob":-0.5,"characters":3}]')) == [Likelihood("A", -0.5, 3)]
    assert tuple(likelihoods_of(Reply(reply.text))) == reply.likelihoods
    assert not likelihoods_of(Reply("A"))


def test_tokens_are_counted_under_a_providers_own_names():
    usage = {"input_tokens": 7, "output_tokens": 30, "thoughts_token_count": 20}

    reply = parse_reply(json.dumps({"choices": [{"text": "4"}], "usage": usage}).encode())

    assert (reply.prompt_tokens, reply.completion_tokens) == (7, 50)
