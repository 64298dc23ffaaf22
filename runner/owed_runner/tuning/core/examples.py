"""The three splits. Only a dev example holds any text, so a held-out one has nothing that a prompt could show."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from owed_loaders.errors import InputError
from owed_runner.records import digests
from owed_runner.sweep.tune import SplitSection

FEWEST = 5


@dataclass(frozen=True)
class Example:
    """A task of the benchmark. `identity` digests its input, `expected` its targets and `row` all of it."""

    task: int
    input: str
    targets: tuple[str, ...]
    identity: bytes
    expected: bytes
    row: bytes
    values: tuple[str, ...] = ()
    """The texts of its row that its input shows."""
    likeness: bytes = b""
    """Digests its input and targets, but for the white space around their parts."""


@dataclass(frozen=True)
class DevExample:
    task: int
    input: str
    targets: tuple[str, ...]


@dataclass(frozen=True)
class ValidationExample:
    task: int


@dataclass(frozen=True)
class TestExample:
    task: int


@dataclass(frozen=True)
class Splits:
    dev: tuple[DevExample, ...]
    validation: tuple[ValidationExample, ...]
    test: tuple[TestExample, ...]

    @property
    def tasks(self) -> dict[str, list[int]]:
        return {
            "dev": [each.task for each in self.dev],
            "validation": [each.task for each in self.validation],
            "test": [each.task for each in self.test],
        }


def distinct(tasks: Sequence[Example], exactly: bool = False) -> list[Example]:
    """One for each input, whatever the order of the rows. Unless `exactly`, also one for each likeness."""
    kept: dict[bytes, Example] = {}
    for each in tasks:
        twin = kept.setdefault(each.identity, each)
        if twin.expected != each.expected:
            raise InputError(
                f"tasks {twin.task + 1} and {each.task + 1} have the same input, {each.input[:80]!r}, and different "
                "targets. Correct one, or exclude it."
            )
        kept[each.identity] = min(twin, each, key=lambda one: one.row)
    if not exactly:
        kept = {each.likeness: each for each in sorted(kept.values(), key=lambda one: one.row, reverse=True)}
    if len(kept) < FEWEST:
        raise InputError(f"tuning needs at least {FEWEST} distinct examples, and it has {len(kept)}. Add more.")
    return list(kept.values())


def split(examples: Sequence[Example], shares: SplitSection, seed: int, known: Collection[int] = ()) -> Splits:
    """Each split gets at least one. `known` are the tasks that the proposer sees anyway, which must be dev."""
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


def drawn(dev: Sequence[DevExample], size: int, seed: int, round: int) -> list[DevExample]:
    """A round's sample: the same on every machine, and in every replay."""
    places = sorted(range(len(dev)), key=lambda place: digests.text_digest(f"{seed}:{round}:{place}"))
    return [dev[place] for place in places[:size]]
