"""attempt_parts/: the cells and pins that the entries of a large sweep share.

An attempt stores at most one part, with the cells, cell names and pins that no earlier part has. Its entry says where
among the parts its cells, names and pins are, and what each cell was owed. No entry depends on another, and no part
does. A part is named by its content, and has a spare copy, since every later attempt may need it.
"""

import gzip
import itertools
import logging
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar

import msgspec
from msgspec.structs import replace

from owed_loaders.store import Store
from owed_runner.checkpoint.attempt_entry import AttemptEntry, CellEntry, Description
from owed_runner.records.digests import of_bytes

FOLDER = "attempt_parts"
log = logging.getLogger("owed")
_encode = msgspec.json.Encoder().encode
_Item = TypeVar("_Item")
_Number: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=1 << 24)]


class Span(msgspec.Struct, array_like=True, gc=False):
    """Evenly spaced items of a source, and the evenly spaced positions that they take in a list."""

    position: _Number
    index: _Number
    count: _Number = 1
    position_step: _Number = 1
    index_step: _Number = 1


_Layout: TypeAlias = dict[str, list[Span]]
"""A list, as spans of the parts with these digests."""


class _Owed(NamedTuple):
    """The fields of a `CellEntry` that belong to one attempt's plan."""

    to_infer: int = 0
    to_grade: int = 0
    reasons: tuple[str, ...] = ()


class PartRefs(msgspec.Struct, frozen=True):
    """References to parts, which a compact entry holds in place of its `cells`, `sweep_cells` and `pins`."""

    cells: _Layout
    sweep_cells: _Layout
    pins: _Layout
    owed: list[_Owed]
    owed_spans: list[Span]
    """Which of `owed` each cell has."""


class _PartFile(msgspec.Struct, frozen=True):
    """The contents of a part. Its cells are stored by column, with each distinct value once."""

    columns: dict[str, tuple[msgspec.Raw, list[int]]]
    """For each field but the recipe: its distinct values, and which of them each cell has."""
    settings: list[tuple[str, Any]]
    recipes: list[list[int]]
    """Which of the `settings` each cell's recipe is made of."""
    sweep_cells: list[tuple[str, str]]
    pins: list[Description]


_COLUMNS = {
    field.name: msgspec.json.Decoder(list[field.type])  # type: ignore[name-defined]
    for field in msgspec.structs.fields(CellEntry)
}


class SharedCells(Collection[CellEntry]):
    """A compact entry's cells.

    Attempts share the objects in `unplanned`, and iterating adds what each cell was owed.
    """

    def __init__(self, placed: list[CellEntry | None], shared: PartRefs) -> None:
        self._placed, self._shared = placed, shared

    @property
    def unplanned(self) -> Iterator[CellEntry]:
        return filter(None, self._placed)

    def __iter__(self) -> Iterator[CellEntry]:
        for cell, owed in zip(self._placed, _placed([(self._shared.owed, self._shared.owed_spans)]), strict=False):
            if cell and owed and any(owed):
                yield replace(cell, to_infer=owed.to_infer, to_grade=owed.to_grade, reasons=list(owed.reasons))
            elif cell:
                yield cell

    def __len__(self) -> int:
        return sum(1 for _ in self.unplanned)

    def __contains__(self, cell: object) -> bool:
        return cell in list(self)


