"""`owed report` and `owed export`: the whole sweep, held against the checkpoint."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from owed_loaders.errors import InputError
from owed_runner.planning.standing import stand
from owed_runner.plugins.isolation import Processes
from owed_runner.results.summary import Summary, summarise_cell, summary_of
from owed_runner.results.trials import TrialRow, trial_rows
from owed_runner.workflows.opening import Target, opened


def report(target: Target) -> Summary:
    with opened(_file_or_bundle(target)) as (matrix, run), Processes() as processes:
        standings = stand(matrix.cells, run.checkpoint.index)
        cells = [summarise_cell(each, run.checkpoint, processes) for each in standings]
        return summary_of(run, standings, cells, next(iter(run.attempts.entries), None))


def exported_rows(target: Target, output: Path | None = None) -> Iterator[TrialRow]:
    """Bad input is raised here, and not at the first row."""
    with opened(_file_or_bundle(target)) as (matrix, run):
        standings = stand(matrix.cells, run.checkpoint.index)
        for name, section in matrix.sweep.section.benchmarks.items():
            inputs = [matrix.sweep.folder / each for each in (section.source, section.patches) if each]
            if output and os.path.realpath(output) in map(os.path.realpath, inputs):
                raise InputError(
                    f"{output} is an input of the benchmark {name}, and would be lost. Choose another name."
                )
    return (row for standing in standings for row in trial_rows(standing, run.checkpoint))


def _file_or_bundle(target: Target) -> Target:
    return dataclasses.replace(target, resume=target.names_a_run)
