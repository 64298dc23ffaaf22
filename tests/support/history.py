"""A run with a bad night in its history."""

import owed
from support.endpoint import add_up, said
from support.local import run_here
from support.project import sums


def broken(request):
    """A whole reply that is always wrong, from a model with another name."""
    status, body = said("The answer is 0.")
    return status, body | {"model": "garbled"}


def three_nights(project, endpoint):
    """Attempts 1 and 2 buy 10 sound answers each, of which 9 pass. Attempt 3 buys 10 from a broken endpoint."""
    for night, answer in enumerate((add_up, add_up, broken), start=1):
        project.rows, endpoint.answer = sums(10 * night), answer
        run = run_here(project).run
    endpoint.answer = add_up
    endpoint.take()
    return run


def passed(run):
    """Of its first cell: how many trials passed, and how many have a score."""
    cell = owed.report(run).cells[0]
    return cell.passed, cell.scored
