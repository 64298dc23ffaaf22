"""`owed schema`."""

import owed
from owed.cli import console, flags


def schema(as_json: flags.AsJson = False) -> None:
    """Print a JSON Schema of the sweep file, for an editor."""
    console.out_json(owed.sweep_schema())
