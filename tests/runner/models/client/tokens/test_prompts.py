import pytest

from owed_runner.models.request import LikelihoodRequest, Message, Request
from owed_runner.records.record import Status
from support.buying import ask, buy
from support.endpoint import Endpoint, said
from support.generating_engine import GeneratingEngine, encode
from support.token_engine import TokenEngine

PREFILLED = (Message("user", "hi"), Message("assistant", "Well,"))


@pytest.mark.parametrize("stream", [True, False])
def test_verbatim_reply_is_all_that_the_model_wrote(stream):
    text = " <think>so</think>\n yes<|im_end|> \n"
    with Endpoint() as endpoint:
        endpoint.answer = lambda _: said(f"{text}STOP more", finish_reason="length")
        request = ask("hi", 3, flags=["verbatim"], stop=["more", "STOP"])
        reply = buy(endpoint.url, request, served_by=None, stream=stream, starts_in_reasoning=True).payload.reply
    assert (reply.text, reply.reasoning) == (text, None)


def test_verbatim_reply_stays_so_when_it_is_continued():
    with GeneratingEngine(opens_block=True) as engine:
        request = ask("SAY:so</think>\n yes", 30, flags=["verbatim"])
        assert buy(engine.url, request, encode("so")).payload.reply.text == "so</think>\n yes"


def test_prefill_continues_the_last_message():
    with GeneratingEngine() as engine:
        reply = buy(engine.url, Request(PREFILLED, {"max_tokens": 2}, prefill=True)).payload.reply
    assert reply.prompt_tokens == len(encode("<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\nWell,"))


def test_prefill_is_refused_by_a_server_that_is_not_known_to_continue():
    with Endpoint() as endpoint:
        outcome = buy(endpoint.url, Request(PREFILLED, prefill=True), served_by=None)
        assert (outcome.status, endpoint.requests) == (Status.INFRA_ERROR, [])
    assert "served_by" in outcome.payload.errors[-1]


def test_prefilled_likelihood_is_refused_if_the_template_ends_the_message():
    with TokenEngine("vllm") as engine:
        outcome = buy(engine.url, LikelihoodRequest(PREFILLED, (" yes",), chat=True, prefill=True))
    assert "not known to continue" in outcome.payload.errors[-1]


def test_chat_context_without_messages_is_no_context():
    with TokenEngine("vllm") as engine:
        chat, plain = (buy(engine.url, LikelihoodRequest((), ("yes",), chat=each)) for each in (True, False))
    assert chat.payload.reply.likelihoods == plain.payload.reply.likelihoods


def test_prompt_is_cut_to_leave_room_and_then_holds_only_for_that_context():
    with GeneratingEngine(context=50) as engine:
        long, short = (
            buy(engine.url, ask("x" * size, 10, True, ["cut_to_fit"]), context_length=50) for size in (45, 30)
        )
    assert (long.payload.reply.prompt_tokens, long.limit, long.payload.reply.has_tokens) == (40, 50, False)
    assert (short.payload.reply.prompt_tokens, short.limit, short.payload.reply.has_tokens) == (30, -40, True)


def test_tokens_that_followed_a_whole_prompt_are_not_continued_after_a_cut_one():
    with GeneratingEngine(context=50) as engine:
        outcome = buy(engine.url, ask("x" * 30, 25, True, ["cut_to_fit"]), encode("ab"))
    assert (outcome.kept_tokens, outcome.payload.reply.prompt_tokens) == (0, 25)
