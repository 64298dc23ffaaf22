"""The `tool_calls` extractor, which feeds the `tool_call` grader."""

import json

from owed_runner.models.reply import Reply
from owed_runner.tasks.tools import arguments_in


def tool_calls(reply: Reply) -> str | None:
    """The reply's tool calls as a JSON list.

    A reply with no call counts as a choice to make none only if it has text and is whole. One that was cut off may
    have been about to make a call.
    """
    if not reply.tool_calls and (reply.truncated or not reply.text.strip()):
        return None
    calls = [{"name": call.name, "arguments": arguments_in(call.arguments)} for call in reply.tool_calls]
    # Half a surrogate pair can't be stored, so it stays escaped.
    return json.dumps(calls, ensure_ascii=False).encode(errors="backslashreplace").decode()
