"""Reads a text file in chunks or lines, whatever its encoding and line ends.

`TextFile` is what the parsers use. `Decoder` works out the encoding for it.
"""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import IO

from owed_loaders.errors import InputError
from owed_loaders.rows import MAX_SIZE, too_large
from owed_loaders.spec import Findings

CHUNK_SIZE = 1 << 18
_OTHER_LINE_BREAKS = "\x0b\x0c\x1c\x1d\x1e\x85\u2028\u2029"
# The UTF-32 marks come first, because one of them starts with a UTF-16 mark.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
# An accent before closing punctuation, as in German „Fuß“ or French « été », is valid UTF-8 only by chance.
_BY_CHANCE = rb"[\xc4-\xe1\xe3-\xf4][\x85\x91-\x94\x96\x97\x99\xa0\xab\xae\xbb]+(?![\x80-\xff])"
_UTF8_CHARACTER = re.compile(
    rb"(?!%b)(?:%b)" % (_BY_CHANCE, rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}")
)
_ASCII = bytes(range(128))
# Western text has an accent here and there. Whole words of non-ASCII bytes suggest another script.
_FOREIGN_WORD = re.compile(rb"[\xa1-\xff\x81-\x84]{4,}")
_WESTERN = "àáâãäåæçèéêëìíîïñòóôõöøùúûüß¡¿£¥«»°©®±½¼¾²³§µ"
_WESTERN_BYTES = (_WESTERN + _WESTERN.replace("µ", "").upper()).encode("cp1252")


@dataclass(frozen=True)
class TextFile:
    """A seekable text file that can be read several times over.

    Each method starts again at the top of the file, which invalidates any earlier iterator.
    """

    stream: IO[bytes]
    name: str
    encoding: str | None
    findings: Findings

    def chunks(self) -> Iterator[str]:
        """Yield the text in chunks that are never empty and never separate a CR from its LF."""
        self.stream.seek(0)
        data = self.stream.read(CHUNK_SIZE)
        decoder = Decoder(data[:4096], self.encoding, self.name)
        line, held, first = 1, "", True
        while True:
            try:
                chunk = held + decoder.decode(data)
            except Undecodable as error:
                raise InputError(
                    f"{self.name}:{line + count_line_ends(held + error.before)}: {error.why}. "
                    "Save the file as UTF-8, or name its encoding with `encoding`."
                ) from None
            if first:
                chunk, first = chunk.lstrip("\ufeff"), False
            if "\0" in chunk and not self.encoding:
                raise InputError(
                    f"{self.name}:{line + count_line_ends(chunk[: chunk.index(chr(0))])}: there is a zero byte here, "
                    "so the file is damaged or is not text. If it is meant, name the file's `encoding`."
                )
            if decoder.fell_back:
                self.findings.note(
                    f"{self.name} is not UTF-8, so it was read as Windows-1252; `encoding` overrides it."
                )
            chunk, held = (chunk[:-1], "\r") if data and chunk.endswith("\r") else (chunk, "")
            if chunk:
                yield chunk
            if not data:
                return
            line += count_line_ends(chunk)
            data = self.stream.read(CHUNK_SIZE)

    def lines(self) -> Iterator[str]:
        """Yield the lines with their line ends. Only LF, CRLF and CR end a line."""
        return chain.from_iterable(self._batches())

    def start(self) -> str:
        """The first characters that are not blank."""
        return next((chunk.lstrip()[:200] for chunk in self.chunks() if not chunk.isspace()), "")

    def _batches(self) -> Iterator[list[str]]:
        """Yield the complete lines of each chunk, and carry an unfinished line over to the next."""
        unfinished: list[str] = []
        size = done = 0
        for chunk in self.chunks():
            lines = _lines_of(chunk)
            if size + len(lines[0]) > MAX_SIZE:
                raise too_large(f"{self.name}:{done + 1}")
            tail = "" if chunk.endswith(("\n", "\r")) else lines.pop()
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


def _lines_of(chunk: str) -> list[str]:
    """Split a chunk into lines. `splitlines` is faster, but also breaks at characters that are only text here."""
    if any(map(chunk.__contains__, _OTHER_LINE_BREAKS)):
        return io.StringIO(chunk, newline="").readlines()
    return chunk.splitlines(keepends=True)


