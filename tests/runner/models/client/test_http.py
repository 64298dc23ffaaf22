"""The HTTP client, against a server that answers with given bytes."""

import asyncio
import gzip
import ssl
import subprocess

import pytest

from owed_runner.models.client.http import HttpClient
from owed_runner.models.failures import CallError, Fault
from support.servers import free_port

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"
ZIPPED = gzip.compress(b"{}")
HANG_UP = b""


@pytest.fixture
def exchange():
    """Makes a call for each reply, which is sent a few bytes at a time. Gives the results, and what the server saw."""

    async def exchange(*replies, seconds=30):
        waiting, seen = list(replies), []

        async def serve(reader, writer):
            seen.append(heads := [])
            while not reader.at_eof() and (head := await reader.read(9999)):
                heads.append(head if head.endswith(b"ask") else head + await reader.readexactly(3))
                for part in waiting.pop(0):
                    for start in range(0, len(part), 7):
                        writer.write(part[start : start + 7])
                        await asyncio.sleep(0.001)
                    if part is HANG_UP:
                        writer.close()

        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1/?version=1"
            client, results = HttpClient(url, {"X-Own": "yes", "user-agent": "mine"}), []
            for _ in replies:
                results += await asyncio.gather(
                    asyncio.wait_for(client.request("a b", b"ask"), seconds), return_exceptions=True
                )
                await asyncio.sleep(0.1)
            await client.aclose()
        return results, seen

    return lambda *replies, **keys: asyncio.run(exchange(*replies, **keys))


@pytest.mark.parametrize(
    ("reply", "connections"),
    [
        ([OK], 1),
        ([b"HTTP/1.1 100 Continue\r\n\r\n", OK], 1),
        ([b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n"], 1),
        ([b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(ZIPPED), ZIPPED], 1),
        ([b"HTTP/1.0 200 OK\r\nServer: old\r\n\r\n{}", HANG_UP], 2),
        ([OK.replace(b"OK", b"OK\r\nConnection: close")], 2),
        ([OK, HANG_UP], 2),
    ],
)
def test_a_reply_is_read_however_it_is_framed(exchange, reply, connections):
    results, seen = exchange(reply, [OK])

    assert [result[:2] for result in results] == [(200, b"{}")] * 2
    assert len(seen) == connections
    assert seen[0][0].startswith(b"POST /v1/a%20b?version=1 HTTP/1.1\r\n")
    assert b"\r\nX-Own: yes\r\n" in seen[0][0]
    assert (seen[0][0].lower().count(b"user-agent"), b"user-agent: mine" in seen[0][0]) == (1, True)


@pytest.mark.parametrize("reply", [[HANG_UP], [OK[:-1], HANG_UP], [b"SSH-2.0-OpenSSH\r\n\r\n", HANG_UP]])
def test_a_broken_reply_costs_only_its_own_call(exchange, reply):
    (broken, following), _ = exchange(reply, [OK])

    assert (broken.fault, following[0]) == (Fault.TRANSIENT, 200)


def test_a_request_is_not_sent_again_when_its_reused_connection_closes(exchange):
    (_, dropped, following), seen = exchange([OK], [HANG_UP], [OK])

    assert (dropped.fault, str(dropped), following.status) == (Fault.TRANSIENT, "the server disconnected", 200)
    assert sum(map(len, seen)) == 3


def test_a_call_that_timed_out_gives_up_its_connection(exchange):
    (late, following), seen = exchange([], [OK], seconds=2)

    assert (type(late), following[0], len(seen)) == (TimeoutError, 200, 2)


def test_a_refusal_comes_with_its_headers(exchange):
    (response,), _ = exchange([b"HTTP/1.1 429 No\r\nRetry-After: 3\r\nContent-Length: 0\r\n\r\n"])

    assert (response.status, response.headers["retry-after"]) == (429, "3")


async def fault_at(url):
    client = HttpClient(url, {})
    try:
        with pytest.raises(CallError) as raised:
            await client.request("completions", b"")
        return raised.value.fault
    finally:
        await client.aclose()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_closed_port_is_unreachable(scheme):
    assert asyncio.run(fault_at(f"{scheme}://127.0.0.1:{free_port()}/v1")) is Fault.UNREACHABLE


@pytest.mark.parametrize(("trusted", "fault"), [("", Fault.MODEL), ("file", Fault.TRANSIENT), ("dir", Fault.TRANSIENT)])
def test_a_certificate_is_verified_against_what_python_trusts(tmp_path, monkeypatch, trusted, fault):
    """The server hangs up on any client that accepts it."""
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / ("certificate.pem" if trusted == "file" else "absent")))
        monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / ("." if trusted == "dir" else "absent")))
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=nobody -keyout key -out certificate.pem"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    subprocess.run(["openssl", "rehash", tmp_path], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key")

    async def call():
        async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0, ssl=context) as server:
            return await fault_at(f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1")

    assert asyncio.run(call()) is fault


def test_a_proxy_is_used_for_other_hosts_and_never_for_loopback(endpoint, monkeypatch):
    monkeypatch.setenv("http_proxy", endpoint.url.removesuffix("/v1"))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    endpoint.answer = lambda _: (200, {})

    async def status_through_proxy():
        client = HttpClient("http://model.invalid/v1", {})
        try:
            return (await client.request("completions", b"{}")).status
        finally:
            await client.aclose()

    assert asyncio.run(status_through_proxy()) == 200
    assert asyncio.run(fault_at(f"http://127.0.0.1:{free_port()}/v1")) is Fault.UNREACHABLE
