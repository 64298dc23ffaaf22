"""What every tracker is asked to do. None of them can change or remove a point once it is logged."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeAlias

Points: TypeAlias = dict[tuple[int, str], float]
"""Values, by their training step and their metric's name."""


@dataclass(frozen=True)
class Subject:
    """Whose scores a tracker's run holds: one family's or one model's, in one run of owed."""

    key: str
    """Finds the tracker's run on a later export. It doesn't depend on the machine, or on where the run is kept."""
    name: str
    sweep: str
    is_family: bool
    """Whether the subject is a family of checkpoints. If not, all its points are at step 0."""


@dataclass(frozen=True)
class TrackerRun:
    """One of the tracker's own runs."""

    id: str
    points: Points


class Tracker(Protocol):
    """One experiment or project of a tracker."""

    location: str
    """Where that is, for messages."""
    forbidden: re.Pattern[str]
    """Matches what may not stand in a metric's name."""

    def runs_of(self, subject: Subject) -> list[TrackerRun]:
        """The runs that it has for the subject, oldest first."""

    def log(self, subject: Subject, run: TrackerRun | None, points: Points) -> str:
        """Add the points to this run, or to a new one, and return its id."""

    def remove(self, subject: Subject, run: TrackerRun) -> None:
        """Remove a run whose scores are out of date."""


@contextlib.contextmanager
def default_environment(defaults: Mapping[str, str]) -> Iterator[None]:
    """Set each of these variables that the user has not set, until the block ends."""
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
