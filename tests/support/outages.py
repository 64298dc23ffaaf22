"""Stores that a test can take away: a relay in front of a server, and a disk that can be filled."""

import contextlib
import select
import socket
import socketserver
import subprocess
import threading
from pathlib import Path

from support.servers import require


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Pipe)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.behind, self.down = port, False
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Pipe(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.server.behind)) as far:
            other = {self.request: far, far: self.request}
            while not self.server.down:
                for end in select.select(other, [], [], 0.05)[0]:
                    if not (data := end.recv(1 << 16)):
                        return
                    other[end].sendall(data)


@contextlib.contextmanager
def small_disk(folder):
    """A file system of 4 MiB. It is mounted in a namespace of its own, and reached through that."""
    folder.mkdir()
    mount = 'mount -t tmpfs -o size=4m none "$0" && echo up && cat'
    command = ["unshare", "--mount", "--map-root-user", "sh", "-c", mount, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        require(holder.stdout.readline() == "up\n", "this machine can't mount a small disk")
        yield Path(f"/proc/{holder.pid}/root{folder}")


def fill(disk):
    with contextlib.suppress(OSError), open(disk / "filler", "ab", buffering=0) as filler:
        for _ in range(2048):
            filler.write(bytes(4096))
    return disk / "filler"
