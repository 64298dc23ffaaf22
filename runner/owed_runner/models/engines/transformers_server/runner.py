"""The model's process: transformers' own runner of requests, with a batch for the replies that allow one.

Everything runs on the runner's one thread. The batch takes turns in the queue with all else, such as likelihoods and
replies that need `model.generate` itself, and each turn lasts as long as the batch had to wait for it.
"""

import functools
import inspect
import logging
import os
import queue
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from transformers import GenerationMixin
from transformers.cli.serving.utils import GenerateRunner

from . import BATCH_SIZE
from .batching import Batch, Output, Row
from .packing import packed

_NO_REQUEST = -1
_BATCHED_SETTINGS = frozenset(
    {"max_new_tokens", "min_new_tokens", "eos_token_id", "do_sample", "seed", "sequence_bias"}
    | {"temperature", "top_k", "top_p", "min_p", "repetition_penalty"}
)
_NEED_GENERATE = ("stop_strings", "max_time", "guidance_scale", "token_healing")
"""Settings in a model's own generation_config that do more than process the logits."""
log = logging.getLogger("owed")


class _Request(NamedTuple):
    id: int
    inputs: dict[str, Any]
    settings: dict[str, Any]
    streams: bool


class BatchingRunner(GenerateRunner):  # type: ignore[misc]
    """`generate` and `cancel` are called on another thread, so they only leave a message for the batch's next step."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._inbox: queue.SimpleQueue[_Request | int] = queue.SimpleQueue()
        self._requests: dict[int, _Request] = {}
        self._is_queued = False
        self._batch: Batch | None = None
        # It gives the seeds of rows that have none. torch's global generator is reset by each seeded `generate`.
        self._seeds = torch.Generator().manual_seed(torch.initial_seed())

    @staticmethod
    def check_layout(runner: Any) -> None:
        """Raises unless transformers' runner has the methods and attributes that this class uses."""
        _check_parameters(runner.generate, "request_id inputs generation_kwargs stream")
        _check_parameters(runner.submit, "request_id function args stream")
        _check_parameters(runner.cancel, "request_id")
        _check_parameters(runner.count_tokens, "prompt generated")
        if missing := {"model", "send_results", "queue", "lock", "busy"} - set(runner.__init__.__code__.co_names):
            raise AttributeError(f"Its runner has no {', '.join(sorted(missing))}.")

    def generate(self, request_id: int, inputs: dict[str, Any], settings: dict[str, Any], stream: bool) -> None:
        self._post(_Request(request_id, inputs, settings, stream))

    def cancel(self, request_id: int) -> None:
        super().cancel(request_id)
        self._post(request_id)

    def state(self) -> tuple[int, int, str]:
        if self._batch and self._requests:
            return len(self._batch.running), len(self._batch.waiting) + self.queue.qsize(), ""
        return int(self.busy), self.queue.qsize(), ""

    def _post(self, message: _Request | int) -> None:
        self._inbox.put(message)
        self._queue_a_turn()

    def _queue_a_turn(self) -> None:
        with self.lock:
            was_queued, self._is_queued = self._is_queued, True
        if not was_queued:
            self.submit(_NO_REQUEST, self._take_turn, (time.monotonic(),), False)

    def _take_turn(self, _model: Any, _processor: Any, queued_at: float) -> None:
        ends_at = 2 * time.monotonic() - queued_at
        try:
            with torch.inference_mode():
                self._read_inbox()
                while self._batch and self._requests:
                    self._send(self._batch.step())
                    self._read_inbox()
                    if not self.queue.empty() and time.monotonic() >= ends_at:
                        break
        except Exception as error:  # No request may be left waiting for a batch that has broken.
            for request_id in list(self._requests):
                self._remove(request_id)
                self.send_results([], [], [(request_id, _sendable(error))])
        with self.lock:
            self._is_queued = False
        if self._requests or not self._inbox.empty():
            self._queue_a_turn()

    def _read_inbox(self) -> None:
        while not self._inbox.empty():
            if not isinstance(message := self._inbox.get(), _Request):
                super().cancel(message)  # It may have reached transformers' queue only now.
                self._remove(message)
                continue
            try:
                self._add(message)
            except Exception as error:
                self.send_results([], [], [(message.id, _sendable(error))])

    def _add(self, request: _Request) -> None:
        settings = {name: value for name, value in request.settings.items() if value is not None}
        settings.setdefault("seed", int(torch.randint(2**62, (), generator=self._seeds)))
        is_plain = set(request.inputs) <= {"input_ids", "attention_mask"} and set(settings) <= _BATCHED_SETTINGS
        if is_plain and (batch := self._open_batch) and (row := _row(self.model, request, settings)):
            batch.waiting.append(row)
            self._requests[request.id] = request
            self.count_tokens(prompt=len(row.tokens))
        else:
            super().generate(request.id, request.inputs, settings, request.streams)

    @functools.cached_property
    def _open_batch(self) -> Batch | None:
        """The batch, if the model can have one. It is tested at the first reply, which likelihoods never ask for."""
        try:
            if _decodes_plainly(self.model) and (model := packed(self.model)):
                self._batch = Batch(model, int(os.environ.get(BATCH_SIZE, "64")))
        except Exception as error:  # Models differ in what they do with masks and positions, and fail in many ways.
            log.warning("owed: the test of batched generation failed: %r", error)
        if self._batch is None:
            log.warning("owed: this model can't be batched, so it generates one reply at a time.")
        return self._batch

    def _remove(self, request_id: int) -> None:
        if self._requests.pop(request_id, None) and self._batch:
            self._batch.remove(request_id)

    def _send(self, outputs: list[Output]) -> None:
        ids, tokens, ended = [], [], list[tuple[int, Any]]()
        for row, token, has_ended, error in outputs:
            request = self._requests.pop(row.request_id) if has_ended else self._requests[row.request_id]
            if request.streams and token is not None:
                ids.append(request.id)
                tokens.append(token)
            if has_ended:
                reply = None if request.streams else row.tokens[request.inputs["input_ids"].shape[-1] :]
                ended.append((request.id, _sendable(error) if error else reply))
        self.count_tokens(generated=len(outputs))
        if ids or ended:
            self.send_results(ids, tokens, ended)


