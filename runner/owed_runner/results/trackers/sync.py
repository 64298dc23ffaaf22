"""Brings a tracker up to date with a run's curves.

What is already logged is asked of the tracker, so nothing is written to the run, and any machine can do it. New points
are added to the tracker's run. A point can't be changed, so if one no longer holds, the whole curve is logged to a new
run, and only then is the old one removed. Wherever that is interrupted, doing it again completes it.
"""

import math
from dataclasses import dataclass
from typing import Literal

from owed_runner.results.trackers.base import Points, Tracker
from owed_runner.results.trackers.curves import Curve


@dataclass(frozen=True)
class TrackedRun:
    """What was done for one family or model."""

    name: str
    id: str | None
    """The tracker's id for its run. None if it has no final score."""
    action: Literal["created", "extended", "replaced", "unchanged", "removed", "skipped"]
    points: int
    """How many values were logged."""
    removed: list[str]
    """The ids of the runs whose scores no longer held."""


@dataclass(frozen=True)
class Tracked:
    """What `owed export --to` did."""

    tracker: str
    location: str
    runs: list[TrackedRun]
    left_out: list[str]
    """The cells that have no final score."""


def sync_curve(curve: Curve, tracker: Tracker) -> TrackedRun:
    subject = curve.subject
    held = tracker.runs_of(subject)
    kept = held[-1] if held and _still_hold(held[-1].points, curve) else None
    # Points that the curve knows nothing of, such as those of benchmarks that are not selected, are carried over.
    earlier = {place: value for run in held for place, value in run.points.items()}
    wanted = {place: earlier[place] for place in earlier.keys() - curve.pending - curve.withdrawn} | curve.points
    new = {place: wanted[place] for place in sorted(wanted) if kept is None or place not in kept.points}
    run_id = tracker.log(subject, kept, new) if new else kept.id if kept else None
    outdated = [run for run in held if run is not kept]
    for run in outdated:
        tracker.remove(subject, run)
    removed = [run.id for run in outdated]
    if kept:
        return TrackedRun(subject.name, run_id, "extended" if new else "unchanged", len(new), removed)
    if new:
        return TrackedRun(subject.name, run_id, "replaced" if held else "created", len(new), removed)
    return TrackedRun(subject.name, None, "removed" if held else "skipped", 0, removed)


def _still_hold(logged: Points, curve: Curve) -> bool:
    """Whether no logged point is withdrawn or changed. The last digits are ignored, as they vary between machines."""
    return curve.withdrawn.isdisjoint(logged) and all(
        math.isclose(value, curve.points.get(place, value), rel_tol=1e-9, abs_tol=1e-12)
        for place, value in logged.items()
    )
