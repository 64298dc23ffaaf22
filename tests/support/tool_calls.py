"""Tools, and replies that call them."""

import json

from support.endpoint import said

WEATHER = {
    "name": "weather",
    "description": "Today's weather.",
    "parameters": {"type": "object", "properties": {"zone": {"type": "string"}, "days": {"type": "integer"}}},
}
WRAPPED = {"type": "function", "function": WEATHER}


def call(name="weather", **arguments):
    return {"name": name, "arguments": arguments}


def calling(*calls, **choice):
    """A reply that makes these calls. Arguments that are text are sent as they are."""
    made = [
        {"id": f"c{at}", "type": "function", "function": {"name": each["name"], "arguments": _text(each["arguments"])}}
        for at, each in enumerate(calls)
    ]
    return said({"content": None, "tool_calls": made}, **{"finish_reason": "tool_calls", **choice})


def _text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)
