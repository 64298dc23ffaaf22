"""A benchmark's tasks as examples: what each asks, and what makes two of them the same."""

import re
from collections.abc import Collection, Iterator, Sequence

import msgspec

from owed_loaders.rows import Json
from owed_runner.models.request import as_text
from owed_runner.planning.tasks import Tasks
from owed_runner.records import keys
from owed_runner.solving.rendered import Rendered
from owed_runner.tuning.examples import Unsplit
from owed_runner.tuning.quotes import plain

_LOOSE_SPACE = re.compile(r"(?<!\w) | (?!\w)")


def inputs_of(tasks: Tasks, rendered: Sequence[Rendered], columns: Collection[str]) -> Iterator[Unsplit]:
    """`columns` are those that the templates ask for. A system message is input only where it differs between tasks."""
    shared = len({each.system for each in rendered}) == 1 and rendered[0].system is not None
    for task, each in enumerate(rendered):
        identity, expected = (column[task].tobytes() for column in (tasks.digests.prompt, tasks.digests.target))
        row, text = tasks.row(task), as_text(each.messages[shared:])
        shown = plain(text)
        values = tuple(v for name in sorted(columns) for v in _texts(row.get(name)) if plain(v) in shown)
        yield Unsplit(task, text, each.targets, identity, expected, keys.digest(row), values, _likeness(each, values))


def _texts(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value.strip()
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _likeness(task: Rendered, values: Sequence[str]) -> bytes:
    """A template can put a value's padding anywhere in a message. The values keep the white space inside them."""
    messages = tuple(
        msgspec.structs.replace(each, content=_LOOSE_SPACE.sub("", " ".join(each.content.split())))
        if isinstance(each.content, str)
        else each
        for each in task.messages
    )
    asked = msgspec.structs.replace(task, messages=messages).asked_digest()
    return keys.digest([asked.hex(), list(values), [each.strip() for each in task.targets], task.hidden or {}])
