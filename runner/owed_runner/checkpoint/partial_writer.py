"""The part of the `Writer` that holds an attempt's partial replies, and decides what to commit and what to delete."""

import math
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from owed_loaders.store import Store
from owed_runner.checkpoint import partial_replies
from owed_runner.checkpoint.partial_replies import TOKEN_BYTES, PartialCommit, PartialReplies, Piece, packed, unpacked
from owed_runner.models.outcome import NewTokens
from owed_runner.records.record import Record, Status
from owed_runner.records.usage import Usage

YOUNG_SECONDS = 2.0
"""A reply is not committed until it has been arriving for this long, so that short ones cost the store nothing."""
_FEWEST_TO_MERGE, _MOST_OBJECTS = 12, 120
"""Objects are merged once there are the first number and half their tokens are obsolete, or the second in any case."""


@dataclass(slots=True)
class _Reply:
    """All the tokens that have arrived under one key."""

    tokens: bytearray
    stored: int = 0
    """How many bytes at the start of `tokens` have been committed."""
    checksum: int = 0
    """The CRC32 of the committed bytes."""
    served_model: str | None = None
    first_arrival: float = math.inf
    is_in_use: bool = False
    """Whether this attempt has made a call under its key."""
    before_commit: Callable[[], None] = lambda: None

    def replace_from(self, end: int, tokens: bytes) -> None:
        if end < self.stored:
            self.stored, self.checksum = end, zlib.crc32(self.tokens[:end])
        self.tokens[end:] = tokens

    def take_piece(self, key: bytes) -> Piece:
        """Return the tokens that are not committed yet, and mark them as committed."""
        new = bytes(self.tokens[self.stored :])
        piece = Piece(key, self.stored // TOKEN_BYTES, self.checksum, new, self.served_model)
        self.stored, self.checksum = len(self.tokens), zlib.crc32(new, self.checksum)
        self.before_commit()
        return piece


class PartialWriter:
    """Holds the partial replies that the attempt found, and those that it adds to. It belongs to one event loop.

    Only `put` and `delete` touch the store, and they are called in a thread, one at a time.
    """

    def __init__(self, found: PartialReplies, store: Store, attempt: int) -> None:
        self._store, self._attempt, self._sequence = store, attempt, 0
        self._replies = {
            key: _Reply(bytearray(each.tokens), len(each.tokens), each.checksum, each.served_model)
            for key, each in found.replies.items()
        }
        self._changed: set[bytes] = set()
        self._contained: dict[bytes, bytes] = {}
        """Maps a reply's key to the key of another partial reply, if the first starts with all of the second."""
        self.only_interrupted: set[bytes] = set()
        """The keys whose planned start is a partial reply and nothing else: no part of it is a stored answer."""
        self._names = list(found.names)
        self._obsolete_names: list[str] = []
        self._bytes_in_store = sum(each.stored for each in self._replies.values())

    def length(self, key: bytes) -> int:
        """How many tokens there are under a key, committed or not."""
        return len(self._replies[key].tokens) // TOKEN_BYTES if key in self._replies else 0

    def token_ids(self, key: bytes) -> tuple[int, ...]:
        return unpacked(self._replies[key].tokens) if key in self._replies else ()

    def served_model(self, key: bytes) -> str | None:
        """The server's name for the model that wrote the tokens from which this reply is continued."""
        reply = self._replies.get(self._contained.get(key, key))
        return reply.served_model if reply else None

    def note_origin(self, key: bytes, origin: bytes, tokens: int, follows_answer: bool) -> None:
        """Note that a reply continues the first `tokens` of the partial reply under `origin`, which may be its own key.

        If it takes all of another key's partial reply, as after `max_tokens` was raised, that partial reply is dropped
        once this one is committed.
        """
        if not follows_answer:
            self.only_interrupted.add(key)
        if origin != key and self.length(origin) <= tokens:
            self._contained[key] = origin

    def begin_with(self, key: bytes, start: Sequence[int]) -> None:
        """Replace a reply's tokens with `start`. They are committed only once a new token is added to them."""
        reply, tokens = self._replies.setdefault(key, _Reply(bytearray())), packed(start)
        shared = reply.stored if tokens.startswith(reply.tokens[: reply.stored]) else 0
        reply.replace_from(shared, tokens[shared:])
        reply.is_in_use = True

    def add(self, new: NewTokens, before_commit: Callable[[], None]) -> None:
        """Replace a reply's tokens from `new.offset` on. Tokens that would leave a gap are ignored."""
        if new.offset <= self.length(key := new.key):
            reply = self._replies.setdefault(key, _Reply(bytearray()))
            reply.replace_from(new.offset * TOKEN_BYTES, packed(new.token_ids))
            reply.served_model, reply.is_in_use = new.served_model, True
            reply.first_arrival, reply.before_commit = min(reply.first_arrival, time.monotonic()), before_commit
            self._changed.add(key)

    def drop(self, key: bytes) -> None:
        """Discard a reply, so that its call begins afresh in this attempt or a later one."""
        if key in self._replies:
            self.add(NewTokens(key, 0, ()), lambda: None)
            self._replies[key].first_arrival = -math.inf

    def note_whole(self, key: bytes) -> None:
        """Commit no more of a reply that has ended. What is stored of it stays until its record is committed."""
        self._changed.discard(key)

    def forget(self, committed: Iterable[Record]) -> None:
        """Forget the partial replies that these records make obsolete."""
        for record in committed if self._replies else ():
            if record.status is not Status.INFRA_ERROR and record.key in self._replies:
                del self._replies[record.key]
                self._changed.discard(record.key)
                self._drop_contained(record.key)

    def next_commit(
        self, usage: Callable[[], dict[str, Usage]], is_last: bool, may_merge: bool
    ) -> PartialCommit | None:
        """Take what is to be committed now, if anything. From here on it counts as stored.

        A merge takes the place of an ordinary commit, so it costs no request besides the deletions.
        """
        latest, pieces = time.monotonic() - (0 if is_last else YOUNG_SECONDS), []
        while due := [key for key in self._changed if self._replies[key].first_arrival <= latest]:
            for key in due:
                self._changed.remove(key)
                pieces.append(self._replies[key].take_piece(key))
                self._drop_contained(key)
        self._bytes_in_store += sum(len(piece.tokens) for piece in pieces)
        needed = sum(reply.stored for reply in self._replies.values())
        is_merged = may_merge and self._is_worth_merging(needed)
        if is_merged:
            pieces = [
                Piece(key, 0, 0, bytes(reply.tokens[: reply.stored]), reply.served_model)
                for key, reply in self._replies.items()
                if reply.stored
            ]
            self._obsolete_names, self._names, self._bytes_in_store = self._obsolete_names + self._names, [], needed
        return PartialCommit(pieces, is_merged, usage()) if pieces else None

    def put(self, commit: PartialCommit) -> None:
        self._names.append(partial_replies.put(self._store, commit, self._attempt, self._sequence + 1))
        self._sequence += 1

    def note_failure(self) -> None:
        """The last commit may not be stored, so the next gives every reply from its first token."""
        self._names, self._obsolete_names = self._obsolete_names + self._names, []
        for key, reply in self._replies.items():
            if reply.stored:
                reply.stored, reply.checksum, reply.first_arrival = 0, 0, -math.inf
                self._changed.add(key)

    @property
    def has_obsolete_objects(self) -> bool:
        return bool(self._obsolete_names)

    def delete(self, may_delete: Callable[[], bool]) -> None:
        """Delete the objects that a merge has replaced. Call it only once that merge is stored."""
        while self._obsolete_names and may_delete():
            self._store.delete(self._obsolete_names[0])
            del self._obsolete_names[0]

    def _drop_contained(self, key: bytes) -> None:
        if (origin := self._contained.pop(key, b"")) in self._replies and not self._replies[origin].is_in_use:
            self.drop(origin)

    def _is_worth_merging(self, needed: int) -> bool:
        objects = len(self._names)
        is_half_obsolete = 2 * needed <= self._bytes_in_store
        return not needed or objects >= (_FEWEST_TO_MERGE if is_half_obsolete else _MOST_OBJECTS)
