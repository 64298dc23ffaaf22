"""`owed validate`."""

from typing import Annotated

import typer
from typer import Option

import owed
from owed.cli import console, display, flags

_INVALID = 1


def validate(
    sweep: flags.Sweep = None,
    resume: flags.Resume = None,
    output_dir: flags.OutputDir = None,
    only_setup: Annotated[bool, Option("--only-setup", help="Only that tasks render and set up.")] = False,
    only_gold: Annotated[bool, Option("--only-gold", help="Only that reference answers pass.")] = False,
    benchmark: flags.Benchmarks = None,
    limit: flags.Limit = None,
    set: flags.Settings = None,
    concurrency: Annotated[int, Option(metavar="N", help="Tasks at once in each check.")] = 16,
    address: flags.Address = None,
    as_json: flags.AsJson = False,
) -> None:
    """Check the tasks themselves, with no model."""
    from owed.cli.progress import watch_checks

    command_line = display.command_line()
    try:
        with display.exit_if_unfinished():
            result = owed.validate(
                sweep,
                resume=resume,
                output_dir=output_dir,
                only_setup=only_setup,
                only_gold=only_gold,
                benchmark=benchmark or (),
                limit=limit,
                set=set or (),
                concurrency=concurrency,
                address=address,
                watch=watch_checks,
            )
    except KeyboardInterrupt as interrupt:
        if so_far := getattr(interrupt, "validation", None):
            _show(so_far, as_json)
        where = f"The partial results are in {so_far.run}/results.jsonl" if so_far else "Nothing was checked"
        console.err(f"Interrupted. {where}. To resume: {command_line}")
        raise typer.Exit(128 + getattr(interrupt, "signal", 2)) from None
    _show(result, as_json)
    if any(each.invalid for each in result.benchmarks):
        raise typer.Exit(_INVALID)
    if not result.complete:
        console.err(f"Some tasks have no verdict yet. To try those again: {command_line}")
        raise typer.Exit(console.STILL_OWED)


def _show(result: "owed.Validation", as_json: bool) -> None:
    for warning in result.warnings:
        console.warning(warning)
    if as_json:
        console.out_json(result)
        return
    lines = [f"{row.benchmark} {row.id}: {row.status}: {_one_line(row.reason or '')}" for row in result.problems]
    lines += [""] * bool(lines)
    for each in result.benchmarks:
        others = [
            f"{number:,} {name}" for name in ("invalid", "error", "timeout", "owed") if (number := getattr(each, name))
        ]
        lines.append(", ".join([f"{each.benchmark}: {each.valid:,} of {each.tasks:,} valid", *others]))
    console.out("\n".join([*lines, f"Checked {result.checked:,} now. Each task is in {result.run}/results.jsonl."]))


def _one_line(reason: str) -> str:
    """Shorten a reason to its first and last lines, which say the most in a traceback."""
    lines = reason.strip().splitlines() or [""]
    return (lines[0] if len(lines) == 1 else f"{lines[0]} … {lines[-1].strip()}")[:300]
