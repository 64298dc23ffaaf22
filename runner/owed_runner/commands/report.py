"""`owed report`, `owed export` and `owed show`."""

from collections.abc import Iterator
from pathlib import Path

from owed_runner.commands.reading import check_is_no_input, reading
from owed_runner.lifecycle.opening import Target
from owed_runner.planning.options import Options
from owed_runner.plugins.isolation import Processes
from owed_runner.results.output import check_writable, whole_file
from owed_runner.results.show import Shown, shown_trials
from owed_runner.results.summary import Summary, summarise_cell, summary_of
from owed_runner.results.trials import Filter, TrialRow, chosen_rows


def report(target: Target, html: Path | None = None) -> Summary:
    with reading(target) as found, Processes() as processes:
        run = found.run
        if html:
            check_is_no_input(html, found.resolved)
            check_writable(html)
        cells = [summarise_cell(each, run.checkpoint, processes) for each in found.states]
        summary = summary_of(run, found.states, cells, next(iter(run.attempts.entries), None))
        if html:
            from owed_runner.results.html.page import page_of

            with whole_file(html) as file:
                file.writelines(
                    part.encode(errors="replace") for part in page_of(summary, found.resolved, found.states, run)
                )
        return summary


def show(target: Target, options: Options, wanted: Filter, most: int) -> Shown:
    with reading(target) as found:
        return shown_trials(found.selected(options), found.run.checkpoint, wanted, most, found.run.location)


def exported_rows(target: Target, options: Options, wanted: Filter, output: Path | None = None) -> Iterator[TrialRow]:
    """Bad input is raised here, and not at the first row."""
    with reading(target) as found:
        if output:
            check_is_no_input(output, found.resolved)
        return chosen_rows(found.selected(options), found.run.checkpoint, wanted)
