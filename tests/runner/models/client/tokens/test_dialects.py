"""SGLang and llama.cpp, as stand-ins that give the generating engine their own routes and events."""

import pytest

from support.buying import ask, buy, cut, seen
from support.endpoint import Handler, event
from support.generating_engine import PIECES, GeneratingEngine, decode, encode

TEXT = "<think>so é</think>🦙 yes"


class Sglang(GeneratingEngine):
    """Its chat stream gives the ids at the end, and a reply that is cut inside a character ends in U+FFFD."""

    def __init__(self):
        super().__init__()
        self.gets = {"/v1/models": {"data": [{"id": "m", "max_model_len": self.context}]}}

    def prompt_ids(self, request):
        return request.get("input_ids") or super().prompt_ids(request)

    def complete(self, request):
        assert "return_token_ids" not in request
        prompt = self.prompt_ids(request)
        *_, (_, _, ending) = steps = list(self.steps(prompt, request))
        ids = [token for token, _, _ in steps]
        choice = {"delta": {"content": decode(ids).removesuffix("<|im_end|>")}}
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(ids)}
        events = [
            {"choices": [choice]},
            {"choices": [{"delta": {}, "finish_reason": ending}]},
            {"choices": [], "sglext": {"input_ids": prompt, "output_ids": [ids]}},
            {"choices": [], "usage": usage},
        ]
        return 200, iter([*map(event, events), b"data: [DONE]\n\n"])


class LlamaCpp(GeneratingEngine):
    """It sends no event for a token that ends inside a character."""

    def __init__(self, **defaults):
        super().__init__()
        self.gets = {"/props": {"default_generation_settings": {"n_ctx": self.context, "params": defaults}}}
        self.routes |= {
            "/apply-template": lambda body: {"prompt": decode(self.prompt_ids(body))},
            "/tokenize": lambda body: {"tokens": encode(body["content"])},
            "/completion": self._completion,
        }

    def _completion(self, request):
        prompt = request["prompt"]
        assert b"".join(PIECES[token] for token in prompt).decode()
        steps = list(self.steps(prompt, request))
        ids, ending = [token for token, _, _ in steps], {"stop": "eos", "length": "limit"}[steps[-1][2]]
        last = {"stop": True, "stop_type": ending, "tokens_predicted": len(ids), "tokens_evaluated": len(prompt)}
        if not request.get("stream"):
            return last | {"tokens": ids, "content": "".join(text for _, text, _ in steps)}
        events = [
            {"content": text, "tokens": [token], "tokens_predicted": count}
            for count, (token, text, _) in enumerate(steps, 1)
            if not decode(ids[:count]).endswith("\ufffd")
        ]
        return b"".join(map(event, [*events, last]))


@pytest.fixture(autouse=True)
def answers_gets(monkeypatch):
    monkeypatch.setattr(Handler, "do_GET", lambda self: self._send(200, self.server.gets.get(self.path, {})))


@pytest.mark.parametrize(("kind", "name"), [(Sglang, "sglang"), (LlamaCpp, "llama.cpp")])
def test_reply_that_is_cut_or_continued_after_any_token_equals_an_unbroken_one(kind, name):
    with kind() as engine:
        whole_request = ask(f"SAY:{TEXT}", 100)
        whole = buy(engine.url, whole_request, served_by=name)
        assert whole.payload.reply.token_ids[:-1] == tuple(encode(TEXT))
        for count in range(1, whole.payload.reply.completion_tokens):
            request = whole_request.with_token_limit(count)
            short = buy(engine.url, request, served_by=name)
            assert seen(cut(whole, request)) == seen(short)
            assert short.payload.reply.has_tokens
            for start in (short.payload.reply.token_ids, encode(TEXT)[:count]):
                assert seen(buy(engine.url, whole_request, start, served_by=name)) == seen(whole)


def test_llama_cpp_reply_whose_missing_ids_cannot_be_found_is_whole_but_has_no_tokens():
    with LlamaCpp() as engine:
        engine.routes["/tokenize"] = lambda body: {"tokens": encode({"🦙": "x"}.get(body["content"], body["content"]))}
        for start in ((), encode("<think>so")):
            reply = buy(engine.url, ask(f"SAY:{TEXT}", 100), start, served_by="llama.cpp").payload.reply
            assert (reply.text, reply.reasoning, reply.has_tokens) == ("🦙 yes", "so é", False)
            assert reply.completion_tokens == len(encode(TEXT)) + 1


def test_llama_cpp_with_a_penalty_of_its_own_stays_on_the_chat_route():
    with LlamaCpp(dry_multiplier=0.8) as engine:
        assert not buy(engine.url, ask("hi", 4), served_by="llama.cpp").payload.reply.has_tokens
        assert ["messages" in each for each in engine.requests] == [True]
