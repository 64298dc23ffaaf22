"""A new kind of solver, defined only here, is planned, run and resumed by code that knows nothing of it."""

import pytest

import owed
from owed_runner.models.outcome import Outcome, Payload
from owed_runner.models.request import Message, Request
from owed_runner.solvers.base import CallPattern, ModelSolver
from owed_runner.tasks.rendered import read_rendered
from support.endpoint import add_up, prompt_of, refused
from support.local import run_here


class AskTwice(ModelSolver):
    """Asks each task, and then asks the model to check its reply."""

    kind = "ask-twice"

    @property
    def calls(self):
        return {self.server: CallPattern.TURN_BY_TURN}

    async def solve(self, trials, context):
        for batch in trials.batches:
            for trial in batch:
                prompt = read_rendered(trials.tasks.rendered[trial.task]).prompt
                for text in (prompt, f"Check: {prompt}"):
                    request = Request((Message("user", text),), self.sampling)
                    result = await context.calls.ask_in_trial(self.server, request, [trial.key.hex()], None)
                payload = Payload(result.payload.reply, errors=result.payload.errors)
                trials.deliver([Outcome(trial.key, result.status, payload)])


@pytest.fixture
def project(project, monkeypatch):
    monkeypatch.setattr("owed_runner.planning.cells.solver_for", AskTwice)
    project.rows = project.rows[:3]
    return project


def test_its_answers_are_graded_and_never_bought_again(project, endpoint):
    plan = owed.plan(project.save())
    assert (plan.to_infer, plan.cost.requests) == (3, None)

    assert (run_here(project).cells[0].passed, len(endpoint.take())) == (3, 6)
    assert (run_here(project).attempt.inferred, endpoint.take()) == (0, [])


def test_a_trial_that_starts_again_buys_only_the_calls_that_it_lacks(project, endpoint):
    endpoint.answer = lambda request: (
        refused(400, "no") if "Check: What is 1+" in prompt_of(request) else add_up(request)
    )
    assert run_here(project).cells[0].owed == 1
    endpoint.take()
    endpoint.answer = add_up

    assert run_here(project).complete
    assert list(map(prompt_of, endpoint.take())) == ["Check: What is 1+2?"]


def test_its_identity_keeps_its_answers_apart_from_those_of_another_solver(project, monkeypatch):
    run_here(project)
    monkeypatch.undo()

    plan = owed.plan(project.save())

    assert (plan.to_infer, 'solver "ask-twice" → unset' in plan.refused) == (3, True)
