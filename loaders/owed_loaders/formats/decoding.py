"""Which encoding a text file has, and a decoder for it."""

import codecs
import re

from owed_loaders.errors import InputError

# The UTF-32 marks come first, because one of them starts with a UTF-16 mark.
_MARKS = {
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
# Western text has an accent here and there. Whole words of them are another script.
_FOREIGN_WORD = re.compile(rb"[\xa1-\xff\x81-\x84]{4,}")
_WESTERN = "àáâãäåæçèéêëìíîïñòóôõöøùúûüß¡¿£¥«»°©®±½¼¾²³§µ"
_WESTERN_BYTES = (_WESTERN + _WESTERN.replace("µ", "").upper()).encode("cp1252")


class Undecodable(Exception):
    def __init__(self, before: str, why: str) -> None:
        self.before = before
        """The good text that leads up to the fault."""
        self.why = why


def check_name(encoding: str) -> None:
    try:
        "a".encode(encoding)
        # Codecs for host names and escapes are no encodings of files.
        b"\xff".decode(encoding, "replace")
        if re.search("punycode|escape", codecs.lookup(encoding).name):
            raise LookupError
    except (LookupError, ValueError):
        raise InputError(f'there is no encoding "{encoding}". Try utf-8, utf-16, cp1252 or shift_jis.') from None


class Decoder:
    """Decodes a file piece by piece, in the given encoding or else in the one that its bytes show.

    A file starts out as UTF-8. While all of it has been ASCII, it can still turn out to be Windows-1252,
    so one pass is enough however late the first accent comes.
    """

    def __init__(self, head: bytes, given: str | None, file: str) -> None:
        marked = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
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
        """The text of the next piece. An empty piece ends the file."""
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
    """UTF-16 or UTF-32 without a mark: both pad ASCII, which any header or JSON has, with zero bytes."""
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
