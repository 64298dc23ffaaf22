"""Getting a request's bytes to a server and its reply back. What a failure means is decided in models/failures.py."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from owed_runner.models.transport.base import Transport


def open_transport(url: str, headers: Mapping[str, str]) -> Transport:
    """aiohttp where there is TLS, a proxy or a password. Else a plain connection, at a third of the cost a call."""
    parts, proxy = urlsplit(url), _proxy_for(url)
    if parts.scheme == "http" and not proxy and "@" not in parts.netloc and url.isascii():
        from owed_runner.models.transport.plain import PlainTransport

        return PlainTransport(url, headers)
    from owed_runner.models.transport.full import FullTransport

    return FullTransport(url, headers, proxy)


def _proxy_for(url: str) -> str | None:
    """HTTPS_PROXY and its kin, read once: aiohttp's `trust_env` reads them again for each request."""
    import urllib.request

    parts = urlsplit(url)
    host = parts.hostname or ""
    try:
        local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = host == "localhost"
    return None if local or urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(parts.scheme)
