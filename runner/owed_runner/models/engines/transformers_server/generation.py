"""One reply, in the process that speaks HTTP: its tokens come from the model's process, and become pieces of text."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers.cli.serving.utils import (
    ReasoningText,
    ToolCall,
    build_response_parser,
    parse_assistant_message,
    response_events_to_chunks,
)

from .reply_text import Decoder, StopFilter


@dataclass
class Piece:
    """What one token adds to a reply, or what all of them do."""

    tokens: list[int]
    text: str = ""
    reasoning: str = ""
    tool_calls: list[Any] = field(default_factory=list)
    finish_reason: str | None = None


class Generation:
    """A reply ends at its first stop string, also one that is a special token and so is not in its text."""

    def __init__(self, engine: Any, prompt: list[int], settings: dict[str, Any], body: Mapping[str, Any]) -> None:
        """`settings` are the arguments of `model.generate`."""
        self._engine, self.prompt, self._settings = engine, prompt, settings
        self.tokens: list[int] = []
        self._arrivals: asyncio.Queue[int | None] = asyncio.Queue()
        self._eos = torch.tensor([] if (eos := settings.get("eos_token_id")) is None else eos).flatten().tolist()
        self._has_tool_calls = False

        tokenizer = getattr(engine.processor, "tokenizer", engine.processor)
        before = prompt if isinstance(body.get("prompt"), list) else ()  # Token ids continue a reply, spaces and all.
        self._decoder = Decoder(tokenizer, body.get("skip_special_tokens", True), before)
        parses = "messages" in body and not (body.get("verbatim") or body.get("continue_final_message"))
        self._parser = build_response_parser(engine.processor, engine.model_config, prompt) if parses else None

        self._stops, self._keeps_stop = _stops_in(body), bool(body.get("include_stop_str_in_output"))
        self._text, self._reasoning, self._spelt_out = (StopFilter(self._stops, self._keeps_stop) for _ in range(3))
        self._special_decoder = Decoder(tokenizer, False, before) if self._stops else None

    @property
    def stop_found(self) -> str | None:
        return self._spelt_out.found or self._text.found or self._reasoning.found

    def put_token(self, token: int) -> None:
        """transformers calls this with each token from the model's process."""
        self._arrivals.put_nowait(token)

    async def pieces(self) -> AsyncGenerator[Piece, None]:
        """A piece for each token. The last has the finish reason. Closing this takes the row out of the batch."""
        ids = self.prompt if self._engine.use_cb else torch.tensor([self.prompt])
        inputs = {"input_ids": ids} | ({} if self._engine.use_cb else {"attention_mask": torch.ones_like(ids)})
        request = asyncio.create_task(self._engine._send_request("generate", (inputs, self._settings), self))
        request.add_done_callback(lambda _: self._arrivals.put_nowait(None))
        try:
            while (token := await self._arrivals.get()) is not None:
                piece = self._add(token)
                if self.stop_found or token in self._eos or len(self.tokens) >= self._settings["max_new_tokens"]:
                    request.cancel()
                    yield self._finish(piece, is_cut=token not in self._eos)
                    return
                yield piece
            await request
            yield self._finish(Piece([]), is_cut=False)  # A criterion in the model's own settings has ended it.
        finally:
            request.cancel()

    async def whole(self) -> Piece:
        pieces = [piece async for piece in self.pieces()]
        text, reasoning = "".join(each.text for each in pieces), "".join(each.reasoning for each in pieces)
        calls = [call for each in pieces for call in each.tool_calls]
        if self._parser:  # transformers trims the parts of a whole message, and not those of a streamed one.
            engine = self._engine
            parts = parse_assistant_message(engine.processor, engine.model_config, self.tokens, self.prompt)[:2]
            text, reasoning = (self._before_stop(part or "") for part in parts)
        return Piece(self.tokens, text, reasoning, calls, pieces[-1].finish_reason)

    def _before_stop(self, text: str) -> str:
        stop = StopFilter(self._stops, self._keeps_stop)
        return stop.add(text) + stop.finish()

    def _add(self, token: int) -> Piece:
        piece = Piece([token])
        if self._special_decoder:
            self._spelt_out.add(self._special_decoder.add(token))
        if self._parser:
            self._add_events(piece, [] if self.tokens else self._parser.initial_events)
            self._add_events(piece, self._parser.feed([token]))
        else:
            piece.text = self._text.add(self._decoder.add(token))
        self.tokens.append(token)
        return piece

    def _add_events(self, piece: Piece, events: list[Any]) -> None:
        for item in response_events_to_chunks(events):
            if isinstance(item, ToolCall):
                piece.tool_calls.append(item)
                self._has_tool_calls = True
            elif isinstance(item, ReasoningText):
                piece.reasoning += self._reasoning.add(item)
            else:
                piece.text += self._text.add(item)

    def _finish(self, piece: Piece, is_cut: bool) -> Piece:
        if self._parser:
            try:
                events = self._parser.finalize()[1]
            except (ValueError, RuntimeError):  # The reply ends inside a tool call.
                events = []
            self._add_events(piece, events)
        else:
            piece.text += self._text.add(self._decoder.finish())
        piece.text += self._text.finish()
        piece.reasoning += self._reasoning.finish()
        ending = "length" if is_cut and not self.stop_found else "stop"
        piece.finish_reason = "tool_calls" if self._has_tool_calls else ending
        return piece


def _stops_in(body: Mapping[str, Any]) -> list[str]:
    stops = [stop] if isinstance(stop := body.get("stop") or [], str) else stop
    if not (isinstance(stops, list) and all(isinstance(each, str) for each in stops)):
        raise ValueError("stop must be a string or a list of strings.")
    return [each for each in stops if each]
