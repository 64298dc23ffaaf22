"""`owed plan`."""

from typing import TYPE_CHECKING, cast

import typer

import owed
from owed.cli import console, flags

if TYPE_CHECKING:
    from owed.api.arguments import Flags


def plan(
    context: typer.Context,
    sweep: flags.Sweep = None,
    resume: flags.Resume = None,
    bundle: flags.Bundle = None,
    output_dir: flags.OutputDir = None,
    model: flags.Models = None,
    benchmark: flags.Benchmarks = None,
    limit: flags.Limit = None,
    reinfer: flags.Reinfer = False,
    strict: flags.Strict = False,
    max_infer: flags.MaxInfer = None,
    retry_failed: flags.RetryFailed = False,
    set: flags.Settings = None,
    as_json: flags.AsJson = False,
) -> None:
    """Say what a run would do, and write nothing."""
    show_plan(owed.plan(sweep, **shared_flags(context)), as_json)


def shared_flags(context: typer.Context) -> "Flags":
    """The flags of `plan` and `run` have the same names in the Python API."""
    from owed.api.arguments import Flags

    given = {name: value for name, value in context.params.items() if value is not None}
    return cast(Flags, {name: given[name] for name in given.keys() & Flags.__annotations__.keys()})


def show_plan(document: "owed.Plan", as_json: bool) -> None:
    if as_json:
        console.show_json(document)
    else:
        console.show(str(document))
    if document.refused:
        console.say(f"error: refused: {document.refused}")
        raise typer.Exit(console.BAD_INPUT)
    for warning in document.warnings:
        console.say(f"warning: {warning}")
