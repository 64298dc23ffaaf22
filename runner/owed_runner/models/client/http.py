"""HTTP to one endpoint, through libcurl. docs/speed.md has the measurements behind that choice."""

import asyncio
import contextlib
import email
import ipaddress
import ssl
import urllib.request
from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import pycurl  # type: ignore[import-untyped]

from owed_runner.models.failures import CallError, Fault

_OPTIONS: dict[int, object] = {
    pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
    pycurl.USERAGENT: "owed",
    pycurl.ACCEPT_ENCODING: "identity",  # A reply that is compressed all the same is still decoded.
    pycurl.PATH_AS_IS: 1,
    pycurl.NOSIGNAL: 1,
    pycurl.CONNECTTIMEOUT: 10,  # A slow generation is healthy, so only connecting has a deadline.
    # Servers drop an idle connection after five seconds or more, and a request must not be sent just as they do.
    pycurl.MAXAGE_CONN: 4,
    # A reply has no deadline, so without TCP keepalive a connection to a host that has vanished would never end.
    pycurl.TCP_KEEPALIVE: 1,
    pycurl.TCP_KEEPIDLE: 60,
    pycurl.TCP_KEEPINTVL: 15,
}
_MOST_IDLE_CONNECTIONS = 1 << 16
"""By default libcurl closes the connections that are idle between two batches of calls."""
_MISCONFIGURED = {pycurl.E_URL_MALFORMAT, pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE}
_CLOSES_AFTER_STREAM = b"Server: llama.cpp\r\n"
"""This server closes a connection just after a streamed reply without saying so, which loses the next request."""
_SAFE_IN_URL = "/%:@!$&'()*+,;=?"


class Disconnected(CallError):
    """The request was sent, and no whole response came."""


class Response(NamedTuple):
    """A whole response."""

    status: int
    body: bytes
    header_lines: list[bytes]

    @property
    def headers(self) -> dict[str, str]:
        """By name in lower case. They are parsed only here, since a call that works needs none."""
        start = max(at for at, line in enumerate(self.header_lines) if line.startswith(b"HTTP/"))
        parsed = email.message_from_bytes(b"".join(self.header_lines[start + 1 :]))
        return {name.lower(): str(value).strip() for name, value in parsed.items()}


class HttpClient:
    """The connections to one base URL, for use in one event loop. It follows no redirect, and sends nothing twice."""

    def __init__(self, base_url: str, headers: Mapping[str, str] = {}) -> None:
        """Of headers whose names differ only in case, the last counts."""
        self._base = urlsplit(base_url)
        self._urls: dict[str, bytes] = {}
        self._idle: list[pycurl.Curl] = []
        self._reuses_connections = True
        self._multi = pycurl.AsyncCurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, _MOST_IDLE_CONNECTIONS)
        # To libcurl, "Name;" is a header with no value, and "Name:" removes one of its own.
        lines = {name.lower(): f"{name}: {value}" if value else f"{name};" for name, value in headers.items()}
        self._options = _OPTIONS | {
            pycurl.HTTPHEADER: [*lines.values(), "Expect:"],
            pycurl.PROXY: _proxy_for(base_url) or "",
        }
        # It trusts the authorities that Python does, so SSL_CERT_FILE and SSL_CERT_DIR hold.
        if (trusted := ssl.get_default_verify_paths()).cafile or trusted.capath:
            self._options |= {pycurl.CAINFO: trusted.cafile, pycurl.CAPATH: trusted.capath}

    async def request(
        self, route: str, body: bytes | None = None, on_data: Callable[[bytes], None] | None = None
    ) -> Response:
        """POST the body to a path under the base URL, or GET it if there is no body.

        If `on_data` is given, it gets the response's body piece by piece, and the body of the `Response` is empty.
        Raises CallError if no whole response comes. If it is cancelled, the server sees the connection close.
        """
        curl = self._idle.pop() if self._idle else self._new_handle()
        parts: list[bytes] = []
        header_lines: list[bytes] = []
        was_sent = False

        def before_sending(*_: object) -> int:
            """libcurl resends a request whose connection closed with no reply, which could buy the call twice."""
            nonlocal was_sent
            is_resend, was_sent = was_sent, True
            return int(pycurl.PREREQFUNC_ABORT if is_resend else pycurl.PREREQFUNC_OK)

        curl.setopt(pycurl.URL, self._urls.get(route) or self._add_url(route))
        curl.setopt(*((pycurl.HTTPGET, 1) if body is None else (pycurl.POSTFIELDS, body)))
        curl.setopt(pycurl.WRITEFUNCTION, on_data or parts.append)
        curl.setopt(pycurl.HEADERFUNCTION, header_lines.append)
        curl.setopt(pycurl.PREREQFUNCTION, before_sending)
        if not self._reuses_connections:
            curl.setopt(pycurl.FRESH_CONNECT, 1)
            curl.setopt(pycurl.FORBID_REUSE, 1)
        try:
            await self._multi.add_handle(curl)
        except pycurl.error as error:
            raise self._call_error(error.args[0], error.args[1], was_sent) from None
        self._idle.append(curl)
        if on_data and _CLOSES_AFTER_STREAM in header_lines:
            self._reuses_connections = False
        return Response(curl.getinfo(pycurl.RESPONSE_CODE), b"".join(parts), header_lines)

    async def aclose(self) -> None:
        await self._multi.aclose()

    def _new_handle(self) -> pycurl.Curl:
        curl = pycurl.Curl()
        for option, value in self._options.items():
            curl.setopt(option, value)
        return curl

    def _add_url(self, route: str) -> bytes:
        path, query = (
            quote(each, _SAFE_IN_URL) for each in (f"{self._base.path.rstrip('/')}/{route}", self._base.query)
        )
        return self._urls.setdefault(route, self._base._replace(path=path, query=query, fragment="").geturl().encode())

    def _call_error(self, code: int, message: str, was_sent: bool) -> CallError:
        if code in _MISCONFIGURED:
            return CallError(Fault.MODEL, message)
        if not was_sent:
            return CallError(Fault.UNREACHABLE, f"Cannot connect to {self._base.netloc.rpartition('@')[2]} ({message})")
        tried_to_resend = code in (pycurl.E_ABORTED_BY_CALLBACK, pycurl.E_COULDNT_CONNECT)
        return Disconnected(Fault.TRANSIENT, "the server disconnected" if tried_to_resend else message)


async def try_get(base_url: str, route: str, seconds: float) -> Response | None:
    """One GET on a connection of its own, such as a health check. None if no response comes in time."""
    with contextlib.suppress(CallError, TimeoutError):
        async with contextlib.aclosing(HttpClient(base_url)) as client, asyncio.timeout(seconds):
            return await client.request(route)
    return None


def _proxy_for(url: str) -> str | None:
    """The proxy that HTTPS_PROXY and similar variables name, except on loopback, where launched engines listen."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    try:
        local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = host == "localhost"
    return None if local or urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(parts.scheme)
