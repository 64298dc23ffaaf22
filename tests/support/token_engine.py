"""Imitates the routes by which vLLM and SGLang tokenise and score, for a model whose tokens are bytes.

A token's log-probability depends on all the tokens before it, so a wrong context gives a wrong number.
"""

import json
import zlib

from support.endpoint import Endpoint, Handler

START = 1


def logprob(before, token):
    return -0.1 if token == likeliest(before) else -1 - zlib.crc32(bytes([*before, token])) % 1000 / 100


def likeliest(before):
    return before[-1]


def total(tokens, scored):
    return sum(logprob(tokens[:at], tokens[at]) for at in range(len(tokens) - scored, len(tokens)))


class TokenEngine(Endpoint):
    """`computed` counts the tokens that its prefix cache didn't hold."""

    end = ()

    def __init__(self, name, context=200):
        super().__init__()
        self.RequestHandlerClass = _Handler
        self.name, self.context, self.computed, self._cache = name, context, 0, set()
        self.routes = {"/v1/models": self._models, "/tokenize": self._tokenize, "/detokenize": self._detokenize}
        self.routes |= {"/v1/completions": self._complete} if name == "vllm" else {"/generate": self._generate}

    def _models(self, _):
        return {"data": [{"id": "m", "owned_by": self.name, "max_model_len": self.context}]}

    def _tokenize(self, request):
        if "messages" in request:
            return {"tokens": [START, *f"<{request['messages'][-1]['content']}>\n".encode()]}
        start, end = ([START], self.end) if request.get("add_special_tokens", True) else ([], [])
        return {"tokens": [*start, *request["prompt"].encode(), *end], "max_model_len": self.context}

    def _detokenize(self, request):
        return {"prompt" if self.name == "vllm" else "text": bytes(request["tokens"]).decode()}

    def _cached(self, tokens, at_most):
        assert len(tokens) <= self.context - (1 if self.name == "vllm" else 7)
        prefixes = [tuple(tokens[: end + 1]) for end in range(len(tokens))]
        cached = sum(each in self._cache for each in prefixes[:at_most])
        self._cache.update(prefixes)
        self.computed += len(tokens) - cached
        return cached

    def _complete(self, request):
        prompt, wants_prompt = request["prompt"], "prompt_logprobs" in request
        cached = self._cached(prompt, 0 if wants_prompt else len(prompt) - 1)
        asked = {f"token_id:{token}": logprob(prompt, token) for token in request["logprob_token_ids"]}
        choice = {"logprobs": {"tokens": [f"token_id:{likeliest(prompt)}"], "top_logprobs": [asked]}}
        if wants_prompt:
            choice["prompt_logprobs"] = [None] + [
                {token: {"logprob": logprob(prompt[:at], token), "rank": 1 + (token != likeliest(prompt[:at]))}}
                for at, token in list(enumerate(prompt))[1:]
            ]
        usage = {"prompt_tokens": len(prompt), "prompt_tokens_details": {"cached_tokens": cached}}
        return {"choices": [choice], "usage": usage}

    def _generate(self, request):
        tokens, start = request["input_ids"], request["logprob_start_len"]
        later = range(start + 1, len(tokens))
        found = {
            "input_token_logprobs": [[None, tokens[start], None]]
            + [[logprob(tokens[:at], tokens[at]), tokens[at], None] for at in later],
            "input_top_logprobs": [None] + [[[-0.1, likeliest(tokens[:at]), None]] for at in later],
        }
        return {"meta_info": found | {"prompt_tokens": len(tokens), "cached_tokens": self._cached(tokens, start)}}


class _Handler(Handler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.server.requests.append(request)
        route = self.server.routes.get(self.path)
        self._send(*((200, route(request)) if route else (404, {})))

    do_GET = do_POST
