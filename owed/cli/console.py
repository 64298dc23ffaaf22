"""Results go to standard output; progress and messages go to standard error."""

import contextlib
import io
import logging
import re
import sys

BAD_INPUT, STILL_OWED = 2, 3
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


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
    with contextlib.suppress(OSError):  # A run outlives the terminal or pipe that watched it.
        print(inert(text), file=sys.stderr, flush=True)


def show(text: str) -> None:
    print(inert(text), flush=True)


def show_json(document: object) -> None:
    import msgspec

    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(document)) + b"\n")
    sys.stdout.buffer.flush()


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        say(f"{label}{record.getMessage()}")
