"""What is asked of a model, in no engine's dialect."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from owed_loaders.rows import Json


class Message(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    role: str
    content: str | list[dict[str, Any]] | None
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None
    name: str | None = None
    reasoning_content: str | None = None

    @property
    def text(self) -> str:
        content = self.content or ""
        return content if isinstance(content, str) else "".join(str(part.get("text", "")) for part in content)


_read_messages = msgspec.json.Decoder(tuple[Message, ...]).decode


class Request(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Absent fields are left out of its content, so a field added later moves no stored key."""

    messages: tuple[Message, ...] | bytes
    """Bytes are the same as JSON: a stored task's go to the engine as they are, and are parsed nowhere on the way."""
    sampling: Mapping[str, Any] = {}
    raw: bool = False
    """The messages go as plain text to be completed, with no chat template."""
    continuations: Sequence[str] = ()
    """Texts whose likelihood after the messages is wanted, in place of a reply."""

    @property
    def conversation(self) -> tuple[Message, ...]:
        return _read_messages(self.messages) if isinstance(self.messages, bytes) else self.messages

    def content(self) -> Json:
        plain: Json = msgspec.to_builtins(msgspec.structs.replace(self, messages=self.conversation))
        return plain

    def prompt_tokens(self) -> int:
        return sum(estimate_tokens(message.text) for message in self.conversation) * (1 + len(self.continuations))

    def most_tokens(self) -> int:
        """What it may use, as rate limits count it before the reply is known."""
        limit = self.sampling.get("max_completion_tokens", self.sampling.get("max_tokens"))
        return self.prompt_tokens() + (limit if isinstance(limit, int) else 0)


class Call(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A request to buy, and the key that its reply is stored under."""

    key: bytes
    request: Request
    timeout: float | None = None
    timed: bool = False
    """Whether the seconds that it took are kept."""


def as_text(messages: Iterable[Message]) -> str:
    """As a base model reads them: an answer follows its question, and a blank line parts the rest."""
    text = ""
    for message in messages:
        if text and message.role == "assistant":
            text += "" if text[-1].isspace() else " "
        elif text:
            text += "\n\n"
        text += message.text
    return text


def for_repeat(sampling: Mapping[str, Json], repeat: int) -> Mapping[str, Json]:
    """With one seed for all, repeats would be copies of each other. A negative seed means none to some engines."""
    seed = sampling.get("seed")
    return {**sampling, "seed": seed + repeat} if repeat and isinstance(seed, int) and seed >= 0 else sampling


def estimate_tokens(text: str) -> int:
    return len(text.encode()) // 4 + 1
