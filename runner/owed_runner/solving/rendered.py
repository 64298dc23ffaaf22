"""A task with its templates filled in."""

import msgspec

from owed_loaders.rows import Json
from owed_runner.models.request import Message
from owed_runner.records import keys


class Rendered(msgspec.Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    messages: tuple[Message, ...]
    target: str | None
    other_targets: tuple[str, ...] = ()
    continuations: tuple[str, ...] = ()

    @property
    def targets(self) -> tuple[str, ...]:
        return () if self.target is None else (self.target, *self.other_targets)

    @property
    def system(self) -> str | None:
        return self.messages[0].text if self.messages and self.messages[0].role == "system" else None

    @property
    def prompt(self) -> str:
        """What the user said last."""
        return next((message.text for message in reversed(self.messages) if message.role == "user"), "")

    def asked(self) -> dict[str, Json]:
        """Its part of an answer's key."""
        content: dict[str, Json] = {"messages": msgspec.to_builtins(self.messages)}
        return content | {"continuations": self.continuations} if self.continuations else content

    def target_digest(self) -> bytes:
        return keys.digest(self.targets) if self.other_targets else keys.text_digest(self.target)


read_rendered = msgspec.json.Decoder(Rendered).decode
