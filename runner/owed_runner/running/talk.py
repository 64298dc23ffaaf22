"""Taking graders to their verdicts, when some of them must ask a model on the way."""

import asyncio
import itertools
from collections.abc import Sequence

import msgspec

from owed_runner.grading.batch import Item
from owed_runner.grading.checks import Check
from owed_runner.grading.graders.base import Ask
from owed_runner.grading.verdict import Remarks, Verdict
from owed_runner.models.request import for_repeat
from owed_runner.running.ask import Spender
from owed_runner.running.executor import Executor

_SEEDS_A_TRY = 1000


async def verdicts_on(items: Sequence[Item], check: Check, executor: Executor, spender: Spender) -> dict[int, Verdict]:
    """Each item's verdict by its position, except where the attempt stopped before a call that it needs."""
    steps = await executor.grade(check, items)
    verdicts = {position: step for position, step in enumerate(steps) if isinstance(step, Verdict)}
    talks = {position: _Talk(items[position], step) for position, step in enumerate(steps) if isinstance(step, Ask)}
    going = list(talks.values())
    while going:
        replied = await asyncio.gather(*(talk.ask(spender, check.timeout) for talk in going))
        if going := list(itertools.compress(going, replied)):
            steps = await executor.grade(check, [talk.item for talk in going])
            going = [talk for talk, step in zip(going, steps, strict=True) if talk.advance(step)]
    return verdicts | {position: talk.verdict for position, talk in talks.items() if talk.verdict}


class _Talk:
    """One grader's calls about one answer."""

    def __init__(self, item: Item, opening: Ask) -> None:
        self.item = item
        self.verdict: Verdict | None = None
        self._opening = self._next = opening
        self._try = 0
        self._bought = False

    async def ask(self, spender: Spender, timeout: float) -> bool:
        """Get the reply that the grader waits for, and say whether there is one."""
        # With its old seed, a fresh try would get the old reply.
        sampling = for_repeat(self._next.request.sampling, self._try * _SEEDS_A_TRY)
        request = msgspec.structs.replace(self._next.request, sampling=sampling)
        asked = await spender.ask(self._next.model, request, (*self._next.scope, self._try), timeout)
        if asked is None:
            return False
        if asked.payload.reply is None:
            self.verdict = Verdict(Remarks(error=f"the judge gave no reply: {asked.payload.errors[-1]}"))
            return False
        self._bought |= asked.fresh
        self.item = msgspec.structs.replace(self.item, replies=(*self.item.replies, asked.payload.reply))
        return True

    def advance(self, step: Verdict | Ask) -> bool:
        """Take the grader's next step, and say whether it needs another reply."""
        if isinstance(step, Ask):
            self._next = step
        elif step.remarks.error is None or self._bought:
            self.verdict = step
        else:  # Stored replies that led to no verdict would do so for ever. Ask afresh.
            self.item, self._next = msgspec.structs.replace(self.item, replies=()), self._opening
            self._try += 1
        return self.verdict is None
