from unittest import mock

import pytest

from owed_runner.checkpoint import writer
from support.generating_engine import GeneratingEngine


@pytest.fixture
def generating_engine():
    with GeneratingEngine() as engine, mock.patch.object(writer, "INTERVAL", 0.01):
        yield engine
