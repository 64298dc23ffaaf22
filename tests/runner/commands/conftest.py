from unittest import mock

import pytest

from owed_runner.checkpoint import writer
from support.history import three_nights


@pytest.fixture
def nightly(project, endpoint):
    """The location of the run that `three_nights` makes."""
    with mock.patch.object(writer, "INTERVAL", 0.01):
        yield three_nights(project, endpoint)
