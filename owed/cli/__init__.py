"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import importlib
import os
import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from owed.cli import console, memory
from owed_loaders.errors import OwedError

COMMANDS = (
    "init",
    "plan",
    "run",
    "submit",
    "status",
    "logs",
    "cancel",
    "report",
    "show",
    "export",
    "compare",
    "gate",
    "checkout",
    "tasks",
    "validate",
    "tune",
    "presets",
    "baseline",
    "stop-driver",
)
"""Each is a module here, with a function or a group of commands under the same name."""
_HIDDEN = ("stop-driver",)
_HELP = ["-h", "--help"]


def app_with(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": _HELP},
    )
    app.callback()(_root)
    for name in commands:
        module = name.replace("-", "_")
        command = getattr(importlib.import_module(f"{__name__}.{module}"), module)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, hidden=name in _HIDDEN)(command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        import importlib.metadata

        print("owed", importlib.metadata.version("owed"))
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Run benchmark sweeps, and pay only for the work that is still owed."""


def main() -> None:
    memory.tune()
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # It would search every installed package for some.
    console.set_up()
    named = [name for name in sys.argv[1:2] if name in COMMANDS]  # Typer takes a millisecond or two over each.
    if named and not set(_HELP) & set(sys.argv):
        memory.import_numpy()
    try:
        app_with(named or COMMANDS)(prog_name="owed")
    except OwedError as error:
        console.say(f"error: {error}")
        sys.exit(console.BAD_INPUT)
