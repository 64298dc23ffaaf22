"""`owed status`."""

import owed
from owed.cli import console, flags


def status(run: flags.Run, output_dir: flags.RunOfSweep = None, as_json: flags.AsJson = False) -> None:
    """Show how far a run has got and what its job is doing, from anywhere."""
    result = owed.status(run, output_dir=output_dir)
    if as_json:
        console.out_json(result)
    else:
        console.out("\n".join([_status_table(result), *([str(result.job)] if result.job else [])]))


def _status_table(status: "owed.RunStatus") -> str:
    from owed_runner.display.document import Table, as_text
    from owed_runner.planning.cost import duration
    from owed_runner.results.render import attempt_lines

    rows = [["model", "benchmark", "answered", "scored", "pass rate"]]
    for cell in status.cells:
        rate = f"{cell.passed / cell.scored:.1%}" if cell.scored else "-"
        scored = f"{cell.scored:,}" + " (stopped early)" * bool(cell.stopped_early)
        rows.append([cell.model, cell.benchmark, f"{cell.answered:,}/{cell.trials:,}", scored, rate])
    state = f"running, by {status.holder}" if status.holder else status.state
    left = "" if status.seconds_left is None else f", about {duration(status.seconds_left)} left"
    waiting = [
        f"{model}: {what} {status.starting[model]}" if model in status.starting else f"{model}: {what}."
        for model, what in status.models.items()
    ]
    lines = [
        *attempt_lines(status.attempt, not status.complete, status.currency),
        *waiting,
        f"{status.run}: {state}{left}.",
    ]
    return as_text([Table(rows, right=rows[0][2:]), "\n".join(lines)])
