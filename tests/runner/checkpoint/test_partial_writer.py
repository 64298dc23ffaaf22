"""What the writer stores of replies in flight, and what it deletes. Each `commit` stands for one of its turns."""

import pytest

from owed_loaders.store import open_store
from owed_runner.checkpoint import partial_replies, partial_writer
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.checkpoint.partial_writer import PartialWriter
from owed_runner.models.outcome import NewTokens
from owed_runner.records.record import Record, Status

A, B = b"a" * 16, b"b" * 16


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(partial_writer, "YOUNG_SECONDS", 0)
    return open_store(str(tmp_path))


def writer_of(store, attempt=1):
    return PartialWriter(Checkpoint(store).partial_replies, store, attempt)


def extend(writer, key, *tokens):
    writer.add(NewTokens(key, writer.length(key), tokens), lambda: None)


def commit(writer, is_last=False, may_merge=True):
    if taken := writer.next_commit(dict, is_last, may_merge):
        writer.put(taken)
    writer.delete(lambda: True)
    return taken


def end(writer, key, status=Status.OK):
    writer.forget([Record(key, "answer", status, b"")])


def stored(store, key):
    return Checkpoint(store).partial_replies.token_ids(key)


def objects(store):
    return len(store.sizes(partial_replies.FOLDER))


def test_a_young_reply_is_stored_only_when_the_attempt_ends(store, monkeypatch):
    monkeypatch.setattr(partial_writer, "YOUNG_SECONDS", 3600)
    extend(writer := writer_of(store), A, 1, 2)

    assert commit(writer) is None
    commit(writer, is_last=True)
    assert stored(store, A) == (1, 2)


def test_a_start_is_stored_with_the_first_new_token_and_only_once(store):
    (writer := writer_of(store)).begin_with(A, [1, 2])
    assert commit(writer) is None
    extend(writer, A, 3)
    commit(writer)

    (writer := writer_of(store, 2)).begin_with(A, [1, 2, 3, 4])
    extend(writer, A, 5)

    assert [piece.offset for piece in commit(writer).pieces] == [3]
    assert stored(store, A) == (1, 2, 3, 4, 5)


def test_a_start_of_another_draw_replaces_what_was_stored(store):
    extend(writer := writer_of(store), A, 1, 2)
    commit(writer)
    writer.begin_with(A, [1, 7, 8])
    extend(writer, A, 9)
    commit(writer)

    assert stored(store, A) == (1, 7, 8, 9)


@pytest.mark.parametrize(("offset", "reply"), [(0, (9,)), (1, (1, 9)), (3, (1, 2, 3, 9)), (4, (1, 2, 3))])
def test_tokens_replace_all_from_their_offset_unless_they_leave_a_gap(store, offset, reply):
    extend(writer := writer_of(store), A, 1, 2, 3)
    commit(writer)
    writer.add(NewTokens(A, offset, (9,)), lambda: None)
    commit(writer)

    assert stored(store, A) == writer.token_ids(A) == reply


def test_a_dropped_reply_is_gone_for_the_next_attempt(store):
    extend(writer := writer_of(store), A, 1)
    extend(writer, B, 2)
    commit(writer)
    writer.drop(A)
    commit(writer)

    assert (stored(store, A), stored(store, B)) == ((), (2,))


def test_one_straggler_keeps_few_objects_and_none_are_left_after_it(store):
    writer, most = writer_of(store), 0
    for turn in range(60):
        extend(writer, A, turn)
        extend(writer, key := turn.to_bytes(16), *range(50))
        commit(writer)
        end(writer, key)
        most = max(most, objects(store))

    assert most <= 12
    assert stored(store, A) == tuple(range(60))
    end(writer, A, Status.INFRA_ERROR)
    commit(writer)
    assert stored(store, A) == tuple(range(60))
    end(writer, A)
    assert commit(writer) is None
    assert objects(store) == 0


def test_a_driver_without_its_lease_deletes_nothing(store):
    extend(writer := writer_of(store), A, 1)
    commit(writer)
    end(writer, A)
    commit(writer, may_merge=False)

    assert objects(store) == 1


def test_after_a_commit_that_failed_the_next_leaves_no_gap(store):
    extend(writer := writer_of(store), A, 1)
    commit(writer)
    extend(writer, A, 2)
    writer.next_commit(dict, is_last=False, may_merge=True)
    writer.note_failure()
    extend(writer, A, 3)
    commit(writer)

    assert stored(store, A) == (1, 2, 3)
