"""The solver of a benchmark with `likelihood`: a trial's answer is the log-likelihood of each of its options."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.models.request import Call, LikelihoodRequest
from owed_runner.solvers.base import ModelSolver, OwedTrials, SolverContext
from owed_runner.tasks.rendered import read_raw_rendered


class LikelihoodSolver(ModelSolver):
    """Asks for all of a task's options in one call. The `likeliest` extractors then pick one."""

    kind = None

    @cached_property
    def sampling(self) -> Mapping[str, Json]:
        """Nothing is sampled, so a change of the sweep's sampling costs nothing here."""
        return {}

    @property
    def raw(self) -> bool:
        return True

    def check(self) -> None:
        if self.model.agent:
            raise InputError("an agent has no likelihoods. Leave it out with the benchmark's models.")
        if self.model.engine and not self.model.engine.likelihoods:
            raise InputError(
                f"likelihood needs the log-probabilities of a prompt, which {self.model.section.engine} doesn't "
                "return. Use vllm or sglang, or leave this model out with the benchmark's models."
            )

    def warnings(self) -> Iterator[str]:
        return iter(())

    async def solve(self, trials: OwedTrials, context: SolverContext) -> None:
        await context.calls.buy(self.server, self._calls(trials), trials.count, trials.deliver)

    def _calls(self, trials: OwedTrials) -> Iterator[list[Call]]:
        for batch in trials.batches:
            calls = []
            for trial in batch:
                task = read_raw_rendered(trials.tasks.rendered[trial.task])
                calls.append(
                    Call(trial.key, LikelihoodRequest(bytes(task.messages), task.continuations), trial.timeout)
                )
            yield calls
