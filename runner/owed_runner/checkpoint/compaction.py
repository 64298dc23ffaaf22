"""Merging small segments, so that a long run keeps few objects. Every record is kept."""

import pyarrow as pa

from owed_loaders.errors import StoreError
from owed_loaders.store import Store
from owed_runner.checkpoint import segments

WHILE_RUNNING, AT_THE_END = 32, 16
"""How many small segments it takes to start a merge."""
_FULL = 4
"""A merge stops at so many times the size of a large segment."""


def compact(store: Store, at_least: int, skip: set[str]) -> bool:
    """Merge once, if there are enough small segments that are not in `skip`. Says whether it did."""
    sizes = {
        name: size for name, size in segments.listed(store).items() if name not in skip and not segments.is_full(name)
    }
    if len(sizes) < at_least:
        return False
    parts = _read_parts(store, _smallest(sizes, at_least // 2))
    if len(parts) < 2:
        return False
    # Parts stay whole and in order, so a reader that knew one finds its rows again from the first of them.
    table = pa.concat_tables(parts.values())
    name, data = segments.encode_merged(
        table, last_part=max(parts), full=segments.is_large(table.nbytes // _FULL, len(table) // _FULL)
    )
    store.put(name, data)
    if store.get(name) != data:
        raise StoreError(f"{store.location}/{name} did not read back as it was written, so its parts are kept.")
    for part in parts.keys() - {name}:
        store.delete(part)
    return True


def _smallest(sizes: dict[str, int], fewest: int) -> list[str]:
    """A larger segment joins only once the rest add up to its size, so that a record is rewritten just a few times."""
    chosen: list[str] = []
    total = 0
    for name in sorted(sizes, key=sizes.__getitem__):
        if len(chosen) >= fewest and sizes[name] > total:
            break
        chosen.append(name)
        total += sizes[name]
    return sorted(chosen)


def _read_parts(store: Store, names: list[str]) -> dict[str, pa.Table]:
    parts, size, count = {}, 0, 0
    for name in names:
        try:
            parts[name] = segments.read(store, name, 0, segments.SCHEMA.names)
        except (segments.Damaged, segments.Vanished):
            continue
        size, count = size + parts[name].nbytes, count + len(parts[name])
        if segments.is_large(size // _FULL, count // _FULL) and len(parts) > 1:
            break
    return parts
