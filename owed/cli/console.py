"""Results go to standard output; progress and messages go to standard error."""

import contextlib
import io
import itertools
import logging
import os
import re
import signal
import sys
from collections.abc import Iterable, Iterator
from typing import TextIO

BAD_INPUT, STILL_OWED = 2, 3
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_BARE_IN_JSON = re.compile(rb"\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]")


def set_up() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("owed")
    logger.setLevel(logging.INFO)
    logger.addHandler(_Handler(logging.INFO))
    logger.propagate = False


def inert(text: str) -> str:
    """Servers, engines and task files must not be able to drive the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def say(text: str) -> None:
    try:
        print(inert(text), file=sys.stderr, flush=True)
    except OSError:  # A run outlives the terminal or pipe that watched it.
        _discard(sys.stderr)


def show(text: str) -> None:
    with _writing():
        print(inert(text), flush=True)


def show_json(document: object) -> None:
    import msgspec

    _write_json(msgspec.json.format(msgspec.json.encode(document)) + b"\n")


def show_json_lines(documents: Iterable[object]) -> None:
    import msgspec

    encoder, remaining = msgspec.json.Encoder(), iter(documents)
    while batch := list(itertools.islice(remaining, 256)):
        _write_json(encoder.encode_lines(batch))


def show_json_array(documents: Iterable[object]) -> None:
    """One document, written as its entries come."""
    import msgspec

    remaining, opening = iter(documents), b"[\n"
    while batch := list(itertools.islice(remaining, 256)):
        _write_json(opening + b",\n".join(map(msgspec.json.encode, batch)))
        opening = b",\n"
    _write_json(b"[]\n" if opening == b"[\n" else b"\n]\n")


def _write_json(data: bytes) -> None:
    """JSON may hold these characters bare. Terminals obey some, and `splitlines` breaks a line at others."""
    if not data.isascii():
        data = _BARE_IN_JSON.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), data)
    with _writing():
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        _discard(sys.stdout)
        if isinstance(error, BrokenPipeError):
            sys.exit(128 + signal.SIGPIPE)
        say(f"error: standard output can't be written ({error.strerror}).")
        sys.exit(BAD_INPUT)


def _discard(stream: TextIO) -> None:
    """Or Python would fail again, on flushing it at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "for_a_terminal") and not sys.stderr.isatty():
            return
        label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        say(f"{label}{record.getMessage()}")
