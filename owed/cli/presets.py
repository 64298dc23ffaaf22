"""`owed presets`."""

from typing import Annotated

from typer import Argument

import owed
from owed.cli import console, flags


def presets(
    name: Annotated[str | None, Argument(help="Print this one, as a section to copy into a sweep.")] = None,
    as_json: flags.AsJson = False,
) -> None:
    """List the standard benchmarks, or print one."""
    matches = owed.presets(name)
    if as_json:
        console.out_json({"presets": matches})
    elif name:
        console.out(matches[0].text.rstrip())
    else:
        width = max(len(each.name) for each in matches)
        console.out("\n".join(f"{each.name:<{width}}  {each.description}" for each in matches))
