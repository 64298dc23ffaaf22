"""The limits on a sweep's size, which docs/sweep.md lists. Each is far above real use, and stops a slip of the hand.

A stored run is exempt from those on numbers, since an earlier release may have accepted it. jinja_limits.py enforces
the limits on templates.
"""

import math
from collections.abc import Iterable, Iterator, Sized

from owed_loaders.errors import InputError
from owed_loaders.rows import MAX_SIZE
from owed_runner.sweep.schema import SweepSection
from owed_runner.sweep.section import dotted

MAX_FILE_BYTES = 4_000_000
MAX_MODELS = 10_000
MAX_CELLS = 100_000
MAX_TRIALS = 50_000_000
MAX_GRADES = 200_000_000
"""A judge's grade counts once for each call that it can take."""
MAX_TEXT = MAX_SIZE
"""The most characters in one value that a template builds."""

_ANY = "*"
_MOST: dict[tuple[str, ...], int] = {
    ("models", _ANY, "replicas"): 10_000,
    ("models", _ANY, "gpus"): 1_024,
    ("models", _ANY, "concurrency"): 100_000,
    ("benchmarks", _ANY, "repeats"): 100_000,
    ("benchmarks", _ANY, "fewshot", "n"): 100_000,
    ("benchmarks", _ANY, "graders"): 1_000,
    ("benchmarks", _ANY, "graders", _ANY, "votes"): 1_000,
    ("benchmarks", _ANY, "metrics"): 1_000,
    ("tune", "executors"): 1_000,
    ("tune", "max_rounds"): 100_000,
    ("kubernetes", "cpu_workers"): 10_000,
    ("kubernetes", "retries"): 10_000,
}
"""By the path to a key. The limit is on its number, or on the length of its list."""


class LimitError(InputError):
    """Input that is past a limit. It ends a command at once, even one that goes on after a task's own error."""


def check_total(number: int, most: int, what: str, advice: str) -> None:
    if number > most:
        raise LimitError(f"the sweep has {_shown(number)} {what}, and the limit is {most:,}. {advice}")


def check_numbers(sweep: SweepSection) -> None:
    """Refuse what the file alone shows to be too large, before any model or task is loaded."""
    for pattern, most in _MOST.items():
        for path, value in _values_at(pattern, sweep):
            if isinstance(value, list) and len(value) > most:
                raise LimitError(f"{dotted(path)} has {len(value):,} entries, and the limit is {most:,}. Remove some.")
            if isinstance(value, int) and value > most:
                raise LimitError(f"{dotted(path)} is {_shown(value)}, and the limit is {most:,}. Lower it.")
    if made := {name: combinations(model.matrix.values()) for name, model in sweep.models.items()}:
        largest = max(made, key=made.__getitem__)
        advice = f"{dotted(['models', largest])} makes {_shown(made[largest])}. Shorten its matrix, or split the sweep."
        check_total(sum(made.values()), MAX_MODELS, "models", advice)


def combinations(matrix: Iterable[Sized]) -> int:
    return math.prod(map(len, matrix))


def _values_at(
    pattern: tuple[str, ...], node: object, path: tuple[str | int, ...] = ()
) -> Iterator[tuple[tuple[str | int, ...], object]]:
    if not pattern:
        yield path, node
    elif pattern[0] != _ANY:
        yield from _values_at(pattern[1:], getattr(node, pattern[0], None), (*path, pattern[0]))
    elif isinstance(node, dict | list):
        for key, item in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _values_at(pattern[1:], item, (*path, key))


def _shown(number: int) -> str:
    """A product can have more digits than Python will print."""
    return f"{number:,}" if number < 10**18 else f"about 10^{math.log10(number):.0f}"
