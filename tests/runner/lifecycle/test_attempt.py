"""The steps of an attempt, with a source of plans and a watcher that no command has."""

import contextlib

import pytest

from owed_runner.commands.run import SummaryReporter, run_sweep
from owed_runner.lifecycle.attempt import run_attempt
from owed_runner.lifecycle.opening import Target, opened
from owed_runner.lifecycle.sweep_plans import SweepPlans
from owed_runner.planning.options import Options
from owed_runner.planning.plan import look_up, plan
from owed_runner.plugins.isolation import Processes
from owed_runner.running.stop import Stop
from support.local import LocalExecutor, run_here


def open_executor():
    return contextlib.closing(LocalExecutor())


class FiveAtATime(SweepPlans):
    """Owes five more tasks after each plan, until one of those that are graded has failed."""

    tasks = 0
    standby_models = ("m",)

    def first_plan(self, run_changed):
        return self.next_plan()

    def next_plan(self):
        self.run.checkpoint.refresh()
        (state,) = look_up(self.resolved.cells, self.run.checkpoint.index)
        self.tasks += 5
        return None if (state.scored & ~state.passed).any() else plan([state.first(self.tasks)])


def test_a_source_gives_plan_after_plan_to_one_attempt_with_one_engine(project):
    project.launched("m")

    @contextlib.contextmanager
    def opening():
        with opened(Target(str(project.save()))) as (resolved, run), Processes() as processes:
            plans = FiveAtATime(resolved, run, Options, processes)
            yield plans, SummaryReporter(plans, processes)

    summary = run_attempt(opening(), open_executor, Stop())

    cell, attempt = summary.cells[0], summary.attempt
    assert (attempt.number, attempt.inferred, cell.passed, cell.owed) == (1, 10, 9, 10)
    assert (len(project.events("start")), len(project.events("request"))) == (1, 10)
    assert project.engines_are_gone()


@pytest.mark.parametrize("agent", [False, True])
def test_a_watcher_that_writes_to_the_progress_changes_nothing(project, endpoint, agent):
    if agent:
        project.write("agent.py", "def solve(job):\n    return job.model.chat(job.prompt)")
        project.models["m"]["agent"] = "agent.py:solve"

    @contextlib.contextmanager
    def meddle(plan, progress):
        progress.stopped["m"] = "the watcher says so"
        yield
        assert (progress.inferred, progress.graded, progress.usage["m"].calls) == (20, 20, 20)
        progress.cells.clear()

    summary = run_sweep(Target(str(project.save())), Options(), open_executor, meddle)

    assert (summary.complete, summary.attempt.inferred, summary.attempt.stopped) == (True, 20, None)
    assert run_here(project).attempt.inferred == 0
