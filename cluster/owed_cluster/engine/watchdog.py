"""Telling an engine that has hung from one that is only slow."""

import asyncio
import re

from owed_cluster.engine.process import EngineProcess
from owed_runner.models.client.client import Client
from owed_runner.models.client.http import try_get
from owed_runner.models.engines import ENGINES
from owed_runner.processes.clock import running_time

_TOKEN_COUNTERS = re.compile(r"^(?:vllm|sglang)[:_]\w*(?:tokens_total|cache_usage_perc|token_usage)\b.*$", re.MULTILINE)
"""A prompt's tokens are counted only at the end of its prefill, but the KV cache fills with each chunk of it."""
_LOOK_EVERY = 0.25
_BUSY_SHARE, _BUSY_SECONDS = 0.1, 3.0
_LONGEST_STEP = 300.0
"""The seconds that vLLM and SGLang themselves allow one step."""
_PATIENCES_A_STEP = 5


class Watchdog:
    """After half of `patience` with no reply or streamed token, it spends the other half looking for a sign of life.

    A long prefill or a first kernel compile looks just like a deadlock: the token counters stand still, whatever the
    CPU does. Only time tells them apart, so an engine with such steps gets longer, as long as its HTTP server answers.
    Time in which the whole run was paused doesn't count.
    """

    def __init__(self, engine: EngineProcess, client: Client, patience: float) -> None:
        self._engine, self._client, self._window = engine, client, patience / 2
        self._patience, self._kind = patience, ENGINES[engine.launched.engine]
        self._has_counters = False
        self._alive_at = running_time()
        self._look: asyncio.Task[bool] | None = None
        self.hung = False
        self.allowed = patience
        """The seconds of silence that the last check for a sign of life allowed."""

    @property
    def longest_silence(self) -> float:
        """The patience, plus one long step if the engine has such steps. A short patience allows a shorter step."""
        step = min(_LONGEST_STEP, _PATIENCES_A_STEP * self._patience)
        return self._patience + (step if self._has_counters or self._kind.has_long_steps else 0)

    def review(self, busy: bool) -> None:
        """Take the result of a finished check for a sign of life, and start another if the engine is busy but quiet."""
        now = running_time()
        if self._look and self._look.done():
            self.hung, self._look, self._alive_at = not self._look.result(), None, now
        quiet = now - max(self._alive_at, self._client.last_reply)
        if self._look is None and not self.hung and busy and quiet > self._window:
            self._look = asyncio.create_task(self._shows_life())

    def expect_work(self) -> None:
        """Restart the clock of silence, since the time in which an engine had nothing to do doesn't count."""
        self._alive_at = running_time()

    def close(self) -> None:
        if self._look:
            self._look.cancel()

    async def _shows_life(self) -> bool:
        """Whether the engine replies, or is seen to work, since a full engine leaves the probe in its queue."""
        began, cpu, self.allowed = running_time(), self._engine.cpu_seconds(), self._patience
        first = await self._token_counters()
        probe = asyncio.create_task(self._probe())
        try:
            while (elapsed := running_time() - began) < self.allowed - self._window:
                await asyncio.sleep(max(_LOOK_EVERY, elapsed / 50))
                if self._client.last_reply > began or (probe.done() and probe.result()):
                    return True
                if (counters := await self._token_counters()) is not None:
                    if first is not None and counters != first:
                        return True
                    first = counters
                    self.allowed = self.longest_silence
                if self._is_busy(cpu, elapsed):
                    return True
            return self._client.last_reply > began
        finally:
            probe.cancel()

    def _is_busy(self, cpu_before: float, elapsed: float) -> bool:
        """Whether CPU use shows work. It counts only if there is no better sign, as a deadlock between GPUs spins."""
        if self._has_counters or self._kind.spins_when_idle or elapsed <= min(_BUSY_SECONDS, self._window / 2):
            return False
        return self._engine.cpu_seconds() - cpu_before > _BUSY_SHARE * elapsed

    async def _probe(self) -> bool:
        await asyncio.sleep(min(1.0, self._window / 4))  # A reply to a real call is likely, and saves the request.
        return await self._client.probe()

    async def _token_counters(self) -> list[str] | None:
        """The counts of tokens processed, which vLLM and SGLang give. None if the engine's HTTP server is silent."""
        response = await try_get(self._engine.root_url, "metrics", seconds=min(2.0, self._window / 4))
        if response is None:
            return None
        counters = sorted(_TOKEN_COUNTERS.findall(response.body.decode(errors="replace")))
        self._has_counters |= bool(counters)
        return counters
