"""Keeping an endpoint's slots full: calls go in and outcomes come out, both in batches."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Iterable

from owed_runner.models.client.client import Client, Halted
from owed_runner.models.failures import Fault
from owed_runner.models.outcome import Outcome
from owed_runner.models.request import Call
from owed_runner.models.serving import Serving
from owed_runner.records.record import Status

_ERRORS_BEFORE_TESTING = 4
"""After this many infra errors in a row, a trivial prompt shows whether the server or those prompts are at fault."""
_REFUSALS_BEFORE_TESTING = 8
"""The same for an endpoint's refusals, since a provider may word a blocked account like a refused prompt."""
_MOST_ERRORS_IN_A_ROW = 20
"""The model stops after this many errors even if it answers the trivial prompt, since each may have been paid for."""
_MOST_REJECTIONS_AT_FIRST = 100
"""Rejections are free. If the trivial prompt works, this many in a row stop a model only if it has answered no call."""
_STOP_AT_ONCE = (Fault.MODEL, Fault.SILENT)
_LINGER_STEPS, _LINGER_STEP = 5, 0.01
"""How often, and for how many seconds each time, `collect` waits for a batch to grow."""


class RequestScheduler:
    """Runs as many calls at once as the endpoint has slots, and starts the next as soon as one ends."""

    def __init__(self, client: Client, serving: Serving) -> None:
        self._client, self._serving = client, serving
        self._waiting: deque[Call] = deque()
        self._workers: set[asyncio.Task[None]] = set()
        self._done: list[Outcome] = []
        self._stopping_errors: list[Outcome] = []
        """The outcomes with `Fault.MODEL`, which are held back.

        They are recorded only if another call works. Their prompts may then be the cause, and go last next time.
        """
        self._changed = asyncio.Event()
        self._errors_in_a_row = self._rejections_in_a_row = 0
        self._test_at = _ERRORS_BEFORE_TESTING
        self._refusals_in_a_row = 0
        self._is_testing = self._is_down = False
        self._last_error = self._last_refusal = ""
        self.last_fault: Fault | None = None

    @property
    def stopped(self) -> str | None:
        """Why this model has stopped. None until the calls in flight end, since one reply may show that it works."""
        gave_up = self.last_fault in _STOP_AT_ONCE or self._is_down
        return self._last_error if gave_up and not self.busy else None

    @property
    def busy(self) -> bool:
        """Whether more outcomes may come. After a halt, a call that waits for its turn or for a retry gives none."""
        return bool(self._done or (self._client.in_flight if self._client.halted else self._workers))

    @property
    def unstarted(self) -> list[bytes]:
        """The keys of the calls that have not had a slot yet."""
        return [call.key for call in self._waiting]

    def submit(self, calls: Iterable[Call]) -> None:
        self._waiting.extend(calls)
        self._fill_slots()

    def halt(self) -> None:
        """Send no more requests."""
        self._client.halted = True
        self._changed.set()

    async def collect(self, longest: float) -> list[Outcome]:
        """The outcomes so far. Waits up to `longest` for the first, and briefly for more while there is a backlog."""
        if not self._done:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), longest)
        for _ in range(_LINGER_STEPS):
            await asyncio.sleep(_LINGER_STEP)
            if not self._waiting:
                break
        self._changed.clear()
        done, self._done = self._done, []
        return done

    async def close(self) -> None:
        workers = list(self._workers)
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)

    def _may_start(self) -> bool:
        return bool(self._waiting) and not (self._client.halted or self._is_testing or self._is_down)

    def _fill_slots(self) -> None:
        while len(self._workers) < self._serving.concurrency and self._may_start():
            self._workers.add(asyncio.create_task(self._work(self._waiting.popleft())))

    async def _work(self, call: Call) -> None:
        """One slot: it buys this call, and then waiting ones for as long as there are any."""
        try:
            while True:
                self._on_outcome(call, *await self._client.buy(call))
                if self._errors_in_a_row >= self._test_at:
                    await self._test_server(call)
                elif self._refusals_in_a_row >= _REFUSALS_BEFORE_TESTING:
                    await self._test_account(call)
                if not self._may_start():
                    break
                call = self._waiting.popleft()
        except Halted:
            pass
        except Exception as error:
            self._on_error(Fault.MODEL, f"{type(error).__name__}: {error}")
        finally:
            self._workers.discard(asyncio.current_task())
            self._changed.set()

    async def _takes_another_prompt(self, failed: Call) -> bool | None:
        """Hold back the waiting calls while this call is tried with a trivial prompt. None if no test is needed."""
        await self._client.permit.wait()
        if self._is_testing or self._is_down or self._client.halted:
            return None
        self._is_testing = True
        is_up = await self._client.accepts_another_prompt(failed.request)
        self._is_testing = False
        return is_up

    async def _test_account(self, refused: Call) -> None:
        """Stop the model if, after many refusals in a row, the endpoint refuses a trivial prompt too."""
        if (is_up := await self._takes_another_prompt(refused)) is None:
            return
        if not is_up and self._refusals_in_a_row >= _REFUSALS_BEFORE_TESTING:
            self._on_error(Fault.MODEL, f"it refuses even a trivial prompt. {self._last_refusal}")
        self._refusals_in_a_row = 0
        self._fill_slots()

    async def _test_server(self, failed: Call) -> None:
        """Find out whether the errors in a row come from the server, or only from their prompts."""
        if (is_up := await self._takes_another_prompt(failed)) is None:
            return
        if self._errors_in_a_row >= self._test_at:  # Otherwise a reply has come meanwhile.
            self._is_down |= not is_up
            self._test_at = 2 * self._errors_in_a_row
        self._fill_slots()

    def _on_outcome(self, call: Call, outcome: Outcome, fault: Fault | None) -> None:
        (self._stopping_errors if fault is Fault.MODEL else self._done).append(outcome)
        if self._stopping_errors and self._client.replies:
            self._done += self._stopping_errors
            self._stopping_errors.clear()
        self._changed.set()
        if outcome.status is Status.OK:
            self._refusals_in_a_row = 0
        elif fault is Fault.PROMPT and self._serving.base_url:
            self._last_refusal = outcome.payload.errors[-1]
            self._refusals_in_a_row += not any(text in self._last_refusal for text in self._serving.final_errors)
        if outcome.status is Status.INFRA_ERROR:
            self._on_error(fault, outcome.payload.errors[-1])
        elif self._errors_in_a_row:
            self._errors_in_a_row = self._rejections_in_a_row = 0
            self._test_at, self._is_down = _ERRORS_BEFORE_TESTING, False
            self._fill_slots()
        if self._serving.fail_fast and outcome.status is not Status.OK and not call.recoverable:
            self.halt()

    def _on_error(self, fault: Fault | None, why: str) -> None:
        if self.last_fault not in _STOP_AT_ONCE:
            self.last_fault, self._last_error = fault, why
        self._errors_in_a_row += 1
        self._rejections_in_a_row += fault is Fault.REJECTED
        self._is_down |= (
            fault is Fault.UNREACHABLE
            or self._errors_in_a_row - self._rejections_in_a_row >= _MOST_ERRORS_IN_A_ROW
            or (self._rejections_in_a_row >= _MOST_REJECTIONS_AT_FIRST and not self._client.replies)
        )
        if fault in _STOP_AT_ONCE:
            self.halt()
