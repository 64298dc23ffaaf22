"""The first thing to run inside a sandbox: it writes the files, sets the limits, and becomes the program.

Its source is passed with `-c`, and the files and limits on standard input, so a wrapper need share no folder with the
host. It imports nothing from owed, and must run on any Python 3.
"""

import marshal
import os
import resource
import sys

STARTED = b"\0started\0"
"""Written to stderr just before the program starts, to tell a failed sandbox from a failed program."""
MAIN = "main.py"


def _read(count: int) -> bytes:
    """Read exactly `count` bytes, unbuffered, since the rest of the input is the program's."""
    data = bytearray()
    while len(data) < count:
        piece = os.read(0, count - len(data))
        if not piece:
            sys.exit("it must pass its standard input on")
        data += piece
    return bytes(data)


def _launch() -> None:
    files, limits, user = marshal.loads(_read(int.from_bytes(_read(8), "big")))
    if user:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    for path, data in files.items():
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(path, "wb") as file:
            file.write(data)
    for name, value in limits.items():
        hard = resource.getrlimit(getattr(resource, name))[1]
        limit = value if hard == resource.RLIM_INFINITY else min(value, hard)
        resource.setrlimit(getattr(resource, name), (limit, limit))
    os.write(2, STARTED)
    os.execv(sys.executable, [sys.executable, "-s", "-B", MAIN])


if __name__ == "__main__":
    _launch()