class Parts:
    """A run's parts: those that have been read, and those that `share` has made."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lists: dict[str, Mapping[str, Sequence[Any]]] = {}
        """By digest, a part's `cells`, `sweep_cells` and `pins`. The mapping is empty for a lost part."""
        self._unsaved: dict[str, bytes] = {}
        self._places: dict[bytes, tuple[str, int]] = {}
        """The part and the index of each item in the parts that are `_indexed`, by its digest."""
        self._indexed: set[str] = set()

    def read(self, wanted: Iterable[PartRefs]) -> None:
        """Read the parts that these entries need."""
        digests = {digest for each in wanted for digest in (*each.cells, *each.sweep_cells, *each.pins)}
        new = sorted(digests - self._lists.keys())
        with ThreadPoolExecutor(16) as threads:
            for digest, data in zip(new, threads.map(self._fetch, new), strict=True):
                self._lists[digest] = _decoded(data) if data else {}

    def has_all_of(self, shared: PartRefs) -> bool:
        return all(self._lists[digest] for digest in (*shared.cells, *shared.sweep_cells, *shared.pins))

    def filled(self, entry: AttemptEntry, shared: PartRefs) -> AttemptEntry:
        """The entry with its lists filled in, except for the items of lost parts.

        Raises ValueError if the spans don't fit the parts.
        """

        def placed(name: str) -> list[Any]:
            return _placed([(self._lists[digest].get(name), spans) for digest, spans in getattr(shared, name).items()])

        _placed([(shared.owed, shared.owed_spans)])
        sweep_cells, pins = (list(filter(None, placed(name))) for name in ("sweep_cells", "pins"))
        return replace(entry, cells=SharedCells(placed("cells"), shared), sweep_cells=sweep_cells, pins=pins)

    def share(self, entry: AttemptEntry) -> PartRefs:
        """Refer to existing parts for the entry's cells and pins, and put any new items in a new part.

        Nothing is stored until `save`.
        """
        cells = [replace(cell, to_infer=0, to_grade=0, reasons=[]) for cell in entry.cells]
        lists: dict[str, Sequence[Any]] = {"cells": cells, "sweep_cells": entry.sweep_cells, "pins": entry.pins}
        digests = {name: list(map(_digest, items)) for name, items in lists.items()}
        self._index()
        distinct = {name: dict(zip(digests[name], items, strict=True)) for name, items in lists.items()}
        new = {name: [own[key] for key in own if key not in self._places] for name, own in distinct.items()}
        if any(new.values()):
            data = _encoded(new["cells"], new["sweep_cells"], new["pins"])
            digest = of_bytes(data).hex()
            self._lists[digest], self._unsaved[digest] = _decoded(data), gzip.compress(data, 6, mtime=0)
            self._index()
        benchmarks = [cell.benchmark for cell in cells]
        owed, picks = _distinct(_Owed(cell.to_infer, cell.to_grade, tuple(cell.reasons)) for cell in entry.cells)
        return PartRefs(
            self._layout(digests["cells"], benchmarks),
            self._layout(digests["sweep_cells"], [benchmark for _, benchmark in entry.sweep_cells]),
            self._layout(digests["pins"], [""] * len(entry.pins)),
            owed,
            _fewest_spans(list(enumerate(picks)), _distinct(benchmarks)[1]),
        )

    def save(self) -> None:
        """Store the parts that are new, and those that had to be read from their spare copies."""
        files = {name: data for digest, data in self._unsaved.items() for name in _names_of(digest)}
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(self._store.put, files, files.values()))
        self._unsaved.clear()

    def _index(self) -> None:
        for digest, lists in self._lists.items():
            if lists and digest not in self._indexed:
                self._indexed.add(digest)
                for items in lists.values():
                    self._places |= {_digest(item): (digest, index) for index, item in enumerate(items)}

    def _layout(self, digests: Sequence[bytes], benchmarks: Sequence[str]) -> _Layout:
        pairs: dict[str, list[tuple[int, int]]] = {}
        for position, (part, index) in enumerate(map(self._places.__getitem__, digests)):
            pairs.setdefault(part, []).append((position, index))
        columns = _distinct(benchmarks)[1]
        return {part: _fewest_spans(own, columns) for part, own in pairs.items()}

    def _fetch(self, digest: str) -> bytes | None:
        first, spare = _names_of(digest)
        for name in (first, spare):
            stored = self._store.get(name) or b""
            if of_bytes(data := decompressed(stored)).hex() == digest:
                if name == spare:
                    self._unsaved[digest] = stored
                return data
        where = f"{self._store.location}/{first}"
        log.warning("%s and its spare are missing or damaged. No answer is lost, but the plan may explain less.", where)
        return None


