"""The ways in which an attempt ends without returning its result."""

from owed_loaders.errors import InputError, OwedError
from owed_runner.planning.document import Plan
from owed_runner.results.summary import Summary


class Refused(InputError):
    """The plan was not carried out, and nothing was written."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(f"refused: {plan.refused}")
        self.plan = plan


class Unfinished(OwedError):
    """A command could not finish, as when the store fails. What was committed is safe, and the rest is owed."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM. The results received so far are saved. `summary` is None if the attempt had not begun."""

    def __init__(self, signal: int, summary: Summary | None) -> None:
        super().__init__("interrupted")
        self.signal, self.summary = signal, summary
