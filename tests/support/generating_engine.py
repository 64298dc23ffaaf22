"""A stand-in for vLLM that really generates tokens, from a small vocabulary and a distribution that tests know.

A token depends only on the tokens before it, so a continued reply can be compared with an unbroken one.

- Greedy: a hash of all earlier tokens picks a word. The reply has `length` words, and then the end-of-text token.
- Sampled: each token ends the reply with probability `end_chance`, and is otherwise a word, each as likely as the next.
  So the number of words is geometric.
- A prompt can set its own: `LENGTH=40` for greedy, or `SAY:text` at its end to have exactly that text written.

As an endpoint: `with GeneratingEngine() as engine`, then `base_url = engine.url` and `served_by = "vllm"`.
As a launched engine: `engine = "vllm"` and `executable = executable(journal, delay=0.01)`; `generated(journal)` then
counts the tokens of all its launches.
"""

import codecs
import json
import os
import random
import re
import sys
import threading
import time
import zlib
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from support.endpoint import Endpoint, Handler, event

SPECIAL = ["<|im_end|>", "<|im_start|>", "<|pad|>"]
WORDS = [" yes", " no", " one", " two", " three", " and", " so", " maybe"]
PIECES = [
    *(bytes([byte]) for byte in range(256)),
    *(each.encode() for each in [*SPECIAL, "<think>", "</think>", *WORDS]),
    " é".encode()[:2],
]
"""By id. Each byte is a token, and the last one holds a space and half a character."""
END, START = 256, 257
_WORD_IDS = [PIECES.index(word.encode()) for word in WORDS]
_TOKEN = re.compile(b"|".join(map(re.escape, sorted(PIECES, key=len, reverse=True))))
_IDS = {piece: token for token, piece in enumerate(PIECES)}
_TURN = re.compile(r"<\|im_start\|>assistant\n|\nA:")
"""Where a reply begins. A plain prompt should end in "\\nA:", or a continued reply can't tell how long it is."""


def encode(text):
    return [_IDS[piece] for piece in _TOKEN.findall(text.encode())]


def decode(ids):
    return b"".join(PIECES[token] for token in ids).decode(errors="replace")


def executable(journal, **options):
    """The `executable` that launches it. `options` are those of `GeneratingEngine`."""
    return [sys.executable, __file__, json.dumps({"journal": str(journal), **options})]


def generated(journal):
    """How many tokens the launches with this journal have generated."""
    return os.path.getsize(journal) if os.path.exists(journal) else 0


