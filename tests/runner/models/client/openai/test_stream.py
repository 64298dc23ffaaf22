"""A streamed reply reads like a whole one, however its bytes are divided."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from owed_runner.models.client.openai.stream import CompletionStream
from owed_runner.models.failures import CallError, Fault
from owed_runner.models.reply import ToolCall
from owed_runner.models.request import Request
from owed_runner.models.serving import Serving
from support.endpoint import event, events_of, said, token
from support.wire import parse_reply


def fed(*pieces):
    stream = CompletionStream(Request(()), Serving("m", 1, 0, 0))
    for piece in pieces:
        stream.feed(piece)
    return stream


def delta(**fields):
    return event({"choices": [{"delta": fields}]})


END = event({"choices": [{"delta": {}, "finish_reason": "stop"}]})


@given(st.text(), st.integers(1, 40), st.sampled_from([b"\n", b"\r\n"]))
def test_a_stream_gives_the_reply_that_a_whole_body_does(text, size, newline):
    body = said({"content": f"<think>é</think>{text}", "reasoning_content": "Hm"})[1] | {"model": "step-1"}
    data = (b": a comment\n\n" + b"".join(events_of(body))).replace(b"\\u00e9", "é".encode()).replace(b"\n", newline)

    stream = fed(*(data[at : at + size] for at in range(0, len(data), size)))

    assert stream.reply() == parse_reply(json.dumps(body).encode())


def test_the_pieces_of_tool_calls_are_joined():
    pieces = [
        {"index": 0, "id": "a", "function": {"name": "f", "arguments": '{"x"'}, "extra_content": {"sign": 1}},
        {"index": 1, "id": "b", "function": {"name": "g"}},
        {"index": 0, "function": {"arguments": ": 1}"}},
    ]

    reply = fed(*(delta(tool_calls=[each]) for each in pieces), END).reply()

    assert reply.tool_calls == (ToolCall("a", "f", '{"x": 1}', {"sign": 1}), ToolCall("b", "g", "{}"))


@pytest.mark.parametrize(
    "ending",
    [
        b"",
        b"data: [DONE]\n\n",
        b'data: {"choices": [{"del',
        b"data: {oops\n\n" + END,
        event({"error": {"message": "the engine died"}}) + END,
        event({"object": "error", "message": "the worker died", "code": 500}) + END,
        event({"choices": [{"delta": {}, "finish_reason": "error"}]}) + END,
        b"event: error\ndata: overloaded\n\n" + END,
    ],
)
def test_a_stream_with_no_proper_end_is_no_answer(ending):
    with pytest.raises(CallError) as raised:
        fed(token("It"), token(" is"), ending).reply()

    assert (raised.value.fault, raised.value.tokens[1]) == (Fault.TRANSIENT, 2)


def test_only_output_is_a_sign_of_life():
    stream = fed()

    assert [stream.feed(each) for each in (b": wait\n\n", delta(role="assistant"), token("a"), b": wait\n\n")] == [
        *(False, False, True, False)
    ]


def test_an_ordinary_reply_to_a_request_for_a_stream_is_handed_back_whole():
    assert fed(b'{"choi', b'ces": []}').whole_body() == b'{"choices": []}'


@pytest.mark.parametrize("before", [b"", token("7")])
def test_a_whole_message_in_an_event_is_read_once(before):
    whole = event({"choices": [{"message": {"content": "7"}, "finish_reason": "stop"}]})

    assert fed(before, whole).reply().text == "7"


def test_the_tokens_of_a_broken_stream_are_estimated_by_its_size():
    assert fed(token("word" * 100)).tokens()[1] == 101
