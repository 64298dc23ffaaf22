"""Telling an engine that has hung from one that is only slow."""

import asyncio
import re
import time

from owed_cluster.engine.process import EngineProcess
from owed_runner.models.client.client import Client
from owed_runner.models.client.http import try_get

_TOKEN_COUNTERS = re.compile(r"^vllm:(?:generation|prompt)_tokens_total.*$", re.MULTILINE)
_LOOK_EVERY = 0.25
_BUSY_SHARE, _BUSY_SECONDS = 0.1, 3.0


class Watchdog:
    """After half of `patience` with no reply or token, it spends the other half looking for a sign of life."""

    def __init__(self, engine: EngineProcess, client: Client, patience: float) -> None:
        self._engine, self._client, self._window = engine, client, patience / 2
        self._alive_at = time.monotonic()
        self._look: asyncio.Task[bool] | None = None
        self.hung = False

    def review(self, busy: bool) -> None:
        """Take the result of a look that has ended, and begin another if the engine has work and is quiet."""
        now = time.monotonic()
        if self._look and self._look.done():
            self.hung, self._look, self._alive_at = not self._look.result(), None, now
        quiet = now - max(self._alive_at, self._client.last_reply)
        if self._look is None and not self.hung and busy and quiet > self._window:
            self._look = asyncio.create_task(self._shows_life())

    def expect_work(self) -> None:
        """An engine that had nothing to do was not silent."""
        self._alive_at = time.monotonic()

    def close(self) -> None:
        if self._look:
            self._look.cancel()

    async def _shows_life(self) -> bool:
        """A reply to anything; or else work being done, since a full engine leaves the probe in its queue."""
        began, cpu, tokens = time.monotonic(), self._engine.cpu_seconds(), await self._token_counters()
        probe = asyncio.create_task(self._probe())
        try:
            while (elapsed := time.monotonic() - began) < self._window:
                await asyncio.sleep(_LOOK_EVERY)
                if self._client.last_reply > began or (probe.done() and probe.result()):
                    return True
                # A deadlock between GPUs spins, so the engine's own count of tokens outranks its use of the CPU.
                if tokens and await self._token_counters() not in ([], tokens):
                    return True
                if not tokens and elapsed > min(_BUSY_SECONDS, self._window / 2) and self._is_busy(cpu, elapsed):
                    return True
            return False
        finally:
            probe.cancel()

    def _is_busy(self, cpu_before: float, elapsed: float) -> bool:
        return self._engine.cpu_seconds() - cpu_before > _BUSY_SHARE * elapsed

    async def _probe(self) -> bool:
        await asyncio.sleep(min(1.0, self._window / 4))  # A reply to a real call is likely, and saves the request.
        return await self._client.probe()

    async def _token_counters(self) -> list[str]:
        """vLLM's counts of the tokens that it has processed. Other engines give none."""
        response = await try_get(self._engine.root_url, "metrics", seconds=min(2.0, self._window / 4))
        return _TOKEN_COUNTERS.findall(response.body.decode(errors="replace")) if response else []
