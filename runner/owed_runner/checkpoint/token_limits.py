"""token_limits.json: the token limits under which a run may hold replies that other limits use.

Attempt entries already give the limits of the run's own replies. This file also covers the copies from `reuse_from`,
which a job must find before the run has any entry, and it stands in for an entry that is damaged.
"""

import logging
from collections.abc import Mapping

import msgspec

from owed_loaders.store import Store
from owed_runner.checkpoint.attempts import Description

_NAME = "token_limits.json"
log = logging.getLogger("owed")


def load(store: Store) -> dict[str, Description]:
    """Each limit, as in `{"max_tokens": 256}`, by the key of the identity that has it, in hex."""
    try:
        return msgspec.json.decode(store.get(_NAME) or b"{}", type=dict[str, Description])
    except (msgspec.DecodeError, UnicodeError) as error:
        log.warning("%s/%s is damaged (%s). Replies from reuse_from may be missed.", store.location, _NAME, error)
        return {}


def add(store: Store, limits: Mapping[str, Description]) -> None:
    if not (stored := load(store)).keys() >= limits.keys():
        store.put(_NAME, msgspec.json.encode({**stored, **limits}, order="deterministic") + b"\n")
