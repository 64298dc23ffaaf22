"""HTTP through aiohttp."""

import socket
from collections.abc import Mapping

import aiohttp

from owed_runner.models.transport import base


class FullTransport:
    def __init__(self, url: str, headers: Mapping[str, str], proxy: str | None) -> None:
        self._url, self._proxy = url, proxy
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_socket),
            headers=headers,
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=base.CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def post(self, body: bytes) -> base.Response:
        try:
            async with self._session.post(self._url, data=body, allow_redirects=False, proxy=self._proxy) as response:
                return response.status, await response.read(), response.headers
        except (aiohttp.InvalidURL, aiohttp.ClientConnectorCertificateError) as error:
            raise base.Misconfigured(base.described(error)) from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise base.Unreachable(base.described(error)) from None
        except (aiohttp.ClientError, OSError) as error:
            raise base.Broken(base.described(error)) from None

    async def close(self) -> None:
        await self._session.close()


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    base.notice_a_dead_peer(made := socket.socket(*address[:3]))
    return made