def count_line_ends(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


class Undecodable(Exception):
    """The bytes are not valid in the file's encoding. `TextFile` adds the line number for the user."""

    def __init__(self, before: str, why: str) -> None:
        self.before = before
        """The text that decoded correctly before the bad byte."""
        self.why = why


def check_encoding_name(encoding: str) -> None:
    """Raise InputError unless `encoding` names a text encoding that Python knows."""
    try:
        "a".encode(encoding)
        # Python's codecs for host names and escapes are not file encodings.
        b"\xff".decode(encoding, "replace")
        if re.search("punycode|escape", codecs.lookup(encoding).name):
            raise LookupError
    except (LookupError, ValueError):
        raise InputError(f'there is no encoding "{encoding}". Try utf-8, utf-16, cp1252 or shift_jis.') from None


class Decoder:
    """Decodes a file chunk by chunk, in the given encoding or else in the one that its bytes show.

    A file starts out as UTF-8. While all of it has been ASCII, it can still turn out to be Windows-1252,
    so one pass is enough however late the first accent comes.
    """

    def __init__(self, head: bytes, given: str | None, file: str) -> None:
        marked = next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)
        name = codecs.lookup(given).name.removesuffix("-sig") if given else None
        if marked and name and not marked.startswith(name):
            raise InputError(f"{file}:1: its byte-order mark says {marked}, not {given}. Remove `encoding`.")
        wide = _wide_encoding(head)
        if name in ("utf-16", "utf-32"):
            name = wide if wide and wide.startswith(name) else f"{name}-le"
        self.encoding = marked or name or wide or "utf-8"
        self.fell_back = False
        self._may_fall_back = not (marked or name or wide)
        self._decoder = codecs.getincrementaldecoder(self.encoding)()

    def decode(self, data: bytes) -> str:
        """Decode the next chunk. An empty chunk means the end of the file."""
        if self.fell_back:
            return _as_windows_1252(data)
        try:
            text = self._decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            if self._may_fall_back:
                self.fell_back = True
                return _as_windows_1252(error.object)
            before = error.object[: error.start].decode(self.encoding, "replace")
            raise Undecodable(before, f"the byte {error.object[error.start]:#04x} is not {self.encoding}") from None
        self._may_fall_back = self._may_fall_back and text.isascii()
        return text


def _as_windows_1252(data: bytes) -> str:
    """Decode as Windows-1252, unless the bytes look like damaged UTF-8 or another script's legacy encoding."""
    unusual = len(data.translate(None, _ASCII))
    if not unusual:
        return data.decode("ascii")
    if found := _UTF8_CHARACTER.search(data):
        fault = found.start()
        try:
            data.decode()
        except UnicodeDecodeError as error:
            fault = error.start
        raise Undecodable(data[:fault].decode(), "the file is only partly UTF-8")
    try:
        text = data.decode("cp1252")
    except UnicodeDecodeError as error:
        raise Undecodable(data[: error.start].decode("cp1252"), "this is neither UTF-8 nor Windows-1252") from None
    words = _FOREIGN_WORD.findall(data)
    is_odd = len(set(words)) > 3 or b"".join(words).translate(None, _WESTERN_BYTES)
    if is_odd and sum(map(len, words)) * 2 > unusual:
        raise Undecodable(text[: data.index(words[0])], "this is not UTF-8, and makes no sense as Windows-1252")
    return text


def _wide_encoding(head: bytes) -> str | None:
    """Detect UTF-16 or UTF-32 that has no byte-order mark.

    Any header or JSON has some ASCII in it, and both encodings pad ASCII with zero bytes.
    """
    if head.count(0) < 2:
        return None
    plain = {}
    for name in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        try:
            text = codecs.getincrementaldecoder(name)().decode(head)
        except UnicodeDecodeError:
            continue
        count = sum(map(str.isascii, text))
        if text and "\0" not in text and (count * 3 >= len(text) or "\n" in text or "\r" in text):
            plain[name] = count
    return max(plain, key=plain.__getitem__, default=None)
