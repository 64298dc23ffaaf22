"""A task with its templates filled in."""

from typing import Any

import msgspec

from owed_loaders.rows import Json
from owed_runner.models.request import Message
from owed_runner.records import digests

_SHORT = 500


class Rendered(msgspec.Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    messages: tuple[Message, ...]
    target: str | None
    other_targets: tuple[str, ...] = ()
    continuations: tuple[str, ...] = ()
    files: dict[str, str] | None = None
    """This and the next hold digests, by name in the trial's folder."""
    hidden: dict[str, str] | None = None
    for_setup: dict[str, Any] | None = None
    gold: str | None = None
    error: str | None = None
    """Why it could not be rendered. Only a validation goes on with such a task."""

    @property
    def targets(self) -> tuple[str, ...]:
        return () if self.target is None else (self.target, *self.other_targets)

    @property
    def system(self) -> str | None:
        return self.messages[0].text if self.messages and self.messages[0].role == "system" else None

    @property
    def prompt(self) -> str:
        """What the user said last."""
        for message in reversed(self.messages):
            if message.role == "user":
                return message.text
        return ""

    def _asked(self, messages: Any) -> dict[str, Json]:
        content: dict[str, Json] = {"messages": messages}
        if self.continuations or self.files or self.for_setup:
            rest: dict[str, Json] = {"continuations": self.continuations, "files": self.files, "setup": self.for_setup}
            content |= {key: value for key, value in rest.items() if value}
        return content

    def request_digest(self, quick: digests.Quick = digests.quick_digest) -> bytes:
        """Its part of an answer's key."""
        may_hold_floats = bool(self.for_setup)
        for each in self.messages:
            if each.tool_calls or type(each.content) is not str:
                may_hold_floats = True
        if may_hold_floats:
            return digests.digest(self._asked(msgspec.to_builtins(self.messages)))
        return quick(self._asked(self.messages))

    def target_digest(self) -> bytes:
        if self.other_targets or self.hidden:
            return digests.digest([self.targets, self.hidden or {}])
        return digests.text_digest(self.target)


class RawRendered(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """The start of a `Rendered`, with its messages left as JSON."""

    messages: msgspec.Raw
    target: msgspec.Raw
    other_targets: msgspec.Raw = msgspec.Raw()
    continuations: tuple[str, ...] = ()


read_raw_rendered = msgspec.json.Decoder(RawRendered).decode
read_rendered = msgspec.json.Decoder(Rendered).decode
_read_parts = msgspec.json.Decoder(list[msgspec.Raw]).decode


def without_messages(rendered: bytes) -> bytes:
    """A task as stored, for a reader that needs none of its messages. Short ones aren't worth taking out."""
    return rendered if len(rendered) < _SHORT else b"[[],%b]" % b",".join(_read_parts(rendered)[1:])
