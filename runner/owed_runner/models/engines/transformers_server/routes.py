"""The routes that `client/likelihood/transformers.py` calls, and the batching of their spans."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from fastapi.responses import JSONResponse

from . import scoring
from .prefix_tree import Result, Span
from .prompts import apply_template, context_length

_BATCH_SECONDS = 2.0
"""A batch's results are saved only once it has ended, so its size is steered towards this time."""
_MOST_REQUESTS = 128
"""Half of the default concurrency, so that the next batch is waiting when one ends."""


class Routes:
    """Tokenises in this process, and scores in the model's."""

    def __init__(self, engine: Any, template_variables: Mapping[str, Any]) -> None:
        """`engine` is transformers' handle on the model's process."""
        self._engine, self._template_variables = engine, template_variables
        self._tokenizer = getattr(engine.processor, "tokenizer", engine.processor)
        self._waiting: deque[tuple[list[Span], asyncio.Future[list[Result]]]] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._batch_size = 1

    def add_to(self, app: Any) -> None:
        app.add_api_route("/owed/model", self.model, response_model=None)
        for route in (self.tokenize, self.chat_text, self.score):
            app.add_api_route(f"/owed/{route.__name__}", route, methods=["POST"], response_model=None)

    async def model(self) -> Any:
        length = context_length(self._engine)
        return {"context_length": length, "start_token": self._tokenizer.bos_token or self._tokenizer.eos_token}

    async def tokenize(self, body: dict[str, Any]) -> Any:
        options = {"add_special_tokens": body["special_tokens"], "verbose": False}
        return JSONResponse([self._tokenizer.encode(text, **options) for text in body["texts"]])

    async def chat_text(self, body: dict[str, Any]) -> Any:
        text = apply_template(self._tokenizer, body["messages"], body, self._template_variables, tokenize=False)
        return JSONResponse(text)

    async def score(self, body: dict[str, Any]) -> Any:
        finished: asyncio.Future[list[Result]] = asyncio.get_running_loop().create_future()
        self._waiting.append(([Span(*span) for span in body["spans"]], finished))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        results = await finished
        if not all(math.isfinite(result.logprob) for result in results):
            raise ValueError(
                "A log-probability is not a number, as after an overflow in the model. Try another --dtype."
            )
        return JSONResponse([vars(result) for result in results])

    async def _work(self) -> None:
        while self._waiting:
            taken = [self._waiting.popleft() for _ in range(min(self._batch_size, len(self._waiting)))]
            batch = [(spans, finished) for spans, finished in taken if not finished.cancelled()]
            began = time.monotonic()
            try:
                every = [span for spans, _ in batch for span in spans]
                results = iter(await self._engine.submit(scoring.score, every, self._engine.use_cb))
            except Exception as error:
                for _, finished in batch:
                    if not finished.cancelled():
                        finished.set_exception(error)
                self._batch_size = 1  # One request may be to blame, or the batch may not have fitted in memory.
                continue
            for spans, finished in batch:
                own = [next(results) for _ in spans]
                if not finished.cancelled():
                    finished.set_result(own)
            fitting = int(len(taken) * _BATCH_SECONDS / (time.monotonic() - began))
            self._batch_size = max(1, min(fitting, 2 * self._batch_size, _MOST_REQUESTS))
