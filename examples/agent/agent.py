"""An agent that answers a question about a folder of files, with three tools."""

import csv
from decimal import Decimal
from pathlib import Path

import owed

TURNS = 6
NUDGE = "Call a tool, or give the result on a line that starts with ANSWER:"


def list_files(folder: Path) -> str:
    """List the files that there are."""
    return "\n".join(sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()))


def read_file(folder: Path, name: str) -> str:
    """Read one file."""
    if name not in list_files(folder).splitlines():
        raise ValueError(f"there is no {name}")
    return (folder / name).read_text()


def sum_column(folder: Path, name: str, column: str) -> str:
    """Add up a column of a CSV file."""
    return str(sum(Decimal(row[column]) for row in csv.DictReader(read_file(folder, name).splitlines())))


TOOLS = {
    "list_files": (list_files, []),
    "read_file": (read_file, ["name"]),
    "sum_column": (sum_column, ["name", "column"]),
}
SCHEMAS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": function.__doc__,
            "parameters": {"type": "object", "properties": {key: {"type": "string"} for key in keys}, "required": keys},
        },
    }
    for name, (function, keys) in TOOLS.items()
]


async def solve(job: owed.Job) -> str:
    messages = [{"role": "system", "content": Path("instructions.md").read_text()}, *job.messages]
    for _ in range(TURNS):
        reply = await job.model.chat(messages, tools=SCHEMAS)
        messages.append(reply.message)
        for call in reply.tool_calls:
            try:
                result = TOOLS[call.name][0](job.workdir, **call.arguments)
            except (KeyError, TypeError, ValueError, ArithmeticError) as error:
                result = f"That failed: {error!r}"
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        if not reply.tool_calls:
            if "ANSWER:" in reply.text and len(messages) > len(job.messages) + 2:
                break
            messages.append({"role": "user", "content": f"The files are:\n{list_files(job.workdir)}\n{NUDGE}"})
    return reply.text
