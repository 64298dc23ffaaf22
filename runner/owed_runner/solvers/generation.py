"""The usual solver: a trial is one call, and the model's reply is its answer."""

from collections.abc import Iterator, Sequence

from owed_runner.models.reasoning.open_blocks import UndecidedReplies
from owed_runner.models.request import Call, Request, for_repeat
from owed_runner.solvers.base import KeyedTasks, OwedTrials, SolverContext
from owed_runner.solvers.tool_use import ToolOfferingSolver
from owed_runner.tasks.rendered import read_raw_rendered, read_rendered


class GenerationSolver(ToolOfferingSolver):
    """Sends each task's messages to the model, once for each repeat."""

    kind = None

    @property
    def keyed_tasks(self) -> Sequence[KeyedTasks]:
        return [KeyedTasks(self.identity, is_one_reply=True)]

    def warnings(self) -> Iterator[str]:
        yield from super().warnings()
        if self.raw and self.model.is_served and not self.sampling.get("stop"):
            yield (
                f"{self.source.place} uses completions with no stop, so a base model may run on to questions of its "
                'own, and be graded on those. Set one, like sampling = { stop = ["\\n\\n"] }.'
            )

    async def solve(self, trials: OwedTrials, context: SolverContext) -> None:
        undecided = UndecidedReplies(trials.whole_reply)
        try:
            await context.calls.buy(
                self.server, self._calls(trials), trials.count, lambda ended: trials.deliver(undecided.take(ended))
            )
        finally:
            trials.deliver(undecided.finish())

    def _calls(self, trials: OwedTrials) -> Iterator[list[Call]]:
        rendered, sampling, raw = trials.tasks.rendered, self.sampling, self.raw
        has_tools = bool(self.source.section.tools)
        for batch in trials.batches:
            calls = []
            for key, task, repeat, timeout, start in batch:
                messages = bytes(read_raw_rendered(rendered[task]).messages)
                fields = for_repeat(sampling, repeat)
                if has_tools:
                    fields = self._with_tools(fields, read_rendered(rendered[task]).tools)
                calls.append(Call(key, Request(messages, fields, raw), timeout, start=start))
            yield calls
