"""The `tool_call` grader, which compares the names and arguments of a reply's tool calls with the target's."""

import json
from collections.abc import Iterable, Sequence

from owed_loaders.rows import Json
from owed_runner.grading.graders.base import PASSED, Comparison, GraderContext, NoOptions
from owed_runner.grading.graders.json import canonical_json
from owed_runner.plugins.api import Grade
from owed_runner.tasks.tools import FunctionCall, calls_in

_NOT_A_CALL = 'not a tool call like {"name": …, "arguments": {…}}, nor a list of them'


class SameToolCalls(Comparison):
    """Passes a reply that makes exactly the target's calls, in any order. Arguments are compared as JSON values."""

    def __init__(self, context: GraderContext) -> None:
        context.options(NoOptions)
        context.require_target()

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "tool_call", "version": 1}

    def target_warning(self, target: str) -> str | None:
        wanted = calls_in(target)
        return _NOT_A_CALL if wanted is None or _malformed(wanted) else None

    def compare(self, answer: str, target: str) -> Grade:
        made, wanted = calls_in(answer), calls_in(target)
        if wanted is None or _malformed(wanted):
            return Grade(0.0, reason=f"the target is {_NOT_A_CALL}")
        if made is None:
            return Grade(0.0, reason=f"the answer is {_NOT_A_CALL}")
        if malformed := _malformed(made):
            return Grade(0.0, reason=f"the arguments of {malformed.name} are not a JSON object")
        if sorted(call.name for call in made) != sorted(call.name for call in wanted):
            return Grade(0.0, reason=f"it called {_names(made)}, and the target calls {_names(wanted)}")
        unmatched = list(map(_comparable, wanted))
        for call in made:
            if _comparable(call) not in unmatched:
                return Grade(0.0, reason=f"the arguments of {call.name} are not the target's")
            unmatched.remove(_comparable(call))
        return PASSED

    def canonical(self, answer: str) -> str:
        calls = calls_in(answer)
        return answer if calls is None else json.dumps(sorted(map(_comparable, calls)))


def _comparable(call: FunctionCall) -> tuple[str, str]:
    """A form that is equal for equal calls. Its arguments are "" if they are malformed."""
    arguments = canonical_json(json.dumps(call.arguments)) if isinstance(call.arguments, dict) else None
    return call.name, arguments or ""


def _malformed(calls: Iterable[FunctionCall]) -> FunctionCall | None:
    return next((call for call in calls if not _comparable(call)[1]), None)


def _names(calls: Sequence[FunctionCall]) -> str:
    return ", ".join(call.name for call in calls) or "no tool"
