"""The tokens that one call has so far, and which of them have been handed out to be checkpointed."""

from collections.abc import Mapping, Sequence

from owed_runner.models.client.tokens.format import TokenStream
from owed_runner.models.outcome import NewTokens
from owed_runner.sweep.environment import redact_file

_SECRET_PREFIX = 6
"""Tokens are held back while the text ends in at least so many of a secret's first characters."""


class ArrivedTokens:
    """One reply's tokens, in order: from `Call.start`, from responses that have ended, and from the current stream."""

    def __init__(self, key: bytes, start: Sequence[int], secrets: Mapping[str, str]) -> None:
        self._key, self._secrets = key, secrets
        self.ids = list(start)
        """The reply's token ids, without those of the response that is still being read."""
        self.has_ended = False
        """Whether the last of `ids` ended the reply."""
        self._handed_out = len(start)
        self._reader: TokenStream | None = None
        self._text_before = ""
        self._searched = 0
        self._has_secret = False
        self._served_model: str | None = None

    def follow(self, reader: TokenStream, text_before: str) -> None:
        """Take further tokens from this response. `text_before` is the text of the tokens so far."""
        self._reader, self._text_before, self._searched = reader, text_before, 0

    def keep_response(self) -> None:
        """Add the tokens of the response that was followed, which has ended or broken."""
        if reader := self._reader:
            reader.catch_up()
            self.has_ended = reader.finish_reason == "stop" and not reader.has_gap
            self.ids += reader.ids
            self._served_model = reader.served_model or self._served_model
            self._text_before += reader.reasoning + reader.content
        self._reader = None

    def drop_last(self, count: int) -> None:
        del self.ids[len(self.ids) - count :]
        self._handed_out = min(self._handed_out, len(self.ids))

    def clear(self) -> int:
        """Drop all the tokens, and return how many of them were never handed out."""
        lost = max(0, len(self.ids) - self._handed_out)
        self.ids, self.has_ended, self._handed_out, self._reader = [], False, 0, None
        self._text_before, self._searched, self._has_secret = "", 0, False
        return lost

    def take_new(self) -> NewTokens | None:
        """The tokens that have not been handed out yet.

        A token that ends the reply is left out, since a later attempt might not recognise it as an end token.
        """
        new, has_ended = self.ids[self._handed_out :], self.has_ended
        if reader := self._reader:
            reader.catch_up()
            new += reader.ids[max(0, self._handed_out - len(self.ids)) :]
            has_ended = reader.finish_reason == "stop"
        if not (new := new[:-1] if has_ended else new) or (self._secrets and self._may_spell_secret()):
            return None
        self._handed_out += len(new)
        served_model = (reader.served_model if reader else None) or self._served_model
        return NewTokens(self._key, self._handed_out - len(new), tuple(new), served_model)

    def _may_spell_secret(self) -> bool:
        reader, longest = self._reader, max(map(len, self._secrets))
        text = self._text_before + (reader.reasoning + reader.content if reader else "")
        recent, self._searched = text[max(0, self._searched - longest) :], len(text)
        self._has_secret |= redact_file(encoded := recent.encode(errors="replace"), self._secrets) != encoded
        return self._has_secret or any(_ends_in_start_of(recent, secret) for secret in self._secrets)


def _ends_in_start_of(text: str, secret: str) -> bool:
    position = text.find(secret[:_SECRET_PREFIX], max(0, len(text) - len(secret) + 1))
    while position >= 0 and not secret.startswith(text[position:]):
        position = text.find(secret[:_SECRET_PREFIX], position + 1)
    return position >= 0
