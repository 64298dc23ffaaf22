"""What a transport is."""

import socket
from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

CONNECT_SECONDS = 10
"""A slow generation is healthy, so only connecting has a deadline."""
Response: TypeAlias = tuple[int, bytes, Mapping[str, str]]
"""The status, the body, and unless the status is 200, the headers by their names in lower case."""


class Broken(Exception):
    """No whole response came."""


class Unreachable(Broken):
    """No connection was made."""


class Misconfigured(Broken):
    """None ever will be: the URL or the server's certificate is bad."""


class Transport(Protocol):
    async def post(self, body: bytes) -> Response: ...

    async def close(self) -> None: ...


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def notice_a_dead_peer(connection: Any) -> None:
    """With no deadline on a reply, a connection to a host that has vanished would otherwise wait for ever."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (("TCP_KEEPIDLE", 60), ("TCP_KEEPINTVL", 15), ("TCP_KEEPCNT", 4)):
        if hasattr(socket, option):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
