"""Notices a sampled cell whose repeats are copies of each other, as when a server replays its random numbers.

The digests in the checkpoint's index show which replies are identical. Honest samples agree too where there is little
to say, so those replies are discounted. Where the index can't tell which they are, a few are read from one segment.
"""

import numpy as np
from numpy.typing import NDArray

from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.models.engines.sampling_rules import normalise
from owed_runner.models.outcome import read_payload
from owed_runner.planning.cells import Cell
from owed_runner.planning.plan import CellState
from owed_runner.records.keys import Positions

_SHORT_TOKENS = 16
_BARE_CHARACTERS = 12
_MOST_READ = 100
_LEAST_SUSPECT_SHARE = 0.1
"""If fewer of a cell's possible copies than this are suspect, they say nothing about the cell."""


def copies_warning(state: CellState, checkpoint: Checkpoint) -> str | None:
    """The warning for a cell whose repeats should be independent samples and are mostly identical, or None."""
    cell = state.cell
    if cell.repeats == 1 or not _is_sampled(cell):
        return None
    tasks, records, replies = _sorted_replies(state)
    # A group is the trials of one task that got the same reply.
    firsts = np.flatnonzero((np.diff(tasks, prepend=-1) != 0) | (replies != np.roll(replies, 1)))
    sizes, per_task = np.diff(firsts, append=len(tasks)), np.bincount(tasks)
    compared, identical = int(per_task[per_task > 1].sum()), int(sizes[sizes > 1].sum())
    # Among many honest repeats, most may have a twin by chance. So half of all but each task's first must be copies.
    copies, possible = len(tasks) - len(sizes), len(tasks) - np.count_nonzero(per_task)
    if 2 * identical <= compared or 2 * copies < possible:
        return None

    short = state.index.completion_tokens[records[firsts]] <= _SHORT_TOKENS
    # A stock phrase, such as "The answer is B.", is one that other tasks got too. One for every task is no choice.
    _, phrases, tasks_per_phrase = np.unique(replies[firsts], return_inverse=True, return_counts=True)
    stock = short & (tasks_per_phrase[phrases] > 1) & (len(tasks_per_phrase) > 1)
    unclear = short & ~stock & (sizes > 1)
    bare = (sizes - 1)[unclear].sum() * _bare_share(records[firsts[unclear]], checkpoint)
    natural = (sizes - 1)[stock].sum() + bare
    suspect = copies - natural
    if suspect < max(2, _LEAST_SUSPECT_SHARE * possible, (possible - natural) / 2):
        return None
    return (
        f"{cell.name}: the repeats are mostly identical: {identical:,} of {compared:,} replies are word for word those "
        f"of another repeat. If they are copies, pass@k, pass^k and the majority vote mean little. {_advice(cell)}"
    )


def _is_sampled(cell: Cell) -> bool:
    """With no temperature the server decides, and most servers sample."""
    model, sampling = cell.solver.model, normalise(cell.solver.identity.sampling)
    generates = bool(model and model.is_served and not cell.benchmark.section.likelihood)
    return generates and sampling.get("temperature") != 0 and sampling.get("top_k") != 1


def _sorted_replies(state: CellState) -> tuple[Positions, Positions, NDArray[np.uint64]]:
    """For each trial with a reply: its task, its record, and half its digest. A task's equal replies are adjacent."""
    repeats = state.cell.repeats
    replies = state.index.digest[state.answers].view(np.uint64)[::2]
    order = (replies.reshape(-1, repeats).argsort(axis=1) + np.arange(0, len(replies), repeats)[:, None]).ravel()
    trials = order[state.replied[order]]
    return trials // repeats, state.answers[trials], replies[trials]


def _bare_share(records: Positions, checkpoint: Checkpoint) -> float:
    """The share of these replies that are one short word or number, estimated from the segment that has most of them.

    Token counts can't tell: some servers give none, and some tokenizers take one for each digit.
    """
    if not len(records):
        return 0
    segments = checkpoint.index.segment[records]
    sample = records[segments == np.bincount(segments).argmax()][:_MOST_READ]
    replies = [read_payload(payload).reply for payload in checkpoint.payloads_at(sample) if payload]
    texts = [f"{reply.reasoning or ''} {reply.text}".strip() for reply in replies if reply]
    return sum(len(text) <= _BARE_CHARACTERS and len(text.split()) <= 1 for text in texts) / max(1, len(texts))


def _advice(cell: Cell) -> str:
    sampling = normalise(cell.solver.identity.sampling)
    if "seed" in sampling:
        return (
            "Check that the server neither ignores the seed nor caches replies. "
            "To draw them anew, change sampling.seed and run with --reinfer."
        )
    unset = "sampling.seed" if "temperature" in sampling else "sampling.temperature and sampling.seed"
    return f"To draw them anew, each with a seed of its own, set {unset} and run with --reinfer."