def _check_parameters(method: Any, names: str) -> None:
    if list(inspect.signature(method).parameters)[1:] != names.split():
        raise TypeError(f"Its {method.__qualname__} takes other parameters.")


def _decodes_plainly(model: Any) -> bool:
    """Whether `model.generate` would do no more than pick one token after another from processed logits."""
    config = model.generation_config
    return (
        getattr(model.generate, "__func__", None) is GenerationMixin.generate
        and not model.config.is_encoder_decoder
        and config.get_generation_mode() in ("greedy_search", "sample")
        and config.cache_implementation in (None, "dynamic", "hybrid")
        and not any(getattr(config, name, None) for name in _NEED_GENERATE)
    )


def _row(model: Any, request: _Request, settings: Mapping[str, Any]) -> Row | None:
    """A row with the logits processors and the limits that `model.generate` prepares for these settings.

    None if it can't prepare them. The request then goes to `model.generate` itself, which reports what is wrong.
    """

    def prepared(_model: Any, _ids: Any, logits_processor: Any, generation_config: Any, **_: Any) -> tuple[Any, Any]:
        return logits_processor, generation_config

    options = {name: value for name, value in settings.items() if name != "seed"}
    try:
        inputs = {name: tensor.to(model.device) for name, tensor in request.inputs.items()}
        processors, config = model.generate(**inputs, **options, custom_generate=prepared)
    except Exception as error:
        log.warning("owed: a reply is generated outside the batch: %r", error)
        return None
    generator = torch.Generator(model.device).manual_seed(settings["seed"]) if config.do_sample else None
    eos = [] if config.eos_token_id is None else torch.tensor(config.eos_token_id).flatten().tolist()
    prompt = request.inputs["input_ids"][0].tolist()
    return Row(request.id, prompt, config.max_length, frozenset(eos), _chooser(processors, generator))


def _chooser(processors: Any, generator: Any) -> Callable[[list[int], Any], int]:
    """Picks tokens as `model.generate` does, with the same draws for the same seed. With no generator it is greedy."""
    seen: Any = None

    def choose(tokens: list[int], logits: Any) -> int:
        nonlocal seen
        scores = logits[None]
        if processors:
            new = torch.tensor([tokens if seen is None else tokens[-1:]], device=logits.device)
            seen = new if seen is None else torch.cat([seen, new], 1)
            scores = processors(seen, scores)
        if generator is None:
            return int(scores.argmax())
        return int(torch.multinomial(scores.softmax(-1), 1, generator=generator))

    return choose


def _sendable(error: Exception) -> Exception:
    """An error that can cross to the server's process. There a ValueError is the request's fault, and gives a 400."""
    if isinstance(error, ValueError):
        return ValueError(str(error))
    log.error("owed: a request failed.", exc_info=error)
    return RuntimeError(f"{type(error).__name__}: {error}")
