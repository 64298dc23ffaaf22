import os

import pytest

from owed_runner.grading.sandbox import Sandbox


@pytest.fixture(scope="session")
def bubblewrap():
    if why := Sandbox().obstacle():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
    return Sandbox()
