"""`owed report`, `owed show` and `owed export`: open a run, and hand its cells to `results/`."""

from collections.abc import Iterator
from pathlib import Path

from owed_runner.commands.reading import check_is_no_input, open_results
from owed_runner.lifecycle.opening import Target
from owed_runner.planning.options import Options
from owed_runner.plugins.isolation import Processes
from owed_runner.results.output import check_writable, whole_file
from owed_runner.results.show import Shown, shown_trials
from owed_runner.results.summary import Summary, summarise_cell, summary_of
from owed_runner.results.trials import Filter, TrialRow, selected_rows


def report(target: Target, html: Path | None = None, lm_eval: Path | None = None) -> Summary:
    """Summarise a run. Write its HTML page if `html` is given, and lm-eval's results files into `lm_eval`."""
    with open_results(target) as results, Processes() as processes:
        run = results.run
        if html:
            check_is_no_input(html, results.resolved)
            check_writable(html)
        cells = [summarise_cell(each, run.checkpoint, processes) for each in results.states]
        summary = summary_of(run, results.states, cells, next(iter(run.attempts.entries), None))
        if html:
            from owed_runner.results.html.page import page_of

            with whole_file(html) as file:
                file.writelines(
                    part.encode(errors="replace") for part in page_of(summary, results.resolved, results.states, run)
                )
        if lm_eval:
            from owed_runner.results.lm_eval_json import write_lm_eval_results

            write_lm_eval_results(results.states, run, processes, lm_eval)
        return summary


def show(target: Target, options: Options, wanted: Filter, limit: int) -> Shown:
    """The first `limit` trials that meet the filter."""
    with open_results(target) as results:
        return shown_trials(results.selected(options), results.run.checkpoint, wanted, limit, results.run.location)


def exported_rows(target: Target, options: Options, wanted: Filter, output: Path | None = None) -> Iterator[TrialRow]:
    """The trials that meet the filter.

    Bad input, such as an `output` that is one of the sweep's inputs, is raised before any row.
    """
    with open_results(target) as results:
        if output:
            check_is_no_input(output, results.resolved)
        return selected_rows(results.selected(options), results.run.checkpoint, wanted)
