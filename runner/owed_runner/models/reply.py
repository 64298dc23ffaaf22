"""What a model replied, as typed fields that are the same for every protocol."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from owed_runner.models.reply_tokens import Pieces, ReplyTokens, Splitting
from owed_runner.models.request import estimate_tokens
from owed_runner.sweep.environment import redact_file, redact_value


class ToolCall(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A tool that the model wants to have called."""

    id: str
    name: str
    arguments: str
    """As the model wrote them, which may not be JSON."""
    extra_content: Any = None
    """What the provider needs back with this call on the next turn, such as Gemini's thought signature."""


class Likelihood(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """How likely the model finds one continuation of a context, or one whole text."""

    letter: str
    """The option that the continuation stands for: A for the first."""
    logprob: float
    characters: int
    tokens: int | None = None
    """How many tokens were scored. A record of the first release has neither this nor `greedy`."""
    greedy: bool | None = None
    """Whether each of them was the model's likeliest token. None if the server doesn't tell."""
    tokens_cut: int = 0
    """How many tokens were cut from the start of the context, so that it would fit."""
    windows: int = 1
    """In how many parts a whole text was scored, because it was longer than the context."""
    words: int | None = None
    """The number of words. Like `bytes`, it is set only for a whole text."""
    bytes: int | None = None


class Reply(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A model's reply to one call. It is stored as it is, so a new field goes last, with a default.

    Built-in extractors see every field, and so do built-in graders, in `Case.reply`. Exports, plug-ins and the keys of
    grades see only the text, the reasoning, the tool calls and whether it was cut off. So any other reply must be spelt
    out in `text`, as `likelihood_reply` does.
    """

    text: str
    """Without any reasoning."""
    reasoning: str | None = None
    finish_reason: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    tool_calls: tuple[ToolCall, ...] = ()
    sent_ids: tuple[int, ...] = msgspec.field(default=(), name="token_ids")
    """The ids of the generated tokens, if the sweep's own sampling asked the server for them."""
    likelihoods: tuple[Likelihood, ...] = ()
    """The answer to a request for likelihoods. Read it with `likelihoods_of`, since an older record lacks the field."""
    served_model: str | None = None
    """The name that the server gave for the model that replied."""
    carried: dict[str, Any] | None = None
    """The fields that the provider needs back in this message on the next turn.

    `reasoning_content` is stored as True, since `reasoning` already holds its text.
    """
    began_in_reasoning: bool = False
    """Whether its content began inside a block of reasoning, which the prompt must have opened."""
    context_needed: int = 0
    """The least context length in which its input would not have been cut to fit. 0 if it never is, or if unknown."""
    prompt_was_cut: bool = False
    """Whether its prompt lost its first tokens, to leave room for `max_tokens`."""
    tokens: ReplyTokens | None = None
    """They are stored relative to `text` and `reasoning`, so code that changes either must set this to None."""

    @property
    def truncated(self) -> bool:
        return self.finish_reason == "length"

    @property
    def has_tokens(self) -> bool:
        """Whether it can be cut after any of its tokens. If it is also truncated, `token_ids` can continue it."""
        return self.tokens is not None

    @property
    def token_ids(self) -> tuple[int, ...]:
        """The ids of its tokens, which are unpacked on each use.

        llama.cpp doesn't report the ids of a last character that is unfinished, so there may be a few fewer than
        `completion_tokens`.
        """
        if self.tokens is None:
            return self.sent_ids
        return self.tokens.token_ids(self.tokens.pieces(self.reasoning or "", self.text))

    def with_tokens(self, pieces: Pieces, ids: Sequence[int], splitting: Splitting) -> "Reply":
        """The reply with its tokens. A finished reply keeps ids too, so that a copy cut from it can be continued."""
        tokens = ReplyTokens.pack(pieces, ids, splitting, self.reasoning or "", self.text)
        return msgspec.structs.replace(self, tokens=tokens, sent_ids=())

    @property
    def was_cut_or_windowed(self) -> bool:
        """Whether the model would have read something else with another context length."""
        return self.prompt_was_cut or any(each.tokens_cut or each.windows > 1 for each in self.likelihoods)

    def estimated_tokens(self) -> int:
        """The tokens of its text and reasoning, for when the server gives no count."""
        return estimate_tokens(self.text + (self.reasoning or ""))

    def without_secrets(self, secrets: Mapping[str, str]) -> "Reply":
        """The reply with secrets redacted in every field. If it had any, its tokens are dropped, as they spell them."""
        if not secrets or redact_file(whole := msgspec.json.encode(self), secrets) == whole:
            return self
        return msgspec.convert(
            redact_value(msgspec.to_builtins(self), secrets) | {"token_ids": (), "tokens": None}, Reply
        )


def likelihood_reply(likelihoods: Sequence[Likelihood], prompt_tokens: int, completion_tokens: int) -> Reply:
    """A reply that holds likelihoods. Its text is their JSON, which exports show and the keys of its grades cover.

    It counts as truncated if a context was cut.
    """
    text = msgspec.json.encode(likelihoods).decode()
    ending = "length" if any(each.tokens_cut for each in likelihoods) else "stop"
    return Reply(text, None, ending, prompt_tokens, completion_tokens, likelihoods=tuple(likelihoods))


def likelihoods_of(reply: Reply) -> Sequence[Likelihood]:
    """A reply's likelihoods, or none. An older record holds them only as the JSON in its text."""
    try:
        return reply.likelihoods or msgspec.json.decode(reply.text, type=list[Likelihood])
    except msgspec.DecodeError:
        return ()