def decompressed(stored: bytes) -> bytes:
    """The contents of a gzip file, or nothing if it is damaged."""
    try:
        return gzip.decompress(stored)
    except (OSError, EOFError, zlib.error):
        return b""


def _names_of(digest: str) -> tuple[str, str]:
    return f"{FOLDER}/{digest}.json.gz", f"{FOLDER}/{digest}-spare.json.gz"


def _digest(item: object) -> bytes:
    return of_bytes(_encode(item))


def _distinct(items: Iterable[_Item]) -> tuple[list[_Item], list[int]]:
    """The distinct items, and which of them each item is."""
    numbers: dict[_Item, int] = {}
    picks = [numbers.setdefault(item, len(numbers)) for item in items]
    return list(numbers), picks


def _encoded(cells: Sequence[CellEntry], sweep_cells: list[tuple[str, str]], pins: list[Description]) -> bytes:
    columns = {}
    for name in (name for name in _COLUMNS if name != "recipe"):
        values, picks = _distinct(_encode(getattr(cell, name)) for cell in cells)
        columns[name] = msgspec.Raw(b"[%b]" % b",".join(values)), picks
    settings, picks = _distinct((key, _encode(value)) for cell in cells for key, value in cell.recipe.items())
    left = iter(picks)
    recipes = [list(itertools.islice(left, len(cell.recipe))) for cell in cells]
    return _encode(
        _PartFile(columns, [(key, msgspec.Raw(value)) for key, value in settings], recipes, sweep_cells, pins)
    )


def _decoded(data: bytes) -> dict[str, Sequence[Any]]:
    part = msgspec.json.decode(data, type=_PartFile)
    columns: dict[str, Iterable[Any]] = {
        name: map(_COLUMNS[name].decode(values).__getitem__, picks)
        for name, (values, picks) in part.columns.items()
        if name in _COLUMNS
    }
    setting = part.settings.__getitem__
    columns["recipe"] = [dict(map(setting, picks)) for picks in part.recipes]
    cells = list(map(CellEntry, *(columns[name] for name in _COLUMNS if name in columns)))
    return {"cells": cells, "sweep_cells": part.sweep_cells, "pins": part.pins}


def _fewest_spans(pairs: Sequence[tuple[int, int]], columns: Sequence[int]) -> list[Span]:
    """Spans for these pairs of a position and an index: model by model, or else by the column of each position.

    A sweep's cells are a grid, and an edit changes one of its rows or one of its columns.
    """
    by_row = _spans(pairs)
    return (
        by_row if len(by_row) == 1 else min(by_row, _spans(sorted(pairs, key=lambda pair: columns[pair[0]])), key=len)
    )


def _spans(pairs: Sequence[tuple[int, int]]) -> list[Span]:
    spans: list[Span] = []
    for (last_position, last_index), (position, index) in itertools.pairwise([(0, 0), *pairs]):
        steps = position - last_position, index - last_index
        if spans and spans[-1].count == 1 and min(steps) >= 0:
            spans[-1].position_step, spans[-1].index_step = steps
        if spans and steps == (spans[-1].position_step, spans[-1].index_step):
            spans[-1].count += 1
        else:
            spans.append(Span(position, index))
    return spans


def _placed(sources: Sequence[tuple[Sequence[_Item] | None, Sequence[Span]]]) -> list[_Item | None]:
    """The list that these spans make. It has None for the items of a source that is lost."""
    placed: list[_Item | None] = [None] * sum(span.count for _, spans in sources for span in spans)
    for items, spans in sources:
        if items is None:
            continue
        for span in spans:
            start, step, count = span.index, span.index_step, span.count
            taken = items[start : start + count * step : step] if step else [*items[start : start + 1]] * count
            positions = slice(span.position, span.position + count * span.position_step, span.position_step)
            if len(taken) != count or span.position + (count - 1) * span.position_step >= len(placed):
                raise ValueError("it names cells that its parts don't have")
            placed[positions] = taken
    return placed
