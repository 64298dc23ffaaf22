"""Taking graders to their verdicts, when some of them must ask a model on the way."""

import asyncio
from collections.abc import Sequence

import msgspec

from owed_runner.grading.batch import Item
from owed_runner.grading.checks import Check
from owed_runner.grading.graders.base import Ask
from owed_runner.grading.verdict import Remarks, Verdict
from owed_runner.running.ask import Spender
from owed_runner.running.executor import Executor


async def verdicts_on(items: Sequence[Item], check: Check, executor: Executor, spender: Spender) -> list[Verdict]:
    """Step each grader until it has a verdict, getting the replies that it asks for on the way."""
    steps = await executor.grade(check, items)
    verdicts = {position: step for position, step in enumerate(steps) if isinstance(step, Verdict)}
    talks = {position: _Talk(items[position], step) for position, step in enumerate(steps) if isinstance(step, Ask)}
    while talks:
        failures = await asyncio.gather(*(talk.ask(spender) for talk in talks.values()))
        verdicts |= {position: failure for position, failure in zip(talks, failures, strict=True) if failure}
        talks = {position: talk for position, talk in talks.items() if position not in verdicts}
        steps = await executor.grade(check, [talk.item for talk in talks.values()]) if talks else ()
        for position, step in zip(list(talks), steps, strict=True):
            if verdict := talks[position].advance(step):
                verdicts[position] = verdict
                del talks[position]
    return [verdicts[position] for position in range(len(items))]


class _Talk:
    """One grader's calls about one answer."""

    def __init__(self, item: Item, opening: Ask) -> None:
        self.item = item
        self._opening = self._next = opening
        self._try = 0
        self._bought = False

    async def ask(self, spender: Spender) -> Verdict | None:
        """Get the reply that the grader waits for. If there is none, this gives the verdict: an error."""
        asked = await spender.ask(self._next.model, self._next.request, (*self._next.scope, self._try))
        self._bought |= asked.fresh
        if asked.payload.reply is None:
            return Verdict(Remarks(error=f"the judge gave no reply: {asked.payload.errors[-1]}"))
        self.item = msgspec.structs.replace(self.item, replies=(*self.item.replies, asked.payload.reply))
        return None

    def advance(self, step: Verdict | Ask) -> Verdict | None:
        if isinstance(step, Ask):
            self._next = step
            return None
        if step.remarks.error is None or self._bought:
            return step
        # Stored replies that led to no verdict would do so for ever. Ask afresh.
        self.item, self._next = msgspec.structs.replace(self.item, replies=()), self._opening
        self._try += 1
        return None
