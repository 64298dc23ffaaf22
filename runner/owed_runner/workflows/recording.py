"""All that an attempt writes besides its records: bundle, entry, config.toml, summary.json and log."""

import importlib.metadata
import logging
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from owed_loaders.errors import InputError
from owed_runner.checkpoint.attempts import AttemptEntry, EngineLaunch
from owed_runner.checkpoint.retry import patiently
from owed_runner.checkpoint.run import Run
from owed_runner.checkpoint.run_file import mark_as_run
from owed_runner.planning.cells import Matrix
from owed_runner.planning.options import Options
from owed_runner.planning.standing import Standing, stand
from owed_runner.plugins.isolation import Processes
from owed_runner.results.summary import CellSummary, Summary, summarise_attempt, summarise_cell, summary_of
from owed_runner.running.progress import Progress
from owed_runner.workflows import run_log
from owed_runner.workflows.bundling import pins_of, save_bundle
from owed_runner.workflows.planning import Planned

_CONFIG, _SUMMARY = "config.toml", "summary.json"
_PATIENCE = 30.0
log = logging.getLogger("owed")


def claim_folder(run: Run) -> None:
    """Make the folder a run, unless that would overwrite someone's files."""
    if not run.exists and not run.attempts.entries:
        for name in (_CONFIG, _SUMMARY, run_log.NAME):
            if run.store.get(name) is not None:
                raise InputError(
                    f"{run.location} is not a run, and a run would overwrite its {name}. Choose another folder."
                )
    mark_as_run(run.store)


class Recording:
    """Making one records the attempt, which must come before it buys anything."""

    def __init__(self, matrix: Matrix, run: Run, planned: Planned, options: Options, journal: run_log.RunLog) -> None:
        self._matrix, self._run, self._planned, self._journal = matrix, run, planned, journal
        self._limit = options.limit
        cells = [
            replace(work.cell.entry, to_infer=cell.to_infer, to_grade=cell.to_grade, reasons=cell.reasons)
            for work, cell in zip(planned.work.cells, planned.document.cells, strict=True)
        ]
        run.task_lists.save([work.cell.benchmark.tasks.digests for work in planned.work.cells])
        entry = AttemptEntry(
            number=0,
            started=_now(),
            bundle=save_bundle(matrix, run.store),
            cells=cells,
            sweep_cells=[(cell.model.name, cell.benchmark.name) for cell in matrix.cells],
            pins=pins_of(matrix),
            infrastructure=matrix.sweep.section.infrastructure,
            owed_version=importlib.metadata.version("owed"),
            limit=options.limit,
            retry_failed=options.retry_failed,
        )
        self.entry = run.attempts.begin(entry, after=int(run.checkpoint.index.attempt.max()))
        log.debug("Attempt %d, with this plan:\n%s", self.entry.number, planned.document)
        run.store.put(_CONFIG, matrix.sweep.text.encode())
        if planned.work.any:  # If this attempt is killed, the last one's summary must not stand for this sweep.
            self._write_summary(
                planned.standings, [summarise_cell(each, run.checkpoint, None) for each in planned.standings]
            )
        self.save_log()

    def save_log(self) -> None:
        self._journal.save(self._run.store, self.entry.number)

    def note_launches(self, progress: Progress) -> None:
        if (launched := self._launched(progress)) != self.entry.launched:
            entry = replace(self.entry, launched=launched)
            self._run.attempts.update(entry)
            self.entry = entry

    def end(self, progress: Progress, stopped: str | None, processes: Processes, owns_run: bool) -> Summary:
        """Close the entry, store the whole sweep's summary, and give that of the selection."""
        reasons = [
            *([stopped] if stopped else []),
            *(f"{name} stopped: {why}" for name, why in progress.stopped.items()),
        ]
        self.entry = replace(
            self.entry,
            ended=_now(),
            stopped="\n".join(reasons) or None,
            launched=self._launched(progress),
            inferred=progress.inferred,
            graded=progress.graded,
            judged=progress.judged,
        )
        patiently(lambda: self._run.attempts.update(self.entry), _PATIENCE)
        checkpoint, standings = self._run.checkpoint, self._planned.standings
        checkpoint.refresh()
        if checkpoint.index is not standings[0].index:
            standings = stand(self._matrix.cells, checkpoint.index)
        whole = {each: summarise_cell(each, checkpoint, processes) for each in standings}
        checkpoint.mark_damage()
        log.debug("Attempt %d ended: %d inferred, %d graded.", self.entry.number, progress.inferred, progress.graded)
        if owns_run:
            self._write_summary(standings, list(whole.values()))
            self.save_log()
        selected = {work.cell for work in self._planned.work.cells}
        shown = [each.first(self._limit) for each in standings if each.cell in selected]
        cells = [whole.get(each) or summarise_cell(each, checkpoint, processes) for each in shown]
        return summary_of(self._run.location, summarise_attempt(self.entry, standings), cells)

    def _launched(self, progress: Progress) -> list[EngineLaunch]:
        return [progress.launched[name] for name in self._matrix.models if name in progress.launched]

    def _write_summary(self, standings: Sequence[Standing], cells: Sequence[CellSummary]) -> None:
        summary = summary_of(self._run.location, summarise_attempt(self.entry, standings), cells)
        data = msgspec.json.format(msgspec.json.encode(summary)) + b"\n"
        patiently(lambda: self._run.store.put(_SUMMARY, data), _PATIENCE)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
