"""The text that `owed logs` and `--wait` show of a job, without repeating what was already shown.

The text is the job's own output, if its cluster keeps the output. Otherwise it is the run's stored log, with progress
lines made from the attempt's entry.
"""

import itertools
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from owed_loaders.store import Store
from owed_runner.checkpoint.attempts import Attempts
from owed_runner.checkpoint.job_file import JobFile
from owed_runner.display import markers
from owed_runner.jobs.backend import JobBackend, JobInfo
from owed_runner.lifecycle import run_log

Show: TypeAlias = Callable[[str], None]
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LAST_LINES = "The job's last lines:\n"
_SCORE_GRID = r" +\S.*\n(?:\S.*  .*\n)+\n"
"""The table of models by benchmarks, which some summaries begin with."""
_HEADINGS = " +".join(map(re.escape, markers.SUMMARY_HEADINGS)) + r"\b"
_STATE = f"{re.escape(markers.COMPLETE)}|{re.escape(markers.NOT_COMPLETE)}"
_CLOSING_LINE = rf"^.+: (?:{re.escape(markers.SELECTION_IS)})?(?:{_STATE})[.,].*\n?"
_SUMMARY = re.compile(
    rf"^(?:(?:{_SCORE_GRID})?{_HEADINGS}|(?<={re.escape(_LAST_LINES)}))(?s:.*?){_CLOSING_LINE}", re.MULTILINE
)
"""From the summary's first table to its closing line. A failed job's last lines may begin in the middle of it."""
_PROGRESS_SECONDS = 5.0
"""How often an attempt's entry is read. The driver updates the entry less often."""


@dataclass
class Tail:
    """Shows only the new part of a growing text, like `tail -f`, without colour codes."""

    show: Show | None
    seen: str = ""

    def take(self, text: str) -> str:
        """Show what is new, and return the whole text. A rewritten text is shown from its first changed line."""
        text = _COLOUR.sub("", text)
        if not self.seen.startswith(text):
            start = len(self.seen)
            if not text.startswith(self.seen):
                pairs = zip(self.seen.splitlines(keepends=True), text.splitlines(keepends=True), strict=False)
                start = sum(len(line) for line, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
            self.seen = text
            if self.show:
                self.show(text[start:])
        return text


class JobOutput:
    """Follows one job's output."""

    def __init__(self, submitted: JobFile, store: Store, backend: JobBackend, show: Show | None) -> None:
        self.submitted, self._store, self._backend, self._show = submitted, store, backend, show
        self._printed, self._stored, self._last_lines = Tail(show), Tail(show), Tail(show)
        self._progress, self._progress_due = "", 0.0

    def skip_stored_log(self) -> None:
        """Leave out what earlier attempts wrote."""
        self._stored.seen = Tail(None).take(stored_log(self._store))

    def take(self, info: JobInfo, stored_only: bool = False) -> str:
        """Show the new output, and return all the output so far."""
        has_output = not stored_only and info.status.state not in ("gone", "unknown")
        if has_output and (printed := self._backend.logs(info.status)) is not None:
            return self._printed.take(printed)
        if self._printed.seen:  # The output is lost with a preempted job's pods, and the stored log would repeat it.
            return self._printed.seen
        text = self._stored.take(stored_log(self._store))
        if self._show and info.status.state == "running":
            self._show_progress(self._show)
        # A job that is refused, or that crashes, has no chance to store why.
        if has_output and info.last_lines.strip():
            text += self._last_lines.take(f"{_LAST_LINES}{info.last_lines.rstrip()}\n")
        return text

    def _show_progress(self, show: Show) -> None:
        if time.monotonic() < self._progress_due:
            return
        attempts = Attempts(self._store)
        attempts.refresh()
        self._progress_due = time.monotonic() + _PROGRESS_SECONDS
        if (entry := attempts.latest) is None or entry.number <= self.submitted.after or entry.ended:
            return
        to_infer, to_grade = sum(cell.to_infer for cell in entry.cells), sum(cell.to_grade for cell in entry.cells)
        parts = [f"{entry.inferred:,}/{to_infer:,} inferred"] * bool(to_infer)
        parts += [
            f"{entry.graded:,}/{to_grade:,} graded",
            *(f"{name}: {state}" for name, state in entry.states.items()),
        ]
        if (line := f"{', '.join(parts)}\n") != self._progress:
            self._progress = line
            show(line)


def stored_log(store: Store) -> str:
    return (store.get(run_log.NAME) or b"").decode(errors="replace")


def without_summary(text: str) -> str:
    """Take out the summary that `owed run` prints at its end. A failed job's last lines may hold only part of it."""
    return _SUMMARY.sub("", text)
