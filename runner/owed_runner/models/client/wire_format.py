"""The seam between typed requests and replies on one side, and a provider's protocol on the other."""

from collections.abc import Mapping
from typing import Protocol

from owed_runner.models.failures import CallError
from owed_runner.models.reply import Reply
from owed_runner.models.request import AnyRequest


class WireFormat(Protocol):
    """How one protocol writes requests, replies and errors. It does no I/O, and never retries."""

    def headers(self) -> Mapping[str, str]:
        """The headers that the protocol needs on every request, its API key included."""

    def route(self, request: AnyRequest) -> str:
        """The path under the base URL to which this request is posted."""

    def encode(self, request: AnyRequest) -> bytes:
        """The request's body."""

    def decode(self, request: AnyRequest, body: bytes) -> Reply:
        """The reply in a response with status 200. Raises CallError if it holds none that can be used."""

    def classify(self, status: int, body: bytes, headers: Mapping[str, str]) -> CallError:
        """What a response with any other status means. Headers are looked up by their names in lower case."""
