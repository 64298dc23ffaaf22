"""partial_replies/: the tokens of replies that are not whole yet, by the keys of their calls.

Each object is one immutable commit, named `ATTEMPT-SEQUENCE-CRC32.msgpack`, and holds pieces of many replies. The
objects are read in the order of their attempt and sequence. A piece carries the checksum of the tokens before it, and
is left out unless exactly those have been read. So after a missing or damaged object, or beside the pieces of another
driver, a reply may be shorter than it was, but is never made of two draws.

Partial replies are not records: the index doesn't hold them, and nothing grades or shows them. partial_writer.py writes
them.
"""

import logging
import re
import threading
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

import msgspec
import numpy as np

from owed_loaders.errors import StoreError
from owed_loaders.store import Store
from owed_runner.checkpoint.retry import READ_RETRY_SECONDS, with_retries
from owed_runner.records import keys
from owed_runner.records.keys import Keys, Positions
from owed_runner.records.usage import Usage

FOLDER = "partial_replies"
_NAME = re.compile(rf"{FOLDER}/(\d+)-(\d+)-([0-9a-f]{{8}})\.msgpack")
_TOKEN = np.dtype("<u4")
TOKEN_BYTES = _TOKEN.itemsize
_LISTINGS = 5
"""How often the folder is listed, at most, while its objects keep vanishing."""
log = logging.getLogger("owed")

FinalAttempts: TypeAlias = Callable[[Keys], Positions]
"""Gives, for each key, the last attempt whose partial reply under it has been made obsolete by a record, or -1."""


