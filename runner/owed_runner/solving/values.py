"""Templates that stand for lists."""

import contextlib
from collections.abc import Sequence

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.rows import Json, Located
from owed_runner.sweep.templates import Template


def list_from(template: Template, task: Located, of: str) -> list[Json]:
    """A CSV holds a list as JSON text."""
    value = template.value_of(task)
    if isinstance(value, str):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            value = msgspec.json.decode(value)
    if not isinstance(value, list) or not value:
        raise InputError(f"{template.field} must give a list of {of}, but on {task.place} it gives {value!r:.80}.")
    return value


def texts_from(templates: Sequence[Template], task: Located) -> list[str]:
    """Each template gives one text, or a list of them."""
    texts: list[str] = []
    for template in templates:
        value = template.value_of(task)
        texts += [text_from(each, template, task) for each in value] if isinstance(value, list) else [str(value)]
    return texts


def text_from(value: Json, template: Template, task: Located) -> str:
    if value is None:
        raise InputError(f"{template.field} gives a list with a null in it on {task.place}. Mend that row.")
    return str(value)
