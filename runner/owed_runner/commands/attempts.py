"""`owed attempts`: lists a run's attempts and discards. It loads no task and runs no plug-in."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from owed_loaders.errors import count, listing
from owed_runner.checkpoint import lease
from owed_runner.checkpoint.attempts import AttemptEntry, EngineLaunch
from owed_runner.checkpoint.checkpoint import Index
from owed_runner.checkpoint.discards import Discards
from owed_runner.display.document import Block, BulletList, Table, as_text, one_line
from owed_runner.lifecycle.opening import Target, run_or_tuning
from owed_runner.planning.cost import duration, money
from owed_runner.records.record import Status
from owed_runner.results.attempt_summary import flags_of
from owed_runner.results.render import amount
from owed_runner.results.spending import Spending, spending_of

_HEADINGS = ["attempt", "started (UTC)", "took", "inferred", "graded", "judged", "tokens", "GPU-hours", "cost"]
_LONGEST_NOTE = 60


@dataclass(frozen=True)
class ListedAttempt:
    """One attempt: how it was started, what it bought, and why."""

    number: int
    started: str
    ended: str | None
    flags: list[str]
    inferred: int
    graded: int
    """This and `judged` can lag behind for an attempt that has not ended."""
    judged: int
    discarded: int
    """How many of its answers are set aside now."""
    launched: list[EngineLaunch]
    usage: Spending
    currency: str
    reasons: list[str]
    """Why work was owed, as its plan said."""
    stopped: str | None
    bundle: str
    owed_version: str


@dataclass(frozen=True)
class ListedDiscard:
    """One `owed discard`, which came after the attempt `after`."""

    number: int
    time: str
    after: int
    undo: bool
    answers: int
    flags: list[str]
    reason: str | None
    by_outcome: bool


@dataclass(frozen=True)
class History:
    """What `owed attempts --json` prints. Both lists are oldest first."""

    run: str
    attempts: list[ListedAttempt]
    discards: list[ListedDiscard]

    def __str__(self) -> str:
        if not self.attempts:
            return f"{self.run} has had no attempt."
        blocks: list[Block] = [Table([[*_HEADINGS, "flags", "notes"], *map(_row, self.attempts)], _HEADINGS[2:])]
        blocks += [BulletList("Discards:", list(map(_discard_line, self.discards)))] * bool(self.discards)
        return as_text(blocks)


def history_of(target: Target) -> History:
    run = run_or_tuning(target)
    discards, entries = run.checkpoint.discards, run.attempts.entries
    if discards:
        run.checkpoint.set_discards(Discards())
    index = run.checkpoint.index
    answers = set(index.discard_ids(np.flatnonzero(index.is_answer[:-1]))) if discards else set()
    discarded = Counter(each.attempt for each in discards.records if each in answers)
    running = entries[0].number if entries and not entries[0].ended and lease.live_holder(run.store) else None
    return History(
        run.location,
        [_listed(each, index, discarded[each.number], each.number == running) for each in reversed(entries)],
        [
            ListedDiscard(**{name: getattr(each, name) for name in ListedDiscard.__annotations__})
            for each in discards.entries
        ],
    )


def _listed(entry: AttemptEntry, index: Index, discarded: int, is_running: bool) -> ListedAttempt:
    inferred, stopped = entry.inferred, entry.stopped
    if not entry.ended:
        own = np.flatnonzero((index.attempt == entry.number) & index.is_answer & (index.status <= Status.TIMEOUT.code))
        inferred = len(np.unique(index.key[own[~index.was_shortened(own)]]))
        stopped = "it is still running" if is_running else "it was killed"
    return ListedAttempt(
        number=entry.number,
        started=entry.started,
        ended=entry.ended,
        flags=flags_of(entry),
        inferred=inferred,
        graded=entry.graded,
        judged=entry.judged,
        discarded=discarded,
        launched=entry.launched,
        usage=spending_of(entry.usage.values()),
        currency=entry.currency,
        reasons=list(dict.fromkeys(reason for cell in entry.cells for reason in cell.reasons)),
        stopped=stopped,
        bundle=entry.bundle,
        owed_version=entry.owed_version,
    )


def _row(attempt: ListedAttempt) -> list[str]:
    started, used = datetime.fromisoformat(attempt.started), attempt.usage
    tokens = used.prompt_tokens + used.completion_tokens
    return [
        str(attempt.number),
        f"{started:%Y-%m-%d %H:%M:%S}",
        duration((datetime.fromisoformat(attempt.ended) - started).total_seconds()) if attempt.ended else "",
        f"{attempt.inferred:,}",
        f"{attempt.graded:,}",
        f"{attempt.judged:,}" if attempt.judged else "",
        f"{tokens:,}" if tokens else "",
        amount(used.gpu_hours) if used.gpu_hours else "",
        money(used.money, attempt.currency) if used.money else "",
        " ".join(map(_shortened, attempt.flags)),
        "; ".join(_notes(attempt)),
    ]


def _notes(attempt: ListedAttempt) -> Iterator[str]:
    if attempt.discarded:
        yield f"{attempt.discarded:,} discarded"
    if attempt.stopped:
        yield _shortened(attempt.stopped)
    if attempt.reasons:
        yield listing(map(_shortened, attempt.reasons), 2)


def _discard_line(entry: ListedDiscard) -> str:
    when = f"{datetime.fromisoformat(entry.time):%Y-%m-%d %H:%M:%S}, after attempt {entry.after}"
    what = f"{count(entry.answers, 'answer')} {'brought back' if entry.undo else 'discarded'}"
    flags = f" ({' '.join(entry.flags)})" if entry.flags else ""
    return f"{when}: {what}{flags}{f': {entry.reason}' if entry.reason else ''}"


def _shortened(text: str) -> str:
    line = one_line(text)
    return line if len(line) <= _LONGEST_NOTE else f"{line[: _LONGEST_NOTE - 1]}…"
