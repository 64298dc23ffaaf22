"""The seam between typed requests and replies on one side, and a provider's protocol on the other."""

from collections.abc import Mapping
from typing import Protocol

from owed_runner.models.failures import CallError
from owed_runner.models.reply import Reply
from owed_runner.models.request import AnyRequest


class ReplyStream(Protocol):
    """Puts one streamed reply together as its bytes arrive."""

    def feed(self, data: bytes) -> bool:
        """Take the next bytes, and say whether they show that the model is writing. It never raises."""

    def has_ended(self) -> bool:
        """Whether the mark that ends a stream has come, so that nothing is lost if the connection now breaks."""

    def whole_body(self) -> bytes | None:
        """The whole body if the response was not a stream, such as an error or an ordinary reply. Otherwise None."""

    def reply(self) -> Reply:
        """The reply, once the response has ended. Raises CallError unless the stream came to a proper end."""

    def tokens(self) -> tuple[int, int]:
        """The prompt tokens and completion tokens so far: the server's count, or else an estimate."""


class WireFormat(Protocol):
    """How one protocol writes requests, replies and errors. It does no I/O, and never retries."""

    is_at_root: bool
    """Whether its routes start at the server's root, and not at the base URL."""

    def headers(self) -> Mapping[str, str]:
        """The headers that the protocol needs on every request, its API key included."""

    def route(self, request: AnyRequest) -> str:
        """The path to which this request is posted."""

    def encode(self, request: AnyRequest) -> bytes:
        """The request's body."""

    def stream(self, request: AnyRequest) -> ReplyStream | None:
        """A reader for the response, if `encode` asks for this request's reply as a stream."""

    def decode(self, request: AnyRequest, body: bytes) -> Reply:
        """The reply in a response with status 200. Raises CallError if it holds none that can be used."""

    def classify(self, status: int, body: bytes, headers: Mapping[str, str]) -> CallError:
        """What a response with any other status means. Headers are looked up by their names in lower case."""
