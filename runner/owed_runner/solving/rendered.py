"""A task with its templates filled in."""

import msgspec

from owed_runner.models.request import Message


class Rendered(msgspec.Struct, frozen=True, gc=False, array_like=True):
    messages: tuple[Message, ...]
    target: str | None

    @property
    def system(self) -> str | None:
        return self.messages[0].content if self.messages[0].role == "system" else None

    @property
    def prompt(self) -> str:
        return self.messages[-1].content


read_rendered = msgspec.json.Decoder(Rendered).decode
