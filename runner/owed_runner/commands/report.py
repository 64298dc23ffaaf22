"""`owed report`, `owed show` and `owed export`: open a run, and hand its cells to `results/`."""

from pathlib import Path

from owed_loaders.errors import InputError
from owed_runner.commands.reading import RunResults, check_is_no_input, open_results
from owed_runner.lifecycle.opening import Target
from owed_runner.planning.options import Options
from owed_runner.plugins.isolation import Processes
from owed_runner.results.cell_rows import CellRow, cell_row
from owed_runner.results.export import Table, cell_table, trial_table
from owed_runner.results.output import check_writable, whole_file
from owed_runner.results.show import Shown, shown_trials
from owed_runner.results.summarising import selection_summary, summarise_cell, summary_of
from owed_runner.results.summary import Summary
from owed_runner.results.trackers import connector_for
from owed_runner.results.trackers.curves import cells_left_out, curves_of
from owed_runner.results.trackers.sync import Tracked, sync_curve
from owed_runner.results.trials import Filter, TrialRow, selected_rows


def report(target: Target, html: Path | None = None, lm_eval: Path | None = None) -> Summary:
    """Summarise a run. Write its HTML page if `html` is given, and lm-eval's results files into `lm_eval`."""
    with open_results(target) as results, Processes() as processes:
        run = results.run
        if html:
            check_is_no_input(html, results.resolved)
            check_writable(html)
        cells = [summarise_cell(each, run.checkpoint, processes) for each in results.states]
        summary = summary_of(run, results.states, cells, run.attempts.latest)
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


def exported_trials(target: Target, options: Options, wanted: Filter, output: Path | None = None) -> Table[TrialRow]:
    """The trials that meet the filter.

    Bad input, such as an `output` that is one of the sweep's inputs, is raised before any row.
    """
    with open_results(target) as results:
        if output:
            check_is_no_input(output, results.resolved)
        states = results.selected(options)
        graders = (check.name for state in states for check in state.cell.benchmark.checks)
        has_tools = any(state.cell.solver.offers_tools for state in states)
        return trial_table(selected_rows(states, results.run.checkpoint, wanted), graders, has_tools)


def exported_cells(target: Target, options: Options, output: Path | None = None) -> Table[CellRow]:
    """A row for each cell that the options select."""
    with open_results(target) as results:
        if output:
            check_is_no_input(output, results.resolved)
        cells = _selection_summary(results, options).cells
        return cell_table([cell_row(cell, results.resolved.models.get(cell.model)) for cell in cells])


def track(target: Target, options: Options, name: str) -> Tracked:
    """Log the final scores of the selected cells to the tracker with this name."""
    connect = connector_for(name)
    with open_results(target) as results:
        resolved, run = results.resolved, results.run
        if not run.attempts.entries:
            raise InputError(f"--to {name}: {run.location} has no attempt yet. `owed run SWEEP` makes one.")
        summary = _selection_summary(results, options)
    with connect(resolved.sweep.name) as tracker:
        curves = curves_of(summary, resolved, run, options.limit, tracker.forbidden)
        runs = [sync_curve(curve, tracker) for curve in curves]
    return Tracked(name, tracker.location, runs, cells_left_out(summary))


def _selection_summary(results: RunResults, options: Options) -> Summary:
    run, states = results.run, [state.limited(options.limit) for state in results.states]
    selected, latest = set(options.select(results.resolved)), run.attempts.latest
    with Processes() as processes:
        return selection_summary(
            run, states, selected, latest, lambda state: summarise_cell(state, run.checkpoint, processes)
        )
