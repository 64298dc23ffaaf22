"""Removes duplicate examples, and splits the rest into dev, validation and test.

Each split has its own type, and only a dev example holds any text. So a held-out example has nothing that a prompt
could show.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from owed_loaders.errors import InputError
from owed_runner.records import digests
from owed_runner.sweep.tune import SplitSection

FEWEST_EXAMPLES = 5


@dataclass(frozen=True)
class Example:
    """A task of the benchmark, before the split.

    `task` is its position in the benchmark. `identity` is a digest of its input, `expected` of its targets, and `row`
    of its whole row.
    """

    task: int
    input: str
    targets: tuple[str, ...]
    identity: bytes
    expected: bytes
    row: bytes
    values: tuple[str, ...] = ()
    """The text values of its row that appear in its input."""
    loose_identity: bytes = b""
    """A digest of its input and targets that ignores the white space around their parts."""


@dataclass(frozen=True)
class DevExample:
    """An example that the proposer may see."""

    task: int
    input: str
    targets: tuple[str, ...]


@dataclass(frozen=True)
class ValidationExample:
    """A held-out example that is used to choose between candidates."""

    task: int


@dataclass(frozen=True)
class TestExample:
    """A held-out example on which only the winner is scored, once."""

    task: int


@dataclass(frozen=True)
class Splits:
    dev: tuple[DevExample, ...]
    validation: tuple[ValidationExample, ...]
    test: tuple[TestExample, ...]

    @property
    def tasks(self) -> dict[str, list[int]]:
        """The positions of each split's tasks in the benchmark."""
        return {
            "dev": [each.task for each in self.dev],
            "validation": [each.task for each in self.validation],
            "test": [each.task for each in self.test],
        }


def distinct(tasks: Sequence[Example], exactly: bool = False) -> list[Example]:
    """Keep one example for each input, and the same one whatever the order of the rows.

    Unless `exactly` is set, examples that differ only in white space are duplicates too.
    """
    kept: dict[bytes, Example] = {}
    for each in tasks:
        duplicate = kept.setdefault(each.identity, each)
        if duplicate.expected != each.expected:
            raise InputError(
                f"tasks {duplicate.task + 1} and {each.task + 1} have the same input, {each.input[:80]!r}, and "
                "different targets. Correct one, or exclude it."
            )
        kept[each.identity] = min(duplicate, each, key=lambda one: one.row)
    if not exactly:
        kept = {each.loose_identity: each for each in sorted(kept.values(), key=lambda one: one.row, reverse=True)}
    if len(kept) < FEWEST_EXAMPLES:
        raise InputError(
            f"tuning needs at least {FEWEST_EXAMPLES} distinct examples, and it has {len(kept)}. Add more."
        )
    return list(kept.values())


def split(examples: Sequence[Example], shares: SplitSection, seed: int, known: Collection[int] = ()) -> Splits:
    """Split the examples, with at least one in each split.

    `known` are the tasks that the proposer sees anyway, which must be in dev.
    """
    order = sorted(examples, key=lambda each: (each.task not in known, digests.combined(b"%d:" % seed, each.identity)))
    test = min(max(1, round(len(order) * shares.test)), len(order) - 2)
    validation = min(max(1, round(len(order) * shares.validation)), len(order) - test - 1)
    dev = len(order) - validation - test
    if len(known) > dev:
        raise InputError(f"tune.description quotes {len(known)} of its examples, and dev holds {dev}. Quote fewer.")
    return Splits(
        tuple(DevExample(each.task, each.input, each.targets) for each in order[:dev]),
        tuple(ValidationExample(each.task) for each in order[dev : dev + validation]),
        tuple(TestExample(each.task) for each in order[dev + validation :]),
    )


def round_sample(dev: Sequence[DevExample], size: int, seed: int, round: int) -> list[DevExample]:
    """The dev examples that a round's prompts show. They are the same on every machine and in every replay."""
    positions = sorted(range(len(dev)), key=lambda position: digests.text_digest(f"{seed}:{round}:{position}"))
    return [dev[position] for position in positions[:size]]
