"""One request over HTTP: a body goes out, and a reply or a classified failure comes back."""

import ipaddress
import socket
import urllib.request
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from owed_runner.models import failures, likelihood
from owed_runner.models.reply import Reply, parse_reply
from owed_runner.models.request import Request
from owed_runner.models.serving import Serving
from owed_runner.sweep.environment import redact


class Connection:
    def __init__(self, serving: Serving, base_url: str) -> None:
        self._serving = serving
        base = URL(base_url)
        self._chat, self._raw = (
            base.with_path(f"{base.path.rstrip('/')}/{route}").with_query(base.query)
            for route in ("chat/completions", "completions")
        )
        self._proxy = _proxy_for(base_url)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_socket_that_notices_a_dead_peer),
            headers={"Content-Type": "application/json", **serving.headers},
            # A slow generation is healthy, so only connecting has a deadline.
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self._session.close()

    async def post(self, request: Request, body: bytes) -> Reply:
        url = self._raw if request.raw else self._chat
        try:
            async with self._session.post(url, data=body, allow_redirects=False, proxy=self._proxy) as response:
                data = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise failures.of_exception(error) from None
        if response.status != 200:
            raise failures.of_response(
                response.status,
                self.redacted(data.decode(errors="replace")),
                response.headers,
                self._serving.infra_exceptions,
            )
        try:
            reply = likelihood.parse(data, request.continuations) if request.continuations else parse_reply(data)
        except likelihood.NoLikelihoods:
            raise failures.of_missing_likelihoods() from None
        except (ValueError, RecursionError) as error:
            raise failures.of_unreadable(self.redacted(data.decode(errors="replace")), error) from None
        if failure := failures.of_reply(reply):
            raise failure
        return reply

    def redacted(self, text: str) -> str:
        """Servers quote the key that they reject. A body is redacted before it is cut, which could split the key."""
        return redact(text, self._serving.secrets)


def _socket_that_notices_a_dead_peer(address: aiohttp.AddrInfoType) -> socket.socket:
    """With no deadline on a reply, a connection to a host that has vanished would otherwise wait for ever."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (("TCP_KEEPIDLE", 60), ("TCP_KEEPINTVL", 15), ("TCP_KEEPCNT", 4)):
        if hasattr(socket, option):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return made


def _proxy_for(url: str) -> str | None:
    """HTTPS_PROXY and its kin, read once: aiohttp's `trust_env` reads them again for each request."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    try:
        local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = host == "localhost"
    return None if local or urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(parts.scheme)
