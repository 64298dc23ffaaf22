"""A run on MinIO beside the same in a folder, with its requests counted on the way."""

import contextlib
import importlib
import os
import re
import select
import socket
import socketserver
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from owed_loaders.store.s3 import connect
from rig import HERE, Rig, meter

_REQUEST = re.compile(rb"(GET|PUT|HEAD|POST|DELETE) (/\S*) HTTP/1\.1\r\n(.*?)\r\n\r\n", re.DOTALL)


class _Counter(socketserver.ThreadingTCPServer):
    daemon_threads = True
    behind: int
    requests: list[tuple[bytes, bytes, bytes]]


class _Pipe(socketserver.BaseRequestHandler):
    server: _Counter

    def handle(self) -> None:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.server.behind)) as far:
            other = {self.request: far, far: self.request}
            for each in other:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while ends := select.select(list(other), [], [])[0]:
                if not (data := ends[0].recv(1 << 18)):
                    return
                if ends[0] is self.request and (request := _REQUEST.match(data)):
                    self.server.requests.append((request[1], request[2], request[3]))
                other[ends[0]].sendall(data)


@contextlib.contextmanager
def counted_s3(rig: Rig) -> Iterator[_Counter]:
    sys.path.insert(0, str(HERE.parent / "tests"))
    with (
        importlib.import_module("support.s3").serve_s3(Path(tempfile.mkdtemp(dir=rig.folder))) as settings,
        _Counter(("127.0.0.1", 0), _Pipe) as counter,
    ):
        counter.behind, counter.requests = int(settings["AWS_ENDPOINT_URL"].rpartition(":")[2]), []
        threading.Thread(target=counter.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{counter.server_address[1]}"
        with mock.patch.dict(os.environ, settings, AWS_ENDPOINT_URL=url, AWS_EC2_METADATA_DISABLED="true"):
            connect().create_bucket(Bucket="bench")
            counter.requests.clear()
            yield counter
        counter.shutdown()


def s3(rig: Rig) -> None:
    trials = rig.count(100_000)
    with meter() as endpoint, counted_s3(rig) as counter:
        rig.sweep([{"base_url": endpoint.url}], [rig.tasks(trials)])
        folder = rig.fresh_run()
        rig.sweep([{"base_url": endpoint.url}], [rig.tasks(trials)], store="s3://bench/runs")
        run = rig.fresh_run()
        endpoint.expect(2 * trials)
        puts = sum(method == b"PUT" for method, _, _ in counter.requests) / run.seconds
        counter.requests.clear()
        rig.owed("plan")
    ratio = run.seconds / folder.seconds
    measured = f"{run}; a folder {folder}: {ratio:.2f}×; {puts:.1f} PUTs a second"
    rig.row(f"{trials:,} trials on S3", measured, "1.2×, 3 a second", ratio <= 1.2 and puts <= 3)
    whole = sum(b"/segments/" in path and b"range:" not in head.lower() for _, path, head in counter.requests)
    measured = f"{len(counter.requests)} requests, {whole} of them for a whole segment"
    rig.row("a plan of that run", measured, "at most 50, and no answer text", len(counter.requests) <= 50 and not whole)
