"""The functions for a run's history: `attempts` lists it, and `discard` sets answers aside."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Unpack

from owed.api.arguments import Location, SweepOrRun, several, target_of
from owed.api.results import TrialFlags, select_trials
from owed_loaders.errors import InputError
from owed_runner.commands import discard as discarding
from owed_runner.commands.attempts import History, history_of
from owed_runner.commands.discard import Discarded
from owed_runner.planning.options import as_flags
from owed_runner.results.discarding import Selection


def attempts(run: SweepOrRun, *, output_dir: Location | None = None) -> History:
    """List a run's attempts, with their flags and what each bought, and its discards."""
    return history_of(target_of(run, False, output_dir, ()))


def discard(
    run: SweepOrRun,
    *,
    attempt: int | Sequence[int] = (),
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    repeat: int | Sequence[int] = (),
    served_model: str | Sequence[str] = (),
    reason: str | None = None,
    undo: bool = False,
    yes: bool = False,
    **flags: Unpack[TrialFlags],
) -> Discarded:
    """Set the matching answers aside, or with `undo` bring them back. Without `yes`, only say what that would do.

    A time without a zone is in UTC.
    """
    target, cells, trials = select_trials(run, None, flags)
    numbers, repeats = ([each] if isinstance(each, int) else list(each) for each in (attempt, repeat))
    start, end, served = _time_of(since, "--since"), _time_of(until, "--until"), list(several(served_model))
    given = {"attempt": numbers, "since": start and start.isoformat(), "until": end and end.isoformat()}
    filters = {name: value for name, value in flags.items() if name not in ("output_dir", "set")}
    written = as_flags({**given, "repeat": repeats, "served_model": served, **filters})
    selection = Selection(numbers, start, end, served, repeats, cells, trials)
    return discarding.discard(target, discarding.Request(selection, written, reason, undo, yes))


def _time_of(given: str | datetime | None, flag: str) -> datetime | None:
    try:
        time = datetime.fromisoformat(given) if isinstance(given, str) else given
    except ValueError:
        raise InputError(f'{flag} "{given}" is no time. Write it like 2027-01-31 or 2027-01-31T22:00+01:00.') from None
    return time and (time if time.tzinfo else time.replace(tzinfo=UTC))
