"""A conversation that is killed between its turns."""

import threading

import pytest

import owed
from support.endpoint import prompt_of, said
from support.servers import wait_until

pytestmark = pytest.mark.slow


def test_a_kill_between_turns_buys_no_turn_twice(project, endpoint):
    project.rows, project.benchmark["turns"] = project.rows[:5], ["Sure?"]
    sweep, killed = project.save(), threading.Event()
    endpoint.answer = lambda request: (prompt_of(request) != "Sure?" or killed.wait()) and said("1")
    process = project.start("run", "eval.toml")
    try:
        wait_until(lambda: len(endpoint.requests) == 10, "every second turn is in flight")
        wait_until(lambda: owed.plan(sweep).cost.requests == 5, "every first turn is stored")
    finally:
        process.kill()
        process.communicate()
        killed.set()
    endpoint.take()

    assert project.json("run")["complete"]
    assert list(map(prompt_of, endpoint.take())) == ["Sure?"] * 5
