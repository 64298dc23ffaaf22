"""`owed discard`."""

from typing import Annotated

import typer
from typer import Option

import owed
from owed.cli import console, flags


def discard(
    context: typer.Context,
    run: flags.Run,
    attempt: Annotated[list[int] | None, Option(metavar="N", help="Only this attempt's answers. Repeatable.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Only those stored from this time on, in UTC.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Only those stored before this time, in UTC.")] = None,
    repeat: Annotated[list[int] | None, Option(metavar="N", help="Only this repeat, from 0. Repeatable.")] = None,
    served_model: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only replies that the server gave this name. Repeatable.")
    ] = None,
    model: flags.Models = None,
    benchmark: flags.Benchmarks = None,
    id: flags.Ids = None,
    group: flags.Groups = None,
    status: flags.Statuses = None,
    passed: flags.Passed = False,
    wrong: flags.Wrong = False,
    truncated: flags.Truncated = False,
    unparsed: flags.Unparsed = False,
    disagree: flags.Disagree = False,
    search: flags.Search = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why, which `owed attempts` shows.")] = None,
    undo: Annotated[bool, Option("--undo", help="Bring back the discarded answers that match, or all.")] = False,
    yes: Annotated[bool, Option("--yes", help="Do it. Without this, it only says what it would do.")] = False,
    output_dir: flags.RunOfSweep = None,
    set: flags.Settings = None,
    as_json: flags.AsJson = False,
) -> None:
    """Set answers aside, so that they count nowhere and are owed again. Nothing is deleted."""
    result = owed.discard(
        run,
        attempt=attempt or (),
        since=since,
        until=until,
        repeat=repeat or (),
        served_model=served_model or (),
        reason=reason,
        undo=undo,
        yes=yes,
        **flags.trial_flags(context),
    )
    if not as_json:
        console.out(str(result))
        return
    for warning in result.warnings:
        console.warning(warning)
    console.out_json(result)
