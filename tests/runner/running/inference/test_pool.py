"""What a pool makes of a lost replica. It goes by the cause that is reported, and never by the words."""

import pytest

import owed
from owed_cluster.actors.replica import ReplicaActor
from owed_runner.running.executor import LossCause, ReplicaLost, ReplicaUpdate
from support.local import LocalExecutor, run_here


@pytest.fixture
def lose_replicas(project, monkeypatch):
    """The first task is answered. Then replicas are lost with these causes, each as it is sent the second task."""
    project.rows = project.rows[:2]
    run_here(project, limit=1)
    stall_timeouts = []

    def arrange(*causes):
        waiting = list(causes)

        class Unlucky(ReplicaActor):
            async def exchange(self, calls):
                if not waiting:
                    return await super().exchange(calls)
                return ReplicaUpdate(failure=ReplicaLost(waiting.pop(0), "it is gone", "it is gone. Its log:\n..."))

        def replica(_, serving):
            stall_timeouts.append(serving.stall_timeout)
            return Unlucky(serving)

        monkeypatch.setattr(LocalExecutor, "replica", replica)
        run_here(project)
        return list(owed.export(project.run_folder))[1], stall_timeouts

    return arrange


@pytest.mark.parametrize("cause", LossCause)
def test_only_an_engine_that_exits_is_blamed_on_the_prompt(lose_replicas, cause):
    trial, _ = lose_replicas(cause, cause)

    assert trial.status == ("failed" if cause is LossCause.ENGINE_EXITED else "ok")
    assert trial.errors[:2] == ["it is gone", "it is gone"]


def test_only_an_engine_that_hung_gets_longer_the_next_time(lose_replicas):
    _, stall_timeouts = lose_replicas(LossCause.ACTOR_DIED, LossCause.ENGINE_HUNG, LossCause.ENGINE_HUNG)

    assert stall_timeouts == [60, 60, 120, 240]
