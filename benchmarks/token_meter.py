"""A stand-in for vLLM that streams long replies with their token ids, and counts what it generates.

Like an engine, it takes steps at a fixed rate, and each step gives one token to every request that has a slot. A reply
is a function of its prompt, so it can be continued. Its text is drawn from the trigrams of GSM8K's problems and
solutions, so that it compresses like reasoning and no two replies are alike.

    GET  /stats    requests, generated, busy_slot_s, active_s (from the first step that had work to the last)
    POST /reset    zero the counters
"""

import argparse
import asyncio
import json
import random
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import uvloop

from rig import problems

_PIECE = re.compile(r"<\|\w+\|>| ?[A-Za-z]{1,8}|[\s\S]")
_END, _REPLY = "<|im_end|>", "<|assistant|>"
_VOCABULARY, _CONTEXT = 150_000, 32_768


class Model:
    """A tokenizer with ids as large as a real one's, and the reply to each prompt."""

    def __init__(self, length: int) -> None:
        self._length, self._free = length, random.Random(0).sample(range(_VOCABULARY), _VOCABULARY)
        self._ids: dict[str, int] = {}
        self.pieces: dict[int, str] = {}
        self.end, self._reply = self.encode(_END + _REPLY)
        corpus = self.encode("".join(f"{question}\n{answer}\n\n" for question, answer in problems()))
        self._followers: dict[tuple[int, int], list[int]] = defaultdict(list)
        for first, second, third in zip(corpus, corpus[1:] + corpus[:1], corpus[2:] + corpus[:2], strict=True):
            self._followers[first, second].append(third)
        self._pairs = list(self._followers)
        self._replies: dict[tuple[int, ...], list[int]] = {}

    def encode(self, text: str) -> list[int]:
        for piece in (pieces := _PIECE.findall(text)):
            if piece not in self._ids:
                self._ids[piece] = token = self._free.pop()
                self.pieces[token] = piece
        return [self._ids[piece] for piece in pieces]

    def decode(self, ids: list[int]) -> str:
        return "".join(map(self.pieces.__getitem__, ids))

    def prompt_ids(self, request: dict[str, Any]) -> list[int]:
        if "messages" in request:
            return self.encode("".join(each["content"] + _END for each in request["messages"]) + _REPLY)
        return request["prompt"] if isinstance(request["prompt"], list) else self.encode(request["prompt"])

    def rest_of_reply(self, prompt: list[int]) -> list[int]:
        start = prompt.index(self._reply) + 1
        if (question := tuple(prompt[:start])) not in self._replies:
            draw = random.Random(self.decode(prompt[:start]))
            reply = list(draw.choice(self._pairs))
            while len(reply) < self._length - 1:
                reply.append(draw.choice(self._followers[reply[-2], reply[-1]]))
            self._replies[question] = [*reply, self.end]
        return self._replies[question][len(prompt) - start :]


@dataclass
class Counters:
    requests: int = 0
    generated: int = 0
    busy_slot_s: float = 0.0
    active_s: float = 0.0


class Engine:
    def __init__(self, model: Model, slots: int, tokens_a_second: float) -> None:
        self._model, self._slots, self._step_seconds = model, slots, 1 / tokens_a_second
        self._streams: dict[asyncio.StreamWriter, Iterator[bytes]] = {}
        self._counters, self._first_step = Counters(), 0.0

    async def run(self) -> None:
        last = time.monotonic()
        while True:
            await asyncio.sleep(last + self._step_seconds - time.monotonic())
            seconds, last, counters = time.monotonic() - last, time.monotonic(), self._counters
            for writer in list(self._streams)[: self._slots]:
                if writer.is_closing() or not (data := next(self._streams[writer], b"")):
                    del self._streams[writer]
                    continue
                writer.write(data)
                self._first_step = self._first_step or last - seconds
                counters.generated += 1
                counters.busy_slot_s += seconds
                counters.active_s = last - self._first_step

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)content-length: *(\d+)", head)
                request = json.loads(await reader.readexactly(int(length[1]) if length else 0) or "{}")
                if (reply := self._answer(head.split()[1].decode(), request, writer)) is not None:
                    body = json.dumps(reply).encode()
                    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    def _answer(self, path: str, request: dict[str, Any], writer: asyncio.StreamWriter) -> dict[str, Any] | None:
        """None if it is streamed. A request that is not streamed gets its whole reply at once, with no ids."""
        model = self._model
        if path == "/tokenize":
            return {"tokens": model.prompt_ids(request), "max_model_len": _CONTEXT}
        if path == "/detokenize":
            return {"prompt": model.decode(request["tokens"])}
        if path == "/reset":
            self._counters, self._first_step = Counters(), 0.0
        if not path.endswith("/completions"):
            return asdict(self._counters)
        self._counters.requests += 1
        ids = model.rest_of_reply(prompt := model.prompt_ids(request))
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(ids)}
        if not request.get("stream"):
            message = {"role": "assistant", "content": model.decode(ids[:-1])}
            return {"model": "m", "choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
        self._streams[writer] = self._chunks("messages" in request, prompt, ids, usage)
        return None

    def _chunks(self, is_chat: bool, prompt: list[int], ids: list[int], usage: dict[str, int]) -> Iterator[bytes]:
        """One for each token, in vLLM's shape."""
        start = f'data: {{"id":"chatcmpl-{"0" * 32}","object":"chat.completion.chunk","created":0,"model":"m",'
        first = f',"prompt_token_ids":{prompt}'
        for token in ids:
            is_last = token == self._model.end
            text, ending = ('""', '"stop"') if is_last else (json.dumps(self._model.pieces[token]), "null")
            said = f'"delta":{{"content":{text}}}' if is_chat else f'"text":{text}'
            choice = f'{{"index":0,{said},"logprobs":null,"finish_reason":{ending},"token_ids":[{token}]'
            events = f'{start}"choices":[{choice}{"}]" + first if is_chat else first + "}]"}}}\n\n'
            if is_last:
                events += f'{start}"choices":[],"usage":{json.dumps(usage)}}}\n\ndata: [DONE]\n\n'
            yield b"%x\r\n%b\r\n%b" % (len(events), events.encode(), b"0\r\n\r\n" * is_last)
            first = ""


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--slots", type=int, required=True)
    parser.add_argument("--tokens", type=int, required=True, help="the length of every reply")
    parser.add_argument("--tokens-a-second", type=float, required=True, help="for each slot")
    options = parser.parse_args()
    engine = Engine(Model(options.tokens), options.slots, options.tokens_a_second)
    await asyncio.start_server(engine.serve, "127.0.0.1", options.port, backlog=4096)
    await engine.run()


if __name__ == "__main__":
    uvloop.run(main())
