"""What is asked of a model, as typed requests that are the same for every engine and protocol."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self, TypeAlias

import msgspec

from owed_loaders.rows import Json

TOKEN_LIMITS = ("max_completion_tokens", "max_tokens", "max_new_tokens")
"""The names under which sampling can limit the length of a reply."""
_NEEDS_LIKELIHOODS = (
    "The benchmark needs log-probabilities, as vllm, sglang and transformers give them. If this server has none, "
    "leave its model out with the benchmark's models"
)


class Message(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One turn of a conversation."""

    role: str
    content: str | list[dict[str, Any]] | None
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None
    name: str | None = None
    reasoning_content: str | None = None
    reasoning_details: Any = None
    """Like `extra_content`, this is a provider's own record of an earlier turn, which it needs back as it was."""
    extra_content: Any = None

    @property
    def text(self) -> str:
        content = self.content or ""
        return content if isinstance(content, str) else "".join(str(part.get("text", "")) for part in content)

    @property
    def has_media(self) -> bool:
        """Whether it has a part that `text` leaves out, such as an image."""
        return isinstance(self.content, list) and any("text" not in part for part in self.content)


_read_messages = msgspec.json.Decoder(tuple[Message, ...]).decode


class _BaseRequest(msgspec.Struct, frozen=True, omit_defaults=True, gc=False, tag=True):
    """What every kind of request has. The tag tells the kinds apart when calls are sent to a replica.

    Each kind also has `raw`, as a field or a constant. It is true if its messages go as plain text, and not as a chat.
    For a kind with a route of its own, it only picks which of the two tests whether the server still responds.
    """

    messages: tuple[Message, ...] | bytes
    """Bytes hold the same as JSON, so that a stored task's messages reach the engine without being parsed."""

    advice_if_unsupported: ClassVar[str] = ""
    """Set for a kind that some servers can't answer. One call is then sent first, and its failure gets this advice."""

    @property
    def conversation(self) -> tuple[Message, ...]:
        return _read_messages(self.messages) if isinstance(self.messages, bytes) else self.messages

    def prompt_tokens(self) -> int:
        """An estimate, for when the server gives no count."""
        return sum(estimate_tokens(message.text) for message in self.conversation)

    def most_tokens(self) -> int:
        """The most tokens that it may use, as rate limits count them before the reply is known."""
        return self.prompt_tokens()

    def with_prompt(self, messages: tuple[Message, ...]) -> Self:
        """The same request with other messages, which the client sends to learn whether a task caused a rejection.

        A kind with more fields that come from the task must replace those that a server could reject.
        """
        return msgspec.structs.replace(self, messages=messages)

    def content(self) -> Json:
        """What a call's key covers, where the call is stored apart from an answer, as a judge's or an agent's is.

        Fields at their defaults are left out, so adding one moves no stored key.
        """
        fields: dict[str, Json] = msgspec.to_builtins(msgspec.structs.replace(self, messages=self.conversation))
        if isinstance(self, Request):  # The first kind of request, whose stored keys name no kind.
            del fields["type"]
        return fields


class Request(_BaseRequest, frozen=True):
    """Asks the model to generate a reply to the messages."""

    sampling: Mapping[str, Any] = {}
    raw: bool = False
    """The messages go as plain text to be completed, with no chat template."""
    prefill: bool = False
    """The last message is the assistant's, and the reply continues it."""
    verbatim: bool = False
    """The reply's text is all that the model wrote, with no reasoning taken out of it and no white space trimmed."""
    cut_to_fit: bool = False
    """A prompt that leaves no room for `max_tokens` loses its first tokens, where the engine can do that."""

    def most_tokens(self) -> int:
        return self.prompt_tokens() + (token_limit(self.sampling) or 0)

    def with_prompt(self, messages: tuple[Message, ...]) -> Self:
        return msgspec.structs.replace(self, messages=messages, prefill=False)

    def with_fields(self, fields: Mapping[str, object]) -> Self:
        """The same request with more fields in its body."""
        return msgspec.structs.replace(self, sampling={**self.sampling, **fields})

    def with_token_limit(self, limit: int) -> "Request":
        """The same request with another `max_tokens`, under the name that its sampling uses."""
        names = [name for name in TOKEN_LIMITS if name in self.sampling] or ["max_tokens"]
        return msgspec.structs.replace(self, sampling={**self.sampling, **dict.fromkeys(names, limit)})


