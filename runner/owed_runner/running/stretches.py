"""The order in which a cell's trials are bought: in stretches that share a prefix, for an engine's prefix cache."""

from collections.abc import Iterator

import numpy as np

from owed_runner.planning.lines import Lines
from owed_runner.records.keys import Positions

_SHORTEST, _LONG, _LONGEST = 16, 256, 1024
_TELLING_BYTES = 300
_MESSAGE = b'{"role":'


def stretches(trials: Positions, repeats: int, rendered: Lines) -> Iterator[list[int]]:
    """Each goes to one replica. Tasks that start alike are brought together, and the rest keep the source's order."""
    tasks, of_trial = np.unique(trials // repeats, return_inverse=True)
    headers, openings = _groups(tasks.tolist(), rendered)
    order = np.lexsort((openings[of_trial], headers[of_trial]))
    has_header = headers > 0
    group = np.where(has_header, -headers, openings)[of_trial][order]
    trials = trials[order]
    new_group, new_task = (
        np.append(np.flatnonzero(np.diff(each)) + 1, len(trials)) for each in (group, trials // repeats)
    )
    start = 0
    while start < len(trials):
        ends = (_first_from(new_group, start + _SHORTEST), _first_from(new_task, start + _LONG), start + _LONGEST)
        yield trials[start : (start := min(ends))].tolist()


def _groups(tasks: list[int], rendered: Lines) -> tuple[Positions, Positions]:
    """Numbers for each task's messages before the last, with 0 for none, and for the start of its last."""
    seen_headers, seen_openings = {hash(b"[["): 0}, dict[int, int]()
    headers, openings = np.zeros(len(tasks), np.int64), np.arange(len(tasks))
    for position, line in enumerate(map(rendered.__getitem__, tasks)):
        if (last := line.rfind(_MESSAGE)) > 2:
            headers[position] = seen_headers.setdefault(hash(line[:last]), len(seen_headers))
        if len(line) > last + _TELLING_BYTES:
            openings[position] = seen_openings.setdefault(hash(line[: last + _TELLING_BYTES]), position)
    return headers, openings


def _first_from(ends: Positions, least: int) -> int:
    return int(ends[min(int(np.searchsorted(ends, least)), len(ends) - 1)])
