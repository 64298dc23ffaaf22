"""Replicas that fail before their first answer, with real engines in this process."""

import asyncio
import itertools

import pytest

from owed_cluster.actors.replica import ReplicaActor
from owed_runner.models.outcome import Outcome, Payload
from owed_runner.records.record import Status
from owed_runner.running.executor import LossCause, ModelUnusable, ReplicaLost, ReplicaUpdate
from owed_runner.running.inference import early_failures
from support.local import LocalExecutor, run_here


class DoesNotStart(ReplicaActor):
    async def start(self):
        return ReplicaUpdate(failure=ModelUnusable("no memory left"))


class IsLost(ReplicaActor):
    async def start(self):
        return ReplicaUpdate(failure=ReplicaLost(LossCause.ACTOR_DIED, "it is gone"))


class GivesErrors(ReplicaActor):
    exchanges = 0

    async def start(self):
        return ReplicaUpdate()

    async def exchange(self, calls):
        self.exchanges += 1
        errors = [Outcome(call.key, Status.INFRA_ERROR, Payload(None, 1, ("a bad GPU",))) for call in calls]
        return ReplicaUpdate(errors, failure=ModelUnusable("a bad GPU") if self.exchanges == 2 else None)


class GetsNoGpus(ReplicaActor):
    async def place(self):
        await asyncio.Event().wait()


class DownloadsSlowly(ReplicaActor):
    asked = 0

    async def download(self):
        self.asked += 1
        await asyncio.sleep(2 * (self.asked - 1))
        return ReplicaUpdate(pending=self.asked == 1)

    async def place(self):
        await asyncio.sleep(0.3)
        return ReplicaUpdate()


@pytest.fixture
def run_with(project, monkeypatch):
    """Runs with replicas of these classes, in order, and of the last from then on. Gives those that were made too."""

    def run(*kinds, **keys):
        made, order = [], itertools.chain(kinds, itertools.repeat(kinds[-1]))

        def replica(_, serving):
            made.append(next(order))
            return made[-1](serving)

        monkeypatch.setattr(LocalExecutor, "replica", replica)
        project.launched("m", **{"gpus": 1, "replicas": 2, "concurrency": 2, **keys})
        return run_here(project), made

    return run


@pytest.mark.parametrize("bad", [DoesNotStart, IsLost, GivesErrors])
def test_the_only_sound_replica_answers_everything_while_failures_are_replaced_a_few_times(run_with, bad):
    summary, made = run_with(bad, ReplicaActor, bad)

    assert (summary.complete, summary.cells[0].passed) == (True, 18)
    assert len(made) > 2
    assert bad is IsLost or len(made) <= 4


def test_a_model_that_needs_one_of_its_replicas_tries_another(run_with):
    summary, made = run_with(DoesNotStart, ReplicaActor, concurrency=64)

    assert (summary.complete, len(made)) == (True, 2)


@pytest.mark.parametrize(("bad", "cause"), [(DoesNotStart, "no memory left"), (GivesErrors, "a bad GPU")])
@pytest.mark.parametrize("replicas", [1, 3])
def test_a_model_whose_every_replica_fails_stops_after_one_try_each(run_with, bad, cause, replicas):
    summary, made = run_with(bad, replicas=replicas)

    assert cause in summary.attempt.stopped
    assert (summary.cells[0].scored, len(made)) == (0, replicas)


def test_a_failed_model_does_not_wait_long_for_the_gpus_of_another_replica(run_with, monkeypatch):
    monkeypatch.setattr(early_failures, "_PATIENCE_SECONDS", 0.1)

    summary, _ = run_with(DoesNotStart, GetsNoGpus)

    assert "no memory left" in summary.attempt.stopped


def test_a_replica_that_was_downloading_when_another_failed_gets_its_turn(run_with, monkeypatch):
    monkeypatch.setattr(early_failures, "_PATIENCE_SECONDS", 1.5)

    assert run_with(DoesNotStart, DownloadsSlowly, DoesNotStart)[0].complete


def test_gpu_timeout_is_waited_for_once(run_with):
    summary, made = run_with(GetsNoGpus, replicas=4, concurrency=64, gpu_timeout=0.25)

    assert "gave it no GPUs" in summary.attempt.stopped
    assert len(made) == 1