class Piece(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Tokens of one reply, which replace all that it had from `offset` on. An empty one at 0 drops the reply."""

    key: bytes
    offset: int
    checksum_before: int
    """The CRC32 of the reply's first `offset` tokens."""
    tokens: bytes
    """As `packed` gives them."""
    served_model: str | None = None
    """The name that the server gave for the model that wrote them."""


class PartialCommit(msgspec.Struct, frozen=True):
    """The contents of one object."""

    pieces: list[Piece]
    is_merged: bool = False
    """Whether it holds every partial reply from its first token, and so replaces all the objects before it."""
    usage: dict[str, Usage] = {}
    """What its attempt had used by then: see committed_usage.py."""


class PartialReply(msgspec.Struct, gc=False):
    """The pieces under one key, joined."""

    tokens: bytearray
    checksum: int
    attempt: int
    """The attempt that stored its last piece."""
    served_model: str | None = None


class PartialReplies:
    """A run's partial replies. The store is read when they are first asked for, and again after a `refresh`.

    The replies of calls that have since ended for good are left out. It is safe to use from several threads.
    """

    def __init__(self, store: Store, final_attempts: FinalAttempts) -> None:
        self._store, self._final_attempts = store, final_attempts
        self._names: list[str] | None = None
        self._commits: dict[str, PartialCommit | None] = {}
        """With None for a damaged object."""
        self._replies: dict[bytes, PartialReply] | None = None
        self._lock = threading.RLock()

    def __bool__(self) -> bool:
        return bool(self.replies)

    def lengths(self, wanted: Keys) -> Positions:
        """How many tokens are stored under each key."""
        replies = self.replies
        counts = np.array([*(len(each.tokens) // TOKEN_BYTES for each in replies.values()), 0], np.int64)
        return counts[keys.find(wanted, keys.column(replies))]

    def token_ids(self, key: bytes) -> tuple[int, ...]:
        """The tokens that are stored under a key, from the reply's first."""
        return unpacked(reply.tokens) if (reply := self.replies.get(key)) else ()

    @property
    def replies(self) -> Mapping[bytes, PartialReply]:
        with self._lock:
            if self._replies is None:
                joined = _joined(self._read_all())
                final = self._final_attempts(keys.column(joined)).tolist() if joined else []
                pairs = zip(joined.items(), final, strict=True)
                self._replies = {key: reply for (key, reply), attempt in pairs if reply.attempt > attempt}
            return self._replies

    @property
    def names(self) -> Sequence[str]:
        """The objects in the folder, oldest first."""
        with self._lock:
            if self._names is None:
                self._names = self._list()
            return self._names

    def refresh(self) -> bool:
        """List the folder again, if it has been listed, and say whether its objects changed."""
        with self._lock:
            before, self._replies = self._names, None
            if before is not None:
                self._names = self._list()
            return self._names != before

    def latest_usage(self, attempt: int) -> Mapping[str, Usage]:
        """What an attempt had used at its last commit here."""
        with self._lock:
            last = [name for name in self.names if rank_of(name)[0] == attempt][-1:]
            self._fetch(last)
            return commit.usage if last and (commit := self._commits.get(last[0])) else {}

    def merge(self, store: Store, attempt: int) -> None:
        """Leave one object with only the replies that still count, or none. Call it once an attempt has ended."""
        replies, names = self.replies, self.names
        only = self._commits.get(names[0]) if len(names) == 1 else None
        if only and len(only.pieces) == len(replies) > 0:
            return
        if replies:
            pieces = [Piece(key, 0, 0, bytes(reply.tokens), reply.served_model) for key, reply in replies.items()]
            last_attempt, last_sequence = max(rank_of(names[-1]), (attempt, 0))
            put(store, PartialCommit(pieces, is_merged=True), last_attempt, last_sequence + 1)
        for name in names:
            store.delete(name)

    def _list(self) -> list[str]:
        listed = with_retries(lambda: self._store.sizes(FOLDER), READ_RETRY_SECONDS)
        return sorted(filter(_NAME.fullmatch, listed), key=rank_of)

    def _read_all(self) -> list[tuple[int, PartialCommit]]:
        """Each undamaged object, with its attempt.

        If one has vanished, it was merged, so the folder is listed again.
        """
        for _ in range(_LISTINGS):
            if self._fetch(self.names):
                break
            self._names = self._list()
        self._commits = {name: self._commits[name] for name in self.names if name in self._commits}
        return [(rank_of(name)[0], commit) for name, commit in self._commits.items() if commit]

    def _fetch(self, names: Collection[str]) -> bool:
        """Read those of the objects that have not been read yet, and say whether they were all there."""

        def get(name: str) -> bytes | None:
            return with_retries(lambda: self._store.get(name), READ_RETRY_SECONDS)

        new = [name for name in names if name not in self._commits]
        with ThreadPoolExecutor(8) as threads:
            for name, data in zip(new, threads.map(get, new), strict=True):
                if data is not None:
                    self._commits[name] = self._decoded(name, data)
        return self._commits.keys() >= set(names)

    def _decoded(self, name: str, data: bytes) -> PartialCommit | None:
        try:
            if name == _name(*rank_of(name), data):
                return msgspec.msgpack.decode(data, type=PartialCommit)
        except msgspec.DecodeError:
            pass
        log.warning("%s/%s is damaged. Its replies go on from the tokens before it.", self._store.location, name)
        return None


def _joined(commits: Iterable[tuple[int, PartialCommit]]) -> dict[bytes, PartialReply]:
    """Join the pieces. Where two drivers continued from the same tokens, the later attempt's draw stays."""
    replies: dict[bytes, PartialReply] = {}
    for attempt, commit in commits:
        if commit.is_merged:
            replies = {}
        for piece in commit.pieces:
            reply, end = replies.get(piece.key) or PartialReply(bytearray(), 0, attempt), piece.offset * TOKEN_BYTES
            before = reply.checksum if end == len(reply.tokens) else zlib.crc32(reply.tokens[:end])
            if end <= len(reply.tokens) and before == piece.checksum_before:
                reply.tokens[end:] = piece.tokens
                reply.checksum, reply.attempt = zlib.crc32(piece.tokens, before), attempt
                reply.served_model = piece.served_model
                replies[piece.key] = reply
    return {key: reply for key, reply in replies.items() if reply.tokens}


def put(store: Store, commit: PartialCommit, attempt: int, sequence: int) -> str:
    """Store a commit, and return its name. A merged one is read back, since the others are about to be deleted."""
    data = msgspec.msgpack.encode(commit)
    store.put(name := _name(attempt, sequence, data), data)
    if commit.is_merged and store.get(name) != data:
        raise StoreError(f"{store.location}/{name} did not read back as it was written, so its parts are kept.")
    return name


def packed(token_ids: Sequence[int]) -> bytes:
    return np.array(token_ids, _TOKEN).tobytes()


def unpacked(tokens: bytes | bytearray) -> tuple[int, ...]:
    return tuple(np.frombuffer(bytes(tokens), _TOKEN).tolist())


def rank_of(name: str) -> tuple[int, int]:
    """The attempt and the sequence in an object's name."""
    attempt, sequence, _ = name.removeprefix(f"{FOLDER}/").split("-")
    return int(attempt), int(sequence)


def _name(attempt: int, sequence: int, data: bytes) -> str:
    return f"{FOLDER}/{attempt:06}-{sequence:06}-{zlib.crc32(data):08x}.msgpack"
