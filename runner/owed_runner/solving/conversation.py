"""A task's own messages: the benchmark's `messages`, and then its `prompt`."""

from collections.abc import Sequence

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.rows import Located
from owed_runner.models.request import Message
from owed_runner.solving.values import list_from
from owed_runner.sweep.templates import Template

_ROLES = ("system", "developer", "user", "assistant", "tool")


class Conversation(msgspec.Struct, frozen=True):
    turns: Sequence[tuple[str | None, Template]]
    """A turn with no role stands for a list of the row's own."""

    @property
    def templates(self) -> list[Template]:
        return [template for _, template in self.turns]

    def of(self, task: Located) -> list[Message]:
        messages: list[Message] = []
        for role, template in self.turns:
            messages += [Message(role, template.render_task(task))] if role else _from_the_row(template, task)
        if role is None and messages[-1].role == "assistant":
            raise InputError(
                f"{template.field} ends in the assistant's turn on {task.place}, which would hand the model its "
                'answer. Leave it out, like messages = "{{ messages[:-1] }}".'
            )
        return messages


def _from_the_row(template: Template, task: Located) -> list[Message]:
    try:
        messages = msgspec.convert(list_from(template, task, "messages"), list[Message])
    except msgspec.ValidationError as error:
        raise InputError(f"{template.field}: on {task.place}, a message needs a role and a content: {error}.") from None
    for message in messages:
        if message.role not in _ROLES:
            raise InputError(f'{template.field}: {task.place} has the role "{message.role}". Use {", ".join(_ROLES)}.')
    return messages
