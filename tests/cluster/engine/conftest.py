import asyncio
import contextlib
import itertools

import pytest

from owed_cluster.engine.process import EngineProcess
from owed_runner.models.engines import ENGINES
from owed_runner.models.serving import Launch


@pytest.fixture(scope="session")
def engine_process():
    """Makes an EngineProcess from a section and its weights, and stops it when the block ends."""

    @contextlib.contextmanager
    def make(section, pin=None, started=True, **environment):
        engine, gpus = ENGINES[section.engine], section.gpus or 0
        engine.check(section)
        invocation = engine.invocation(section, pin, gpus)
        process = EngineProcess(
            Launch(
                engine=section.engine,
                command=tuple(itertools.chain(invocation.command, section.engine_args, section.infra_args)),
                files=(),
                gpus=gpus,
                startup_timeout=min(section.startup_timeout, 500),
                environment=dict(engine.environment) | environment,
                weights=pin,
            ),
            {},
        )
        try:
            if started:
                asyncio.run(process.start())
            yield process
        finally:
            process.stop()

    return make
