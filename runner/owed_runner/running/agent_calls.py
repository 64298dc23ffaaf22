"""One trial's calls to its model. Each is found in the checkpoint or bought, so a trial that starts again pays once."""

from collections import Counter
from collections.abc import Callable

from owed_loaders.errors import InputError
from owed_runner.agents.protocol import Abort, Asking, End, Ending, Instruction, Replied, TrialInput
from owed_runner.models.request import Request, for_repeat
from owed_runner.planning.cells import Cell
from owed_runner.records import keys
from owed_runner.records.record import Status
from owed_runner.running.call_cache import CallCache
from owed_runner.running.context import AttemptContext

_LIMITS = {"max_tokens", "max_completion_tokens"}


class AgentCalls:
    def __init__(self, cell: Cell, assignment: TrialInput, spender: CallCache, fleet: AttemptContext) -> None:
        self._cell, self._assignment, self._spender, self._fleet = cell, assignment, spender, fleet
        self._asked: Counter[bytes] = Counter()

    def __call__(self, asking: Asking, send: Callable[[Instruction], None]) -> None:
        cell, own = self._cell, asking.request.sampling
        sampling = {**for_repeat(cell.sampling, self._assignment.repeat), **own}
        if own.keys() & _LIMITS:
            sampling = {key: value for key, value in sampling.items() if key in own or key not in _LIMITS}
        request = Request(asking.request.messages, sampling, cell.raw)
        # An agent that asks the same twice wants two samples.
        digest = keys.settings_digest(request.content())
        scope = ("agent", self._assignment.key.hex(), self._asked[digest])
        self._asked[digest] += 1

        async def answer() -> None:
            send(await self._reply(asking, request, scope))

        self._fleet.tasks.create_task(answer())

    async def _reply(self, asking: Asking, request: Request, scope: tuple[str, str, int]) -> Replied | Abort:
        """A failure that is not the request's own ends the trial. An agent could swallow it, and be scored on that."""
        model = self._cell.model
        try:
            model.check_sampling(request.sampling)
        except InputError as error:
            return Abort(asking.trial, Ending(End.UNUSABLE, f"in a call that it made, {error}"))
        asked = await self._spender.ask(model.server, request, scope, asking.seconds_left, by_agent=True)
        if asked is None or (asked.payload.reply is None and model.server in self._fleet.progress.stopped):
            return Abort(asking.trial, Ending(End.ABORTED))
        if asked.status is Status.TIMEOUT:
            return Abort(
                asking.trial, Ending(End.TIMED_OUT, f"no answer in {self._cell.benchmark.section.timeout:g} s")
            )
        if asked.status is Status.INFRA_ERROR:
            return Abort(asking.trial, Ending(End.UNPREPARED, f"a call failed: {asked.payload.errors[-1]}"))
        return Replied(asking.trial, asking.number, asked.payload)
