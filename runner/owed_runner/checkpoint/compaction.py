"""Merges small segments, so that a long run keeps few objects in the store. Every record is kept."""

import pyarrow as pa

from owed_loaders.errors import StoreError
from owed_loaders.store import Store
from owed_runner.checkpoint import segments

WHILE_RUNNING, AT_THE_END = 32, 16
"""How many small segments it takes to start a merge, during an attempt and at its end."""
_FULL_FACTOR = 4
"""A merged segment is full at this many times the size of a large one (see `segments.is_large`)."""


def compact(store: Store, at_least: int, skip: set[str]) -> bool:
    """Do one merge, if there are `at_least` small segments that are not in `skip`. Return whether it did.

    The parts are deleted only once the merged segment has been read back.
    """
    sizes = {
        name: size for name, size in segments.listed(store).items() if name not in skip and not segments.is_full(name)
    }
    if len(sizes) < at_least:
        return False
    parts = _read_parts(store, _smallest(sizes, at_least // 2))
    if len(parts) < 2:
        return False
    # Each part's rows stay together and in order, so a reader of a deleted part can find them by its first row.
    table = segments.concatenated(list(parts.values()))
    name, data = segments.encode_merged(
        table, last_part=max(parts), full=segments.is_large(table.nbytes // _FULL_FACTOR, len(table) // _FULL_FACTOR)
    )
    store.put(name, data)
    if store.get(name) != data:
        raise StoreError(f"{store.location}/{name} did not read back as it was written, so its parts are kept.")
    merged = parts.keys() - {name}
    for part in merged:
        store.delete(part)
    if kept := merged & segments.listed(store).keys():  # A caller that merges until none is left would never stop.
        raise StoreError(f"{store.location}/{min(kept)} is still listed after it was deleted.")
    return True


def _smallest(sizes: dict[str, int], fewest: int) -> list[str]:
    """Choose the `fewest` smallest segments, and then each next one that is no larger than all those chosen.

    That way a record is rewritten only a few times, however long the run is.
    """
    chosen: list[str] = []
    total = 0
    for name in sorted(sizes, key=sizes.__getitem__):
        if len(chosen) >= fewest and sizes[name] > total:
            break
        chosen.append(name)
        total += sizes[name]
    return sorted(chosen)


def _read_parts(store: Store, names: list[str]) -> dict[str, pa.Table]:
    """Read segments until they add up to a full one. Any that is damaged or gone is skipped."""
    parts, size, count = {}, 0, 0
    for name in names:
        try:
            parts[name] = segments.read(store, name, 0, segments.SCHEMA.names)
        except (segments.Damaged, segments.Vanished):
            continue
        size, count = size + parts[name].nbytes, count + len(parts[name])
        if segments.is_large(size // _FULL_FACTOR, count // _FULL_FACTOR) and len(parts) > 1:
            break
    return parts
