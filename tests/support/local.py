"""The driver with its actors in this process, for tests of what it decides. tests/e2e/ runs it on Ray."""

import contextlib
import pickle

from owed_cluster.cpu_actor import CpuActor
from owed_cluster.gpu_actor import GpuActor
from owed_runner.planning.options import Options
from owed_runner.solving.agents.workshop import Workshop
from owed_runner.workflows.opening import Target
from owed_runner.workflows.running import run_sweep
from owed_runner.workflows.tuning.tuning import tune
from owed_runner.workflows.validation.validating import validate


class LocalExecutor:
    width, nodes, workshop = 2, 1, Workshop

    def __init__(self):
        self._actor = CpuActor()

    def misfit(self, serving):
        return None

    def replica(self, serving):
        return GpuActor(serving)

    async def grade(self, check, items):
        return self._actor.grade(0, pickle.loads(pickle.dumps(check)), items)

    def close(self):
        self._actor.close()


def run_here(project, resume=None, settings=(), **options):
    target = Target(str(resume), resume=True) if resume else Target(str(project.save()), settings=settings)
    return run_sweep(target, Options(**options), lambda: contextlib.closing(LocalExecutor()))


def validate_here(project, only=None, resume=None, **options):
    target = Target(str(resume), resume=True) if resume else Target(str(project.save()))
    return validate(target, only, Options(**options), 8, lambda: contextlib.closing(LocalExecutor()), None)


def tune_here(project, resume=None):
    target = Target(str(resume), resume=True) if resume else Target(str(project.save()))
    return tune(target, lambda: contextlib.closing(LocalExecutor()))
