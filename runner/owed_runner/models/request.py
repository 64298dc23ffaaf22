"""What is asked of a model, in no engine's dialect."""

from collections.abc import Mapping

import msgspec

from owed_loaders.rows import Json


class Message(msgspec.Struct, frozen=True, gc=False):
    role: str
    content: str


class Request(msgspec.Struct, frozen=True, omit_defaults=True):
    """Absent fields are left out of its content, so a field added later moves no stored key."""

    messages: tuple[Message, ...]
    sampling: Mapping[str, Json] = {}

    def content(self) -> Json:
        plain: Json = msgspec.to_builtins(self)
        return plain


class Call(msgspec.Struct, frozen=True):
    """A request to buy, and the key that its reply is stored under."""

    key: bytes
    request: Request
    timeout: float | None = None


def for_repeat(sampling: Mapping[str, Json], repeat: int) -> Mapping[str, Json]:
    """With one seed for all, repeats would be copies of each other. A negative seed means none to some engines."""
    seed = sampling.get("seed")
    return {**sampling, "seed": seed + repeat} if repeat and isinstance(seed, int) and seed >= 0 else sampling
