"""The driver with its actors in this process, for tests of what it decides. tests/e2e/ runs it on Ray."""

import contextlib
import pickle

from owed_cluster.actors.grading import GradingActor
from owed_cluster.actors.replica import ReplicaActor
from owed_runner.agents.worker import AgentWorker
from owed_runner.commands.run import run_sweep
from owed_runner.lifecycle.opening import Target
from owed_runner.planning.options import Options
from owed_runner.tuning.command import tune
from owed_runner.validation.command import validate


class LocalExecutor:
    width, nodes, agent_worker = 2, 1, AgentWorker

    def __init__(self):
        self._actor = GradingActor()

    def misfit(self, serving):
        return None

    def replica(self, serving):
        return ReplicaActor(serving)

    async def grade(self, check, items):
        return self._actor.grade(0, pickle.loads(pickle.dumps(check)), items)

    def close(self):
        self._actor.close()


def run_here(project, resume=None, settings=(), **options):
    target = Target(str(resume or project.save()), resume=bool(resume), settings=settings)
    return run_sweep(target, Options(**options), lambda: contextlib.closing(LocalExecutor()))


def validate_here(project, only=None, resume=None, **options):
    target = Target(str(resume), resume=True) if resume else Target(str(project.save()))
    return validate(target, only, Options(**options), 8, lambda: contextlib.closing(LocalExecutor()), None)


def tune_here(project, resume=None):
    target = Target(str(resume), resume=True) if resume else Target(str(project.save()))
    return tune(target, lambda: contextlib.closing(LocalExecutor()))
