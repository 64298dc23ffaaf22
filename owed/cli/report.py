"""`owed report`."""

from typing import Annotated

from typer import Option

import owed
from owed.cli import console, display, flags


def report(
    run: flags.Run,
    html: Annotated[str | None, Option("--html", metavar="FILE", help="Also write one page, with the trials.")] = None,
    lm_eval: Annotated[
        str | None, Option("--lm-eval", metavar="FOLDER", help="Also write lm-eval's results files.")
    ] = None,
    output_dir: flags.RunOfSweep = None,
    set: flags.Settings = None,
    markdown: flags.Markdown = False,
    as_json: flags.AsJson = False,
) -> None:
    """Show the scores of a run, and what it still owes."""
    flags.check_one_format(markdown, as_json)
    result = owed.report(run, html=html, lm_eval=lm_eval, output_dir=output_dir, set=set or ())
    if isinstance(result, owed.Summary):
        display.show_summary(result, as_json, markdown=markdown)
    else:
        display.show_tuning(result, as_json, markdown)
    if html:
        console.err(f"Wrote {html}.")
