"""Joining the stored pieces of replies. Whatever is lost, damaged or written twice, no reply is made of two draws."""

import random
import zlib

import pytest

from owed_loaders.store import open_store
from owed_runner.checkpoint import partial_replies, segments
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.checkpoint.partial_replies import PartialCommit, Piece, packed
from owed_runner.records import keys
from owed_runner.records.record import Record, Status

A, B = b"a" * 16, b"b" * 16


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path))


def piece(key, before, tokens):
    return Piece(key, len(before), zlib.crc32(packed(before)), packed(tokens))


def put(store, attempt, sequence, *pieces, is_merged=False):
    return partial_replies.put(store, PartialCommit(list(pieces), is_merged), attempt, sequence)


def put_record(store, attempt, key, status, limit=0.0):
    narrow = segments.narrow_of_records([Record(key, "answer", status, b"{}", limit=limit)], attempt, 1)
    store.put(*segments.encode(segments.table_of(narrow, [b"{}"]), attempt, 1))


def read(store):
    checkpoint = Checkpoint(store)
    checkpoint.refresh()
    return checkpoint.partial_replies


def test_pieces_join_across_objects_and_attempts(store):
    assert not read(store)
    put(store, 1, 1, piece(A, [], [1, 2]), piece(B, [], [200_000]))
    put(store, 1, 1_000_000, piece(A, [1, 2], [3]))
    put(store, 2, 1, piece(A, [1, 2, 3], [4]))

    found = read(store)

    assert found.token_ids(A) == (1, 2, 3, 4)
    assert found.token_ids(B) == (200_000,)
    assert found.lengths(keys.column([B, b"c" * 16, A])).tolist() == [1, 0, 4]


def test_a_damaged_object_ends_its_replies_before_it(store, caplog):
    put(store, 1, 1, piece(A, [], [1]))
    damaged = put(store, 1, 2, piece(A, [1], [2]))
    put(store, 1, 3, piece(A, [1, 2], [3]))
    store.put(damaged, store.get(damaged).replace(packed([2]), packed([9])))

    assert read(store).token_ids(A) == (1,)
    assert f"{damaged} is damaged" in caplog.text


def test_the_rest_of_a_new_draw_is_not_joined_to_an_old_one_of_the_same_length(store):
    put(store, 1, 1, piece(A, [], [1, 2]))
    put(store, 1, 3, piece(A, [7, 8], [9]))

    assert read(store).token_ids(A) == (1, 2)


def test_the_successor_wins_over_a_stale_driver_however_far_that_got(store):
    put(store, 1, 1, piece(A, [], [1]))
    put(store, 2, 1, piece(A, [1], [20]))
    put(store, 1, 2, piece(A, [1], [10]))
    put(store, 1, 3, piece(A, [1, 10], [11, 12]))

    assert read(store).token_ids(A) == (1, 20)


@pytest.mark.parametrize("seed", range(20))
def test_whatever_objects_are_lost_a_reply_is_the_start_of_one_draw(store, seed):
    draw, drawn, replies = random.Random(seed), {()}, {1: [], 2: []}
    for sequence in range(40):
        attempt = draw.choice([1, 2])
        before = draw.choice([[], replies[3 - attempt], replies[attempt][:-1], *[replies[attempt]] * 6])
        replies[attempt] = [*before, *(new := [draw.randrange(1 << 20) for _ in range(2)])]
        drawn.add(tuple(replies[attempt]))
        if draw.random() < 0.8:
            put(store, attempt, sequence, piece(A, before, new))

        assert read(store).token_ids(A) in drawn


@pytest.mark.parametrize(
    ("attempt", "status", "limit", "is_kept"),
    [
        (2, Status.OK, 0, False),
        (2, Status.TIMEOUT, 5, False),
        (2, Status.FAILED, 0, False),
        (2, Status.INFRA_ERROR, 0, True),
        (1, Status.TIMEOUT, 5, True),
        (1, Status.OK, 2048, True),
        (1, Status.OK, 0, False),
    ],
)
def test_a_partial_reply_counts_until_its_call_has_ended_for_good(store, attempt, status, limit, is_kept):
    put(store, 2, 1, piece(A, [], [1]))
    put_record(store, attempt, A, status, limit)

    assert read(store).token_ids(A) == (1,) * is_kept


def test_merging_keeps_only_what_still_counts(store):
    put(store, 1, 1, piece(A, [], [1]), piece(B, [], [2]))
    put(store, 1, 2, piece(A, [1], [3]))
    put_record(store, 1, B, Status.OK)

    read(store).merge(store, 1)

    assert len(store.sizes(partial_replies.FOLDER)) == 1
    assert list(read(store).replies) == [A]
    assert read(store).token_ids(A) == (1, 3)
    put_record(store, 2, A, Status.OK)
    read(store).merge(store, 2)
    assert not store.sizes(partial_replies.FOLDER)


def test_a_reader_follows_objects_that_are_merged_after_it_listed_them(store):
    put(store, 1, 1, piece(A, [], [1]))
    put(store, 1, 2, piece(A, [1], [2]))
    reader = read(store)
    assert len(reader.names) == 2

    read(store).merge(store, 1)

    assert reader.token_ids(A) == (1, 2)
