"""`owed init`."""

import shlex
from typing import Annotated

from typer import Argument, Option

import owed
from owed.cli import console, flags

_GATING = [
    "owed run eval.toml",
    "owed baseline save eval.toml --baselines baselines.json",
    "owed gate eval.toml --baselines baselines.json",
]
_TUNING = ["owed tune eval.toml --dry-run", "owed tune eval.toml"]


def init(
    folder: Annotated[str, Argument(metavar="[FOLDER]", help="Where to write it.")] = ".",
    force: Annotated[bool, Option("--force", help="Overwrite the starter's files where they exist.")] = False,
    source: Annotated[
        str | None, Option("--source", metavar="URL", help="Where the workflow installs owed from.")
    ] = None,
    tune: Annotated[bool, Option("--tune", help="Write a starter for `owed tune`.")] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Write a starter that runs at once, with no GPU, key or download."""
    starter = owed.init(folder, force=force, source=source, tune=tune)
    for warning in starter.warnings:
        console.warning(warning)
    if as_json:
        console.out_json(starter)
        return
    steps = [f"cd {shlex.quote(starter.folder)}"] * (starter.folder != ".") + (_TUNING if tune else _GATING)
    console.out("\n".join([f"Wrote {', '.join(starter.files)}. Next:", "", *(f"  {step}" for step in steps)]))
