"""`owed report` and `owed export`: the whole sweep, held against the checkpoint."""

import dataclasses
from collections.abc import Iterator

from owed_runner.planning.standing import stand
from owed_runner.plugins.isolation import Processes
from owed_runner.results.summary import Summary, summarise_attempt, summarise_cell, summary_of
from owed_runner.results.trials import TrialRow, trial_rows
from owed_runner.workflows.opening import Target, opened


def report(target: Target) -> Summary:
    with opened(_file_or_bundle(target)) as (matrix, run), Processes() as processes:
        standings = stand(matrix.cells, run.checkpoint.index)
        attempt = summarise_attempt(next(iter(run.attempts.entries), None), standings)
        return summary_of(
            run.location, attempt, [summarise_cell(each, run.checkpoint, processes) for each in standings]
        )


def exported_rows(target: Target) -> Iterator[TrialRow]:
    """Bad input is raised here, and not at the first row."""
    with opened(_file_or_bundle(target)) as (matrix, run):
        standings = stand(matrix.cells, run.checkpoint.index)
    return (row for standing in standings for row in trial_rows(standing, run.checkpoint))


def _file_or_bundle(target: Target) -> Target:
    return dataclasses.replace(target, resume=target.names_a_run)
