"""The CPU time that each HTTP library takes for one call, which is how the client's library was chosen.

    http_clients.py URL

URL is that of a running meter.py. Install the libraries to compare first: a missing one is skipped.
"""

import asyncio
import importlib
import importlib.util
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

import uvloop

IN_FLIGHT, SECONDS, ROUNDS = 64, 2.0, 3
BODY = b'{"model": "m", "messages": [{"role": "user", "content": "What is 1+2?"}]}'
HEADERS = {"Content-Type": "application/json"}
Post = Callable[[], Awaitable[bytes]]


def with_aiohttp(library: Any, url: str) -> Post:
    session = library.ClientSession(connector=library.TCPConnector(limit=0), headers=HEADERS)

    async def post() -> bytes:
        async with session.post(url, data=BODY) as response:
            return bytes(await response.read())

    return post


def with_aiosonic(library: Any, url: str) -> Post:
    pool = importlib.import_module("aiosonic.pools").PoolConfig(size=IN_FLIGHT)
    client = library.HTTPClient(library.TCPConnector(pool_configs={":default": pool}))

    async def post() -> bytes:
        return bytes(await (await client.post(url, data=BODY, headers=HEADERS)).content())

    return post


def with_curl_cffi(library: Any, url: str) -> Post:
    session = library.AsyncSession(max_clients=IN_FLIGHT, headers=HEADERS, trust_env=False)

    async def post() -> bytes:
        return bytes((await session.post(url, data=BODY)).content)

    return post


def with_httpx(library: Any, url: str) -> Post:
    limits = library.Limits(max_connections=None, max_keepalive_connections=None)
    client = library.AsyncClient(headers=HEADERS, limits=limits, trust_env=False, timeout=None)

    async def post() -> bytes:
        return bytes((await client.post(url, content=BODY)).content)

    return post


def with_pycurl(library: Any, url: str) -> Post:
    multi, idle = library.AsyncCurlMulti(), [library.Curl() for _ in range(IN_FLIGHT)]
    multi.setopt(library.M_MAXCONNECTS, IN_FLIGHT)
    for curl in idle:
        curl.setopt(library.URL, url)
        curl.setopt(library.PROXY, "")
        curl.setopt(library.HTTPHEADER, [f"{name}: {value}" for name, value in HEADERS.items()])

    async def post() -> bytes:
        curl, parts = idle.pop(), list[bytes]()
        curl.setopt(library.POSTFIELDS, BODY)
        curl.setopt(library.WRITEFUNCTION, parts.append)
        idle.append(await multi.add_handle(curl))
        return b"".join(parts)

    return post


def with_pyreqwest(library: Any, url: str) -> Post:
    client = importlib.import_module("pyreqwest.client").ClientBuilder().no_proxy().default_headers(HEADERS).build()

    async def post() -> bytes:
        return bytes(await (await client.post(url).body_bytes(BODY).build().send()).bytes())

    return post


async def microseconds_a_call(post: Post) -> float:
    assert b"The answer is 3" in await post()
    deadline, began = time.monotonic() + SECONDS, time.process_time()

    async def fill_one_slot() -> int:
        calls = 0
        while time.monotonic() < deadline:
            await post()
            calls += 1
        return calls

    calls = sum(await asyncio.gather(*(fill_one_slot() for _ in range(IN_FLIGHT))))
    return (time.process_time() - began) / calls * 1e6


async def compare(url: str) -> None:
    """The libraries take turns, so that a machine whose speed drifts favours none."""
    posts = {
        name: make(importlib.import_module(name), f"{url}/chat/completions")
        for make in (with_aiohttp, with_aiosonic, with_curl_cffi, with_httpx, with_pycurl, with_pyreqwest)
        if importlib.util.find_spec(name := make.__name__.removeprefix("with_"))
    }
    rounds = [{name: await microseconds_a_call(post) for name, post in posts.items()} for _ in range(ROUNDS)]
    for name in posts:
        print(f"{name}: {statistics.median(each[name] for each in rounds):.0f} µs a call")


if __name__ == "__main__":
    uvloop.run(compare(sys.argv[1]))
