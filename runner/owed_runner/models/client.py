"""Buying one call from an OpenAI-compatible endpoint, with retries."""

import asyncio
import ipaddress
import random
import socket
import urllib.request
from urllib.parse import urlsplit

import aiohttp
import msgspec
import tenacity
from yarl import URL

from owed_runner.models import failures
from owed_runner.models.engines import ENGINES
from owed_runner.models.failures import CallError, Fault
from owed_runner.models.outcome import Outcome, Payload
from owed_runner.models.reply import Reply, parse_reply
from owed_runner.models.request import Call
from owed_runner.models.serving import Serving
from owed_runner.records.status import Status
from owed_runner.sweep.environment import redact

_LONGEST_BACKOFF = 60.0
_LONGEST_RETRY_AFTER = 600.0
_RETRIED = (Fault.PASSING, Fault.THROTTLED, Fault.UNREACHABLE)


class Client:
    def __init__(self, serving: Serving, base_url: str) -> None:
        self._serving = serving
        base = URL(base_url)
        self._url = base.with_path(f"{base.path.rstrip('/')}/chat/completions").with_query(base.query)
        self._dialect = ENGINES[serving.launch.engine].sampling if serving.launch else dict
        headers = {"Content-Type": "application/json"}
        if serving.api_key:
            headers["Authorization"] = f"Bearer {serving.api_key}"
        self._proxy = _proxy_for(base_url)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_socket_that_notices_a_dead_peer),
            headers=headers,
            # A slow generation is healthy, so only connecting has a deadline.
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self._session.close()

    async def buy(self, call: Call) -> tuple[Outcome, Fault | None]:
        """How the call ended, and the fault that ended it, if one did."""
        request = call.request
        body = msgspec.json.encode(
            {"model": self._serving.model, "messages": request.messages, **self._dialect(request.sampling)}
        )
        errors: list[str] = []
        try:
            try:
                reply = await self._try(body, call.timeout, errors)
            except CallError as error:
                reply = await self._retry(error, body, call.timeout, errors)
        except TimeoutError:
            errors.append(f"no reply in {call.timeout:g} s")
            return Outcome(call.key, Status.TIMEOUT, Payload(None, len(errors), tuple(errors)), call.timeout or 0), None
        except CallError as error:
            status = Status.FAILED if error.fault is Fault.PROMPT else Status.INFRA_ERROR
            return Outcome(call.key, status, Payload(None, len(errors), tuple(errors))), error.fault
        return Outcome(call.key, Status.OK, Payload(reply, len(errors) + 1, tuple(errors))), None

    async def _retry(self, first: CallError, body: bytes, timeout: float | None, errors: list[str]) -> Reply:
        """Tenacity takes over from the first failure, since its set-up would double the cost of a call that works."""
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, CallError) and error.fault in _RETRIED),
            stop=tenacity.stop_after_attempt(self._serving.max_infra_retries + 1),
            wait=self._wait,
            reraise=True,
        )
        async for attempt in retrying:
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    raise first
                reply = await self._try(body, timeout, errors)
        return reply

    def _wait(self, state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        asked = min(error.retry_after, _LONGEST_RETRY_AFTER) if isinstance(error, CallError) else 0.0
        backoff = tenacity.wait_exponential(multiplier=self._serving.infra_backoff, max=_LONGEST_BACKOFF)(state)
        return max(asked, backoff) * random.uniform(1, 1.1)

    async def _try(self, body: bytes, timeout: float | None, errors: list[str]) -> Reply:
        try:
            if timeout is None:
                return await self._post(body)
            async with asyncio.timeout(timeout):
                return await self._post(body)
        except CallError as error:
            errors.append(self._redacted(str(error)))
            raise

    async def _post(self, body: bytes) -> Reply:
        try:
            async with self._session.post(self._url, data=body, allow_redirects=False, proxy=self._proxy) as response:
                data = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise failures.of_exception(error) from None
        if response.status != 200:
            raise failures.of_response(response.status, self._redacted(data.decode(errors="replace")), response.headers)
        try:
            reply = parse_reply(data)
        except (ValueError, RecursionError) as error:
            raise failures.of_unreadable(self._redacted(data.decode(errors="replace")), error) from None
        if failure := failures.of_reply(reply):
            raise failure
        return reply

    def _redacted(self, text: str) -> str:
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
