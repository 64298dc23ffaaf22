"""`owed presets`."""

from typing import Annotated

from typer import Argument, Option

import owed
from owed.cli import console, flags


def presets(
    name: Annotated[str | None, Argument(help="Print this one, as a section to copy into a sweep.")] = None,
    lm_eval: Annotated[
        bool, Option("--lm-eval", help="List lm-eval's tasks, groups and tags: all, or those with NAME in their names.")
    ] = False,
    as_json: flags.AsJson = False,
) -> None:
    """List the standard benchmarks, or print one."""
    if lm_eval:
        _list_lm_eval_tasks(name, as_json)
        return
    matches = owed.presets(name)
    if as_json:
        console.out_json({"presets": matches})
    elif name:
        console.out(matches[0].text.rstrip())
    else:
        width = max(len(each.name) for each in matches)
        console.out("\n".join(f"{each.name:<{width}}  {each.description}" for each in matches))


def _list_lm_eval_tasks(word: str | None, as_json: bool) -> None:
    found = owed.lm_eval_tasks(word)
    if as_json:
        console.out_json({"lm_eval": found})
    elif found:
        width = min(48, max(len(each.name) for each in found))
        notes = (f"refused: {each.refused}" if each.refused else each.output_type or "" for each in found)
        lines = (f"{each.name:<{width}}  {each.kind:<5}  {note}" for each, note in zip(found, notes, strict=True))
        console.out("\n".join(map(str.rstrip, lines)))
    else:
        console.err(f'lm-eval has no task, group or tag with "{word}" in its name.')
