"""Writes to the terminal. Results go to standard output (`out`), and messages go to standard error (`err`)."""

import contextlib
import io
import logging
import os
import re
import signal
import sys
from collections.abc import Iterable, Iterator
from typing import TextIO

from owed_runner.display import markers

FAILED, BAD_INPUT, STILL_OWED = 1, 2, 3
"""Exit codes. docs/commands.md lists them all."""
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_UNSAFE_IN_JSON = re.compile(rb"\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]")


def set_up() -> None:
    """Make both streams accept any character, and send the `owed` logger's messages to standard error."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("owed")
    logger.setLevel(logging.INFO)
    logger.addHandler(_LogHandler(logging.INFO))
    logger.propagate = False


def escape_controls(text: str) -> str:
    """Escape control characters, so that text from servers, engines and task files can't drive the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def err(text: str) -> None:
    try:
        print(escape_controls(text), file=sys.stderr, flush=True)
    except OSError:  # A run must go on after its terminal or pipe has closed.
        _discard(sys.stderr)


def error(message: object) -> None:
    err(f"{markers.ERROR}{message}")


def warning(message: object) -> None:
    err(f"{markers.WARNING}{message}")


def out(text: str) -> None:
    with _handle_stdout_errors():
        print(escape_controls(text), flush=True)


def out_json(document: object) -> None:
    import msgspec

    _write_json(msgspec.json.format(msgspec.json.encode(document)) + b"\n")


def out_json_lines(documents: Iterable[object]) -> None:
    for batch in _encoded_batches(documents):
        _write_json(b"\n".join([*batch, b""]))


def out_json_array(documents: Iterable[object]) -> None:
    """Print one JSON array, writing its entries as they arrive."""
    opening = b"[\n"
    for batch in _encoded_batches(documents):
        _write_json(opening + b",\n".join(batch))
        opening = b",\n"
    _write_json(b"[]\n" if opening == b"[\n" else b"\n]\n")


def _encoded_batches(documents: Iterable[object]) -> Iterator[list[bytes]]:
    """Each document as JSON, in batches of about 256 KiB."""
    import msgspec

    batch, size = list[bytes](), 0
    for encoded in map(msgspec.json.encode, documents):
        batch.append(encoded)
        if (size := size + len(encoded)) >= 256 << 10:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _write_json(data: bytes) -> None:
    """Write JSON, escaping the characters that JSON allows but that terminals obey or `splitlines` breaks at."""
    if not data.isascii():
        data = _UNSAFE_IN_JSON.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), data)
    with _handle_stdout_errors():
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


@contextlib.contextmanager
def _handle_stdout_errors() -> Iterator[None]:
    """Exit quietly if the reader of standard output has gone, and with a message on any other write error."""
    try:
        yield
    except OSError as failure:
        _discard(sys.stdout)
        if isinstance(failure, BrokenPipeError):
            sys.exit(128 + signal.SIGPIPE)
        error(f"standard output can't be written ({failure.strerror}).")
        sys.exit(BAD_INPUT)


def _discard(stream: TextIO) -> None:
    """Point a failed stream at /dev/null, or Python would fail again when it flushes the stream at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _LogHandler(logging.Handler):
    """Prints log records as messages. One that is marked `for_a_terminal` is left out of files and pipes."""

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "for_a_terminal") and not sys.stderr.isatty():
            return
        show = error if record.levelno >= logging.ERROR else warning if record.levelno >= logging.WARNING else err
        show(record.getMessage())
