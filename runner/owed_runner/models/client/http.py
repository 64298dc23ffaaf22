"""Posting to one endpoint over HTTP, with aiohttp. docs/speed.md has the measurements behind that choice."""

import ipaddress
import socket
import urllib.request
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp

from owed_runner.models.failures import LONGEST_MESSAGE, CallError, Fault

_CONNECT_SECONDS = 10
"""A slow generation is healthy, so only connecting has a deadline."""
_IDLE_SECONDS = 4.0
"""Servers drop an idle connection after five seconds or more, and a request must not be sent just as they do."""
_DEFAULT_HEADERS = {"User-Agent": "owed", "Accept-Encoding": "identity"}


class Response(NamedTuple):
    status: int
    body: bytes
    headers: Mapping[str, str]


class HttpClient:
    """The connections to one base URL. It must be made inside the event loop that uses it."""

    def __init__(self, base_url: str, headers: Mapping[str, str]) -> None:
        """Of headers whose names differ only in case, the last counts."""
        base = urlsplit(base_url)
        self._url_of = cache(lambda route: base._replace(path=f"{base.path.rstrip('/')}/{route}", fragment="").geturl())
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS, socket_factory=_keepalive_socket),
            headers={each[0].lower(): each for each in (*_DEFAULT_HEADERS.items(), *headers.items())}.values(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=_proxy_for(base_url),
        )

    async def post(self, route: str, body: bytes) -> Response:
        """Raises CallError if no whole response comes. If it is cancelled, the server sees the connection close."""
        try:
            async with self._session.post(self._url_of(route), data=body, allow_redirects=False) as response:
                return Response(response.status, await response.read(), response.headers)
        except (aiohttp.InvalidURL, aiohttp.ClientConnectorCertificateError) as error:
            raise _call_error(Fault.MODEL, error) from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise _call_error(Fault.UNREACHABLE, error) from None
        except (aiohttp.ClientError, OSError) as error:
            raise _call_error(Fault.TRANSIENT, error) from None

    async def close(self) -> None:
        await self._session.close()


def _call_error(fault: Fault, error: Exception) -> CallError:
    return CallError(fault, f"{type(error).__name__}: {error}".removesuffix(": ")[:LONGEST_MESSAGE])


def _keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A reply has no deadline, so without TCP keepalive a connection to a host that has vanished would never end."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (("TCP_KEEPIDLE", 60), ("TCP_KEEPINTVL", 15), ("TCP_KEEPCNT", 4)):
        if hasattr(socket, option):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return made


def _proxy_for(url: str) -> str | None:
    """The proxy that HTTPS_PROXY and its kin name, except on loopback, where launched engines listen.

    It is read once, where aiohttp's `trust_env` would read the environment again for each request.
    """
    parts = urlsplit(url)
    host = parts.hostname or ""
    try:
        local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = host == "localhost"
    return None if local or urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(parts.scheme)
