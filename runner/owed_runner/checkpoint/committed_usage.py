"""The usage of an attempt that is still running or was killed, as of its last commit.

An attempt's entry is saved only every few seconds, and lags behind what it has stored. So each segment, and each object
of partial replies, also says what the attempt had used when it was committed. Those files are later merged and deleted,
so the next attempt first copies the latest usage into the entry.
"""

import dataclasses
from collections.abc import Mapping

import msgspec

from owed_runner.checkpoint import segments
from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.records.usage import Usage

_KEY = "owed.usage"
"""In a segment's Parquet metadata."""


def as_metadata(usage: Mapping[str, Usage]) -> dict[str, str]:
    """The usage as a segment stores it, without the many fields that are zero."""
    used = {name: {field: value for field, value in vars(each).items() if value} for name, each in usage.items()}
    return {_KEY: msgspec.json.encode(used).decode()}


def caught_up(entry: AttemptEntry, checkpoint: Checkpoint) -> AttemptEntry:
    """The entry, with the usage of its attempt's last commits if it has not ended."""
    if entry.ended:
        return entry
    usage = dict(entry.usage)
    for later in (_of_last_segment(entry.number, checkpoint), checkpoint.partial_replies.latest_usage(entry.number)):
        for name, used in later.items():  # Every count only grows, so the largest is the latest.
            usage[name] = Usage(*map(max, dataclasses.astuple(used), dataclasses.astuple(usage.get(name, used))))
    return msgspec.structs.replace(entry, usage=usage)


def _of_last_segment(attempt: int, checkpoint: Checkpoint) -> Mapping[str, Usage]:
    metadata = checkpoint.own_segments.metadata
    own = [name for name in metadata if name.startswith(f"{segments.FOLDER}/{attempt:06}-")]
    try:
        return msgspec.json.decode(metadata[max(own)].get(_KEY.encode(), b"{}"), type=dict[str, Usage]) if own else {}
    except (msgspec.DecodeError, UnicodeError):  # No checksum covers the end of a segment that is not read whole.
        return {}