class GeneratingEngine(Endpoint):
    """`generated` counts its tokens, and `requests` holds only the requests to generate."""

    def __init__(self, port=0, **options):
        super().__init__(port)
        self.RequestHandlerClass = _Handler
        self.context, self.length, self.end_chance = 100_000, 24, 0.05
        self.delay = 0
        """Seconds a token."""
        self.tokens_an_event = 1
        self.opens_block = False
        """Whether the chat template ends in <think>."""
        self.parses_reasoning = False
        self.drops_after = []
        """The next streams are dropped after so many tokens, one for each entry."""
        self.seed = self.journal = None
        """With `seed`, sampling is the same in every run, whatever the order of requests and their own seeds."""
        vars(self).update(options)
        self.generated, self._lock, self._draws = 0, threading.Lock(), {}
        self.routes = {"/tokenize": self._tokenize, "/detokenize": lambda body: {"prompt": decode(body["tokens"])}}

    def prompt_ids(self, request):
        if "messages" not in request:
            return request["prompt"] if isinstance(request["prompt"], list) else encode(request["prompt"])
        text = "".join(f"<|im_start|>{each['role']}\n{each['content']}<|im_end|>\n" for each in request["messages"])
        if request.get("continue_final_message"):
            return encode(text.removesuffix("<|im_end|>\n"))
        return encode(f"{text}<|im_start|>assistant\n" + "<think>\n" * self.opens_block)

    def _tokenize(self, request):
        return {"tokens": self.prompt_ids(request), "max_model_len": self.context}

    def next_tokens(self, prompt, request):
        """The model: it yields tokens for as long as it is asked."""
        data = b"".join(PIECES[token] for token in prompt)
        turns = list(_TURN.finditer(data.decode("latin-1")))
        question = data[: turns[-1].end() + len("<think>\n") * self.opens_block] if turns else data
        written = len(prompt) - len(_TOKEN.findall(question))
        if said := re.search(rb"SAY:(.*?)(?:<\|im_end\|>|\nA:)", question, re.DOTALL):
            yield from [*encode(said[1].decode())[written:], END]
        if request.get("temperature", 1) == 0:
            length = int(asked[1]) if (asked := re.search(rb"LENGTH=(\d+)", question)) else self.length
            state = zlib.crc32(data)
            for _ in range(written, length):
                yield (token := _WORD_IDS[(state >> 8) % len(_WORD_IDS)])
                state = zlib.crc32(PIECES[token], state)
            yield END
        with self._lock:
            self._draws[question] = draw = self._draws.get(question, 0) + 1
        rng = random.Random(request.get("seed") if self.seed is None else f"{self.seed} {draw} {question}")
        while True:
            yield END if rng.random() < self.end_chance else rng.choice(_WORD_IDS)

    def steps(self, prompt, request):
        """Each token, with the text that is let out after it and the finish reason, as vLLM has them."""
        stops = request.get("stop") or []
        stops = [stops] if isinstance(stops, str) else stops
        limit = request.get("max_completion_tokens") or request.get("max_tokens")
        limit = min(limit or (self.context if "messages" in request else 16), self.context - len(prompt))
        held = max(map(len, stops), default=1) - 1
        decoder, text, pending = codecs.getincrementaldecoder("utf-8")("replace"), "", ""
        for count, token in enumerate(self.next_tokens(prompt, request), 1):
            self._count_token()
            if not END <= token < END + len(SPECIAL):
                pending += decoder.decode(PIECES[token])
                if not decoder.getstate()[0]:
                    text, pending = text + pending, ""
            ending = "stop" if token == END else "length" if count == limit else None
            if found := [text.index(stop) for stop in stops if stop in text]:
                text, ending = text[: min(found)], "stop"
            ready = len(text) if ending else max(0, len(text) - held)
            yield token, text[:ready], ending
            text = text[ready:]
            if ending:
                return

    def _count_token(self):
        if self.delay:
            time.sleep(self.delay)
        with self._lock:
            self.generated += 1
        if self.journal:
            with open(self.journal, "ab") as file:
                file.write(b".")

    def deltas(self, prompt, request):
        """The steps, merged into events: their ids, their fields of text, and the finish reason."""
        parses = self.parses_reasoning and "messages" in request
        ids, fields, is_thinking = [], {}, parses and self.opens_block
        for token, text, ending in self.steps(prompt, request):
            ids.append(token)
            if parses and PIECES[token] in (b"<think>", b"</think>"):
                is_thinking, text = PIECES[token] == b"<think>", ""
            name = "reasoning" if is_thinking else "content"
            fields[name] = fields.get(name, "") + text
            if ending or len(ids) == self.tokens_an_event:
                yield ids, fields, ending
                ids, fields = [], {}

    def complete(self, request):
        prompt, is_chat = self.prompt_ids(request), "messages" in request
        prompt = prompt[-request.get("truncate_prompt_tokens", 0) :]
        if len(prompt) >= self.context:
            return 400, {"error": {"message": f"This model's maximum context length is {self.context} tokens."}}
        if request.get("stream"):
            return 200, self._events(prompt, request)
        ids, message = [], {}
        for new, fields, ending in self.deltas(prompt, request):
            ids += new
            message |= {name: message.get(name, "") + text for name, text in fields.items()}
            choice = {"finish_reason": ending} | ({"message": message} if is_chat else {"text": message["content"]})
        body = {"model": request["model"], "choices": [choice], "usage": _usage(prompt, len(ids))}
        if request.get("return_token_ids"):
            choice["token_ids"], (body if is_chat else choice)["prompt_token_ids"] = ids, prompt
        return 200, body

    def _events(self, prompt, request):
        count, is_chat = 0, "messages" in request
        drop_at = self.drops_after.pop(0) if self.drops_after else None
        for ids, fields, ending in self.deltas(prompt, request):
            choice = {"finish_reason": ending} | ({"delta": fields} if is_chat else {"text": fields["content"]})
            body = {"model": request["model"], "choices": [choice]}
            if request.get("return_token_ids"):
                choice["token_ids"], (body if is_chat else choice)["prompt_token_ids"] = ids, None if count else prompt
            count += len(ids)
            yield event(body)
            if drop_at is not None and count >= drop_at:
                yield None
        yield event({"choices": [], "usage": _usage(prompt, count)})
        yield b"data: [DONE]\n\n"


def _usage(prompt, count):
    return {"prompt_tokens": len(prompt), "completion_tokens": count}


class _Handler(Handler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path in ("/v1/chat/completions", "/v1/completions"):
            self.server.requests.append(request)
            status, body = self.server.complete(request)
            (self._send if isinstance(body, dict) else self._stream)(status, body)
        elif route := self.server.routes.get(self.path):
            self._send(200, route(request))
        else:
            self._send(404, {})


def _serve(options, *arguments):
    def value(flag):
        return arguments[arguments.index(flag) + 1]

    options = json.loads(options) | {"parses_reasoning": "--reasoning-parser" in arguments}
    options |= {"context": int(value("--max-model-len"))} if "--max-model-len" in arguments else {}
    with GeneratingEngine(int(value("--port")), **options):
        threading.Event().wait()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
