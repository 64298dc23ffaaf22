"""Keeping an endpoint's slots full: calls go in and outcomes come out, both in batches."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Iterable

from owed_runner.models.client import Client
from owed_runner.models.failures import Fault
from owed_runner.models.outcome import Outcome
from owed_runner.models.request import Call
from owed_runner.records.status import Status

PATIENCE = 5
"""Calls in a row that end with no reply, before the model stops. Fewer could just be a few bad prompts."""
_LINGER_STEPS, _LINGER_STEP = 5, 0.01


class Pump:
    def __init__(self, client: Client, concurrency: int) -> None:
        self._client = client
        self._concurrency = concurrency
        self._waiting: deque[Call] = deque()
        self._workers: set[asyncio.Task[None]] = set()
        self._done: list[Outcome] = []
        self._news = asyncio.Event()
        self._misses = 0
        self._last_error = ""
        self._hopeless = False
        self._halted = False

    @property
    def stopped(self) -> str | None:
        """Why this model can't go on. Calls in flight get their chance first, since one reply would clear it."""
        settled = not self._workers and not self._done
        return self._last_error if settled and not self._may_start() and self._misses else None

    @property
    def busy(self) -> bool:
        return bool(self._workers or self._done)

    def submit(self, calls: Iterable[Call]) -> None:
        self._waiting.extend(calls)
        self._fill_slots()

    def halt(self) -> None:
        """Start no more calls."""
        self._halted = True
        self._news.set()

    async def collect(self, longest: float) -> list[Outcome]:
        """The outcomes so far. Waits up to `longest` for the first, and briefly for more while there is a backlog."""
        if not self._done:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), longest)
        for _ in range(_LINGER_STEPS):
            await asyncio.sleep(_LINGER_STEP)
            if not self._waiting:
                break
        self._news.clear()
        done, self._done = self._done, []
        return done

    async def close(self) -> None:
        workers = list(self._workers)
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        await self._client.close()

    def _may_start(self) -> bool:
        return not (self._halted or self._hopeless or self._misses >= PATIENCE)

    def _fill_slots(self) -> None:
        while self._waiting and len(self._workers) < self._concurrency and self._may_start():
            self._workers.add(asyncio.create_task(self._work(self._waiting.popleft())))

    async def _work(self, call: Call) -> None:
        try:
            self._note(*await self._client.buy(call))
            while self._waiting and self._may_start():
                self._note(*await self._client.buy(self._waiting.popleft()))
        except Exception as error:
            self._give_up(f"{type(error).__name__}: {error}")
        finally:
            self._workers.discard(asyncio.current_task())
            self._news.set()

    def _note(self, outcome: Outcome, fault: Fault | None) -> None:
        if fault is Fault.MODEL:
            self._give_up(outcome.payload.errors[-1])
            return
        self._done.append(outcome)
        self._news.set()
        if outcome.status is Status.INFRA_ERROR:
            self._misses += PATIENCE if fault is Fault.UNREACHABLE else 1
            if not self._hopeless:
                self._last_error = outcome.payload.errors[-1]
        elif self._misses and not self._hopeless:
            self._misses = 0
            self._fill_slots()

    def _give_up(self, why: str) -> None:
        self._hopeless, self._last_error = True, why
        self._misses += 1
