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

    def prompt_tokens(self) -> int:
        return sum(estimate_tokens(message.content) for message in self.messages)

    def most_tokens(self) -> int:
        """What it may use, as rate limits count it before the reply is known."""
        limit = self.sampling.get("max_completion_tokens", self.sampling.get("max_tokens"))
        return self.prompt_tokens() + (limit if isinstance(limit, int) else 0)


class Call(msgspec.Struct, frozen=True):
    """A request to buy, and the key that its reply is stored under."""

    key: bytes
    request: Request
    timeout: float | None = None


def for_repeat(sampling: Mapping[str, Json], repeat: int) -> Mapping[str, Json]:
    """With one seed for all, repeats would be copies of each other. A negative seed means none to some engines."""
    seed = sampling.get("seed")
    return {**sampling, "seed": seed + repeat} if repeat and isinstance(seed, int) and seed >= 0 else sampling


def estimate_tokens(text: str) -> int:
    return len(text.encode()) // 4 + 1
