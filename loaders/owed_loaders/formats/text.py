"""A text file as pieces or lines, whatever its encoding and line ends."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import IO

from owed_loaders.errors import InputError
from owed_loaders.formats.decoding import Decoder, Undecodable
from owed_loaders.rows import MAX_SIZE, too_large
from owed_loaders.source import Findings

PIECE = 1 << 18
_FALSE_ENDS = "\x0b\x0c\x1c\x1d\x1e\x85\u2028\u2029"


@dataclass(frozen=True)
class Text:
    """Each call of a method starts at the top of the file, and ends any earlier pass over it."""

    stream: IO[bytes]
    name: str
    encoding: str | None
    findings: Findings

    def pieces(self) -> Iterator[str]:
        """The text, in pieces that are never empty and never part a CR from its LF."""
        self.stream.seek(0)
        data = self.stream.read(PIECE)
        decoder = Decoder(data[:4096], self.encoding, self.name)
        line, held, first = 1, "", True
        while True:
            try:
                piece = held + decoder.decode(data)
            except Undecodable as fault:
                raise InputError(
                    f"{self.name}:{line + line_ends(held + fault.before)}: {fault.why}. "
                    "Save the file as UTF-8, or name its encoding with `encoding`."
                ) from None
            if first:
                piece, first = piece.lstrip("\ufeff"), False
            if "\0" in piece and not self.encoding:
                raise InputError(
                    f"{self.name}:{line + line_ends(piece[: piece.index(chr(0))])}: there is a zero byte here, "
                    "so the file is damaged or is not text. If it is meant, name the file's `encoding`."
                )
            if decoder.fell_back:
                self.findings.note(
                    f"{self.name} is not UTF-8, so it was read as Windows-1252; `encoding` overrides it."
                )
            piece, held = (piece[:-1], "\r") if data and piece.endswith("\r") else (piece, "")
            if piece:
                yield piece
            if not data:
                return
            line += line_ends(piece)
            data = self.stream.read(PIECE)

    def lines(self) -> Iterator[str]:
        """The lines with their ends, which are LF, CRLF or CR and nothing else."""
        return chain.from_iterable(self._batches())

    def start(self) -> str:
        """The first characters that are not blank."""
        return next((piece.lstrip()[:200] for piece in self.pieces() if not piece.isspace()), "")

    def _batches(self) -> Iterator[list[str]]:
        unfinished: list[str] = []
        size = done = 0
        for piece in self.pieces():
            lines = _lines_of(piece)
            if size + len(lines[0]) > MAX_SIZE:
                raise too_large(f"{self.name}:{done + 1}")
            tail = "" if piece.endswith(("\n", "\r")) else lines.pop()
            if lines:
                lines[0] = "".join([*unfinished, lines[0]])
                unfinished, size = [], 0
                done += len(lines)
                yield lines
            unfinished.append(tail)
            size += len(tail)
        # Some Windows tools still end a file with Ctrl-Z.
        if last := "".join(unfinished).removesuffix("\x1a"):
            yield [last]


def _lines_of(piece: str) -> list[str]:
    """`splitlines` is the faster, but it also ends a line at characters that mean no such thing here."""
    if any(map(piece.__contains__, _FALSE_ENDS)):
        return io.StringIO(piece, newline="").readlines()
    return piece.splitlines(keepends=True)


def line_ends(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)