class LikelihoodRequest(_BaseRequest, frozen=True):
    """Asks how likely each continuation is after its context. Nothing is sampled."""

    continuations: tuple[str, ...]
    contexts: tuple[tuple[Message, ...], ...] = ()
    """One for each continuation, if they differ. Otherwise the messages are the context of all."""
    delimiters: tuple[str, ...] = ()
    """The text between each context and its continuation. It is scored, but is no part of the option's length."""
    chat: bool = False
    """Whether a context goes through the model's chat template. Otherwise it is plain text."""
    prefill: bool = False
    """With `chat`: each context ends in an assistant's message, and the continuation is part of that message."""
    drop_system_if_rejected: bool = False
    """With `chat`: a template that fails is tried again without the system message, where the engine can."""

    raw: ClassVar[bool] = True
    advice_if_unsupported: ClassVar[str] = _NEEDS_LIKELIHOODS

    def pairs(self) -> list[tuple[tuple[Message, ...], str]]:
        """Each context, with exactly the text that follows it."""
        count = len(self.continuations)
        texts = map(str.__add__, self.delimiters or [""] * count, self.continuations)
        return list(zip(self.contexts or [self.conversation] * count, texts, strict=True))

    def prompt_tokens(self) -> int:
        return super().prompt_tokens() * (1 + len(self.continuations))

    def with_prompt(self, messages: tuple[Message, ...]) -> Self:
        return msgspec.structs.replace(self, messages=messages, contexts=(), prefill=False)


class RollingRequest(_BaseRequest, frozen=True):
    """Asks how likely the messages are as one plain text, which may be longer than the model's context."""

    raw: ClassVar[bool] = True
    advice_if_unsupported: ClassVar[str] = _NEEDS_LIKELIHOODS


AnyRequest: TypeAlias = Request | LikelihoodRequest | RollingRequest
"""Every kind of request. `Sender` in client/sender.py must know how to send each of them."""


class Call(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A request to buy, and the key that its reply is stored under."""

    key: bytes
    request: AnyRequest
    timeout: float | None = None
    timed: bool = False
    """Whether the seconds that it took are stored with its reply."""
    recoverable: bool = False
    """Whether its caller can handle its failure, so that `--fail-fast` does not stop at it."""
    start: tuple[int, ...] = ()
    """The ids of its reply's first tokens, which were bought earlier. Only the rest is generated."""
    may_restart: bool = False
    """Whether the reply may be generated from its beginning if the server can't continue from `start`.

    That is fair for a reply that was interrupted. One that hit its token limit would get a second chance.
    """


def as_text(messages: Iterable[Message]) -> str:
    """The messages as a base model reads them: an answer follows its question, and blank lines separate the rest."""
    text = ""
    for message in messages:
        if text and message.role == "assistant":
            text += "" if text[-1].isspace() else " "
        elif text:
            text += "\n\n"
        text += message.text
    return text


def option_letter(index: int) -> str:
    """The letter of an option: A for the first, and AA after Z."""
    before, last = divmod(index, 26)
    return (option_letter(before - 1) if before else "") + chr(ord("A") + last)


def for_repeat(sampling: Mapping[str, Json], repeat: int) -> Mapping[str, Json]:
    """The sampling with its seed moved on by `repeat`, since with one seed the repeats would be copies of each other.

    A negative seed is left alone, because to some engines it means that there is none.
    """
    seed = sampling.get("seed")
    return {**sampling, "seed": seed + repeat} if repeat and isinstance(seed, int) and seed >= 0 else sampling


def token_limit(sampling: Mapping[str, Any]) -> int | None:
    """The most tokens that this sampling allows a reply, or None if it sets no limit."""
    return next((limit for name in TOKEN_LIMITS if isinstance(limit := sampling.get(name), int) and limit > 0), None)


def stop_strings(sampling: Mapping[str, Any]) -> list[str]:
    """The texts at which this sampling ends a reply."""
    stops = sampling.get("stop") or sampling.get("stop_strings")
    return [each for each in (stops if isinstance(stops, list | tuple) else [stops]) if isinstance(each, str) and each]


def before_stop(text: str, stops: Iterable[str]) -> str:
    """The text before its first stop string, or all of it if it has none."""
    return text[: min((at for stop in stops if (at := text.find(stop)) >= 0), default=len(text))]


def estimate_tokens(text: str) -> int:
    """A rough count, at four bytes a token."""
    return len(text.encode()) // 4 + 1
