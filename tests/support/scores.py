"""Sweeps whose models reply with the score that they are to get."""

from support.endpoint import said
from support.results import number_of

RATE = "def rate(trial):\n    return float(trial.extracted)\n"


def replying(**by_model):
    """An endpoint's `answer`: each model's function goes from a task's number to a reply, or to a whole response."""

    def answer(request):
        reply = by_model[request["model"]](number_of(request))
        return reply if isinstance(reply, tuple) else said(str(reply))

    return answer


def rated(project, **keys):
    """A grader that takes the number in a reply as its score."""
    project.write("rate.py", RATE)
    return {"kind": "python", "function": "rate.py:rate", **keys}
