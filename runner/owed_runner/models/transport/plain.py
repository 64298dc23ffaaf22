"""HTTP/1.1 over kept-alive connections, with llhttp as the parser. It is what every launched engine is spoken to by."""

import asyncio
import time
import zlib
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

import httptools

from owed_runner.models.transport import base

_IDLE_SECONDS = 4.0
"""Servers drop an idle connection after five seconds or more, and a request must not cross that."""
_SAFE = "/%:@!$&'()*+,;=?"


class PlainTransport:
    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        parts = urlsplit(url)
        self._address = (parts.hostname or "", parts.port or 80)
        own = {"Host": parts.netloc, "User-Agent": "owed", "Accept": "*/*", "Accept-Encoding": "identity"}
        fields = {name.lower(): f"{name}: {value}" for name, value in (*own.items(), *headers.items())}
        target = quote(f"{parts.path}?{parts.query}".removesuffix("?"), _SAFE)
        self._head = "\r\n".join([f"POST {target} HTTP/1.1", *fields.values(), "Content-Length: "]).encode()
        self._idle: list[tuple[_Connection, float]] = []

    async def post(self, body: bytes) -> base.Response:
        connection = self._reused() or await self._connect()
        try:
            response = await connection.send(b"%b%d\r\n\r\n%b" % (self._head, len(body), body))
        except BaseException:  # A timeout too: closing is how a server learns to stop generating.
            connection.close()
            raise
        self._idle.append((connection, time.monotonic()))
        return response

    async def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    def _reused(self) -> "_Connection | None":
        while self._idle:
            connection, since = self._idle.pop()
            if connection.is_open and time.monotonic() - since < _IDLE_SECONDS:
                return connection
            connection.close()
        return None

    async def _connect(self) -> "_Connection":
        try:
            async with asyncio.timeout(base.CONNECT_SECONDS):
                return (await asyncio.get_running_loop().create_connection(_Connection, *self._address))[1]
        except (OSError, UnicodeError) as error:
            host, port = self._address
            raise base.Unreachable(f"Cannot connect to {host}:{port} ({base.described(error)})") from None


class _Connection(asyncio.Protocol):
    """The `on_` methods are the parser's."""

    def __init__(self) -> None:
        self.is_open = True
        self._loop, self._parser = asyncio.get_running_loop(), httptools.HttpResponseParser(self)  # type: ignore[arg-type,unused-ignore]
        self._waiter: asyncio.Future[base.Response] | None = None
        self._headers: list[tuple[bytes, bytes]] = []
        self._body: list[bytes] = []

    def send(self, request: bytes) -> asyncio.Future[base.Response]:
        self._waiter = self._loop.create_future()
        if self.is_open:
            self._transport.write(request)
        else:
            self.connection_lost(None)
        return self._waiter

    def close(self) -> None:
        self.is_open = False
        self._transport.abort()

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        base.notice_a_dead_peer(transport.get_extra_info("socket"))

    def data_received(self, data: bytes) -> None:
        try:
            if self._waiter is None:  # Nothing was asked, so it must not pass for the next call's reply.
                self.close()
            else:
                self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(f"the response is not HTTP ({error})")

    def connection_lost(self, error: Exception | None) -> None:
        names = {name.lower() for name, _ in self._headers}
        if error is None and self._body and names.isdisjoint({b"content-length", b"transfer-encoding"}):
            self.on_message_complete()  # Such a body ends where its connection does.
        self._fail(base.described(error) if error else "the server disconnected")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value))

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        status, body, headers = self._parser.get_status_code(), b"".join(self._body), self._headers
        self._body, self._headers = [], []
        if status < 200:
            return
        waiter, self._waiter = self._waiter, None
        if waiter is None or not self._parser.should_keep_alive():
            self.close()
        if waiter and not waiter.done():
            named = (
                {}
                if status == 200
                else {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in headers}
            )
            waiter.set_result((status, _unzipped(body) if body.startswith(b"\x1f\x8b") else body, named))

    def _fail(self, why: str) -> None:
        self.close()
        if self._waiter and not self._waiter.done():
            self._waiter.set_exception(base.Broken(why))


def _unzipped(body: bytes) -> bytes:
    """Some proxies compress though they were asked not to."""
    try:
        return zlib.decompress(body, wbits=31)
    except zlib.error:
        return body
