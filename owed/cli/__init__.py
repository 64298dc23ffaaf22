"""The command line: a thin layer that parses flags, calls the Python API and prints the result.

Each command is a module that `COMMANDS` lists, and its function's docstring is its help text. `flags.py` has the
options that commands share, `display.py` prints shared results, `progress.py` shows a run as it goes, and everything is
written through `console.py`. A command imports the runner only when it runs, so that `--help` is instant.
"""

import atexit
import contextlib
import ctypes
import gc
import importlib
import os
import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from owed.cli import console
from owed_loaders.errors import OwedError

COMMANDS = (
    "eval",
    "init",
    "plan",
    "run",
    "submit",
    "status",
    "logs",
    "cancel",
    "jobs",
    "report",
    "show",
    "export",
    "compare",
    "gate",
    "attempts",
    "discard",
    "checkout",
    "tasks",
    "validate",
    "tune",
    "presets",
    "schema",
    "baseline",
    "stop-driver",
    "check-job",
)
"""Each is a module of this package, with a function or a group of commands under the same name."""
_HIDDEN = ("stop-driver", "check-job")
_HELP = ["-h", "--help"]
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


def app_with(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    """Build the Typer application with these commands."""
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
    """The entry point of the `owed` program."""
    _tune_memory()
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # Pydantic would scan every package for plug-ins.
    console.set_up()
    # Register only the command that was named, since Typer takes a millisecond or two over each.
    named = [name for name in sys.argv[1:2] if name in COMMANDS]
    if named and not set(_HELP) & set(sys.argv):
        _import_numpy()
    try:
        app_with(named or COMMANDS)(prog_name="owed")
    except OwedError as error:
        console.error(error)
        sys.exit(console.BAD_INPUT)


def _tune_memory() -> None:
    """Tune the garbage collector and the allocators. A program that imports owed keeps its own settings."""
    gc.set_threshold(200_000, 20)  # Imports and batches make many objects, and hardly any garbage.
    atexit.register(gc.freeze)  # Otherwise Python scans them all once more as it exits.
    # By default, Arrow's and glibc's allocators keep each thread's largest buffers, which triples the memory of a run
    # with long answers. Lower limits would map each batch afresh, and its page faults cost more than its encoding.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    with contextlib.suppress(AttributeError):
        for setting in ((_M_MMAP_THRESHOLD, 2 << 20), (_M_TRIM_THRESHOLD, 4 << 20), (_M_ARENA_MAX, 2)):
            ctypes.CDLL(None).mallopt(*setting)


def _import_numpy() -> None:
    """Import numpy with one BLAS thread, or BLAS would spin a thread on each core during the other imports.

    The variable is removed afterwards, so that engines don't inherit it.
    """
    if _BLAS_THREADS not in os.environ:
        os.environ[_BLAS_THREADS] = "1"
        importlib.import_module("numpy")
        del os.environ[_BLAS_THREADS]
