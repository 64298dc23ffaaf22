"""The functions that read a run without changing it: `report`, `export`, `show` and `checkout`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack, overload

from owed.api.arguments import Location, SweepOrRun, check_keywords, several, target_of
from owed_loaders.errors import InputError
from owed_runner.commands import report as reporting
from owed_runner.commands.checkout import Checkout
from owed_runner.commands.checkout import checkout as _checkout
from owed_runner.lifecycle.opening import Target
from owed_runner.planning.options import Options
from owed_runner.results.cell_rows import CellRow
from owed_runner.results.export import Exported, Table, writer_for
from owed_runner.results.output import local_path
from owed_runner.results.show import Shown
from owed_runner.results.summary import Summary
from owed_runner.results.trackers.sync import Tracked
from owed_runner.results.trials import Filter, TrialRow

if TYPE_CHECKING:
    from owed_runner.tuning.report import Tuning


class TrialFlags(TypedDict, total=False):
    """The flags that `export` and `show` share."""

    output_dir: Location | None
    set: str | Sequence[str]
    model: str | Sequence[str]
    benchmark: str | Sequence[str]
    id: str | int | Sequence[str | int]
    group: str | Sequence[str]
    status: str | Sequence[str]
    passed: bool
    wrong: bool
    truncated: bool
    unparsed: bool
    disagree: bool
    search: str | None


def report(
    run: SweepOrRun,
    *,
    html: Location | None = None,
    lm_eval: Location | None = None,
    output_dir: Location | None = None,
    set: str | Sequence[str] = (),
) -> "Summary | Tuning":
    """Summarize the whole sweep from the checkpoint. `run` is a sweep file, or a run's folder or URL.

    With `html`, it also writes the report there as one page. With `lm_eval`, it also writes lm-eval's results
    files into that folder. For a tuning run, it returns a Tuning.
    """
    from owed_runner.lifecycle.opening import tuning_store

    target, page = target_of(run, False, output_dir, set), None if html is None else local_path(html, "--html")
    if store := tuning_store(target):
        from owed_runner.tuning import command

        if lm_eval is not None:
            raise InputError(f"--lm-eval: {store.location} is a tuning, which has no benchmark with lm_eval. Drop it.")
        return command.report(target, store, page)
    return reporting.report(target, page, None if lm_eval is None else local_path(lm_eval, "--lm-eval"))


@overload
def export(
    run: SweepOrRun, *, limit: int | None = None, summary: Literal[False] = False, **flags: Unpack[TrialFlags]
) -> Table[TrialRow]: ...
@overload
def export(
    run: SweepOrRun, *, limit: int | None = None, summary: Literal[True], **flags: Unpack[TrialFlags]
) -> Table[CellRow]: ...
@overload
def export(
    run: SweepOrRun, output: Location, *, limit: int | None = None, summary: bool = False, **flags: Unpack[TrialFlags]
) -> Exported: ...
@overload
def export(
    run: SweepOrRun, output: Location | None = None, *, limit: int | None = None, to: str, **flags: Unpack[TrialFlags]
) -> Tracked: ...
def export(
    run: SweepOrRun,
    output: Location | None = None,
    *,
    limit: int | None = None,
    summary: bool = False,
    to: str | None = None,
    **flags: Unpack[TrialFlags],
) -> Table[TrialRow] | Table[CellRow] | Exported | Tracked:
    """Iterate over one row for each trial, or write the rows to `output` (.jsonl, .csv or .parquet).

    With `summary` there is one row for each cell. With `to`, the scores are logged to "wandb" or "mlflow" instead.
    """
    if to is not None:
        if output is not None:
            raise InputError("--to and --output both say where the export goes. Drop one.")
        return reporting.track(*_select_cells(run, limit, flags, "--to"), to)
    if output is None:
        return export_table(run, limit, summary, flags)
    path = local_path(output, "--output")
    return writer_for(path)(export_table(run, limit, summary, flags, path))


def export_table(
    run: SweepOrRun, limit: int | None, summary: bool, flags: TrialFlags, output: Path | None = None
) -> Table[TrialRow] | Table[CellRow]:
    """The rows of `export` with their columns, which the command line prints."""
    if summary:
        return reporting.exported_cells(*_select_cells(run, limit, flags, "--summary"), output)
    return reporting.exported_trials(*select_trials(run, limit, flags), output)


def show(run: SweepOrRun, *, limit: int = 10, **flags: Unpack[TrialFlags]) -> Shown:
    """The first `limit` trials that match, task by task, and how many match."""
    if limit < 1:
        raise InputError("--limit must be 1 or more.")
    return reporting.show(*select_trials(run, None, flags), limit)


def checkout(
    run: SweepOrRun,
    folder: Location,
    *,
    attempt: int | None = None,
    bundle: str | None = None,
    output_dir: Location | None = None,
) -> Checkout:
    """Unpack the run's latest bundle into a new or empty folder."""
    target = dataclasses.replace(target_of(run, True, output_dir, ()), bundle=bundle)
    return _checkout(target, local_path(folder, "FOLDER"), attempt)


def select_trials(run: SweepOrRun, limit: int | None, flags: TrialFlags) -> tuple[Target, Options, Filter]:
    check_keywords(flags, TrialFlags)
    ids = flags.get("id", ())
    wanted = Filter(
        ids=[str(each) for each in ([ids] if isinstance(ids, str | int) else ids)],
        groups=several(flags.get("group", ())),
        statuses=several(flags.get("status", ())),
        passed=flags.get("passed", False),
        wrong=flags.get("wrong", False),
        truncated=flags.get("truncated", False),
        unparsed=flags.get("unparsed", False),
        disagree=flags.get("disagree", False),
        search=flags.get("search"),
    )
    options = Options(several(flags.get("model", ())), several(flags.get("benchmark", ())), limit)
    return target_of(run, False, flags.get("output_dir"), flags.get("set", ())), options, wanted


def _select_cells(run: SweepOrRun, limit: int | None, flags: TrialFlags, flag: str) -> tuple[Target, Options]:
    """For a `flag` that works on whole cells. A score of only the trials that a filter keeps would mislead."""
    target, options, _ = select_trials(run, limit, flags)
    for name, value in flags.items():
        if name not in ("output_dir", "set", "model", "benchmark") and (value or type(value) is int):
            raise InputError(
                f"{flag} gives the scores of whole cells, and --{name} chooses trials. Drop one. "
                "--model and --benchmark choose cells."
            )
    return target, options
