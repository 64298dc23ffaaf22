"""The wait before a retry, and the words for a lost actor."""

from owed_cluster.actors.common import actor_lost
from owed_runner.models.failures import backoff


def test_the_wait_doubles_up_to_a_minute():
    assert [backoff(0.5, retries) for retries in (0, 1, 2, 6, 7, 5000)] == [0.5, 1, 2, 32, 60, 60]
    assert backoff(0, 5000) == 0


def test_a_loss_is_told_by_the_last_line_of_its_error():
    assert actor_lost(RuntimeError("Traceback\n  line 1\nThe node died.\n")) == "its actor was lost: The node died."
    assert actor_lost(RuntimeError("x" * 999)) == "its actor was lost: " + "x" * 300
