"""Solvers: the ways in which a cell's trials become answers.

A cell is a `Solver` on a benchmark. `base.py` defines the seam: a solver has an identity, which is in its answers'
keys, it names the models that it calls, and it turns trials into answers. The planner and the driver know nothing more
about it. This package has six kinds:

- `generation.py` asks a model for one reply.
- `conversation.py` asks it for a reply to each of several turns. These two share `tool_use.py`.
- `likelihood.py` asks a model how likely each option, a continuation or a whole text is.
- `lm_eval.py` sends the requests that lm-eval built for a document.
- `agent.py` runs a user's code, which may call a model any number of times.
- `given_answer.py` calls no model, and hands in an answer that is already known. Validation uses it.

The last two run code in an agent worker, and share `in_worker.py`. `solver_for`, below, picks the solver of a sweep's
cell, so a new kind is a file here and a line there.
"""

from owed_runner.lm_eval.source import LmEvalSource
from owed_runner.models.model import Model
from owed_runner.solvers.agent import AgentSolver
from owed_runner.solvers.base import Solver
from owed_runner.solvers.conversation import ConversationSolver
from owed_runner.solvers.generation import GenerationSolver
from owed_runner.solvers.likelihood import LikelihoodSolver
from owed_runner.solvers.lm_eval import LmEvalSolver
from owed_runner.tasks.source import TaskSource


def solver_for(model: Model, source: TaskSource) -> Solver:
    """The solver with which a model of the sweep answers a benchmark."""
    if isinstance(source, LmEvalSource):
        return LmEvalSolver(model, source)
    if source.section.likelihood:
        return LikelihoodSolver(model, source)
    if model.agent:
        return AgentSolver(model, source)
    if source.section.turns:
        return ConversationSolver(model, source)
    return GenerationSolver(model, source)
