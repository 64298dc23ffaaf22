"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import os
import sys
from typing import Annotated

import typer

from owed.cli import (
    baseline,
    cancel,
    checkout,
    compare,
    console,
    export,
    gate,
    init,
    logs,
    memory,
    plan,
    presets,
    report,
    run,
    show,
    status,
    stop_driver,
    submit,
    tasks,
    tune,
    validate,
)
from owed_loaders.errors import OwedError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    init.init,
    plan.plan,
    run.run,
    submit.submit,
    status.status,
    logs.logs,
    cancel.cancel,
    report.report,
    show.show,
    export.export,
    compare.compare,
    gate.gate,
    checkout.checkout,
    tasks.tasks,
    validate.validate,
    tune.tune,
    presets.presets,
):
    app.command()(command)
app.add_typer(baseline.app, name="baseline")
app.command(hidden=True)(stop_driver.stop_driver)


def _print_version(wanted: bool) -> None:
    if wanted:
        import importlib.metadata

        print("owed", importlib.metadata.version("owed"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Run benchmark sweeps, and pay only for the work that is still owed."""


def main() -> None:
    memory.tune()
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # It would search every installed package for some.
    console.set_up()
    try:
        app(prog_name="owed")
    except OwedError as error:
        console.say(f"error: {error}")
        sys.exit(console.BAD_INPUT)
