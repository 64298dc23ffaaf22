"""Notices a sampled cell whose repeats are copies of each other, as when a server replays its random numbers.

The digests in the checkpoint's index show which replies are identical. Honest samples agree too where there is little
to say, so those replies are discounted. Where the index can't tell which they are, a few are read from one segment.

An agent's digest also covers its files and how long its calls took, so it shows no copy. If its token counts suggest
copies, the transcripts of its first tasks are read and compared.
"""

import json

import numpy as np
from numpy.typing import NDArray

from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.models.engines.sampling_rules import normalise
from owed_runner.models.outcome import Payload, read_payload
from owed_runner.planning.cells import Cell
from owed_runner.planning.plan import CellState
from owed_runner.records import keys
from owed_runner.records.keys import Keys, Positions

_SHORT_TOKENS = 16
_BARE_CHARACTERS = 12
_MOST_READ = 100
_FEWEST_TASKS_READ = 4
_LEAST_SUSPECT_SHARE = 0.1
"""If fewer of a cell's possible copies than this are suspect, they say nothing about the cell."""


def copies_warning(state: CellState, checkpoint: Checkpoint) -> str | None:
    """The warning for a cell whose repeats should be independent samples and are mostly identical, or None."""
    cell = state.cell
    if cell.repeats == 1 or not _is_sampled(cell):
        return None
    if cell.solver.model and cell.solver.model.agent:
        state = state.first(max(_FEWEST_TASKS_READ, _MOST_READ // cell.repeats))
        digests, what = _digests_of_transcripts(state, checkpoint), "transcripts that were read"
    else:
        digests, what = state.index.digest[state.answers], "replies"
    if digests is None:
        return None
    tasks, records, replies = _sorted_replies(state, digests.view(np.uint64)[::2])
    firsts = _group_starts(tasks, replies)
    sizes, per_task = np.diff(firsts, append=len(tasks)), np.bincount(tasks)
    compared, identical = int(per_task[per_task > 1].sum()), int(sizes[sizes > 1].sum())
    # Many independent repeats often include identical pairs by chance. So also require that at least half of the
    # replies, not counting each task's first, are copies.
    copies, possible = len(tasks) - len(sizes), len(tasks) - np.count_nonzero(per_task)
    if 2 * identical <= compared or 2 * copies < possible:
        return None

    short = state.index.completion_tokens[records[firsts]] <= _SHORT_TOKENS
    # A stock phrase, such as "The answer is B.", is a short reply that other tasks got too. If every task got the same
    # reply, it doesn't count as one.
    _, phrases, tasks_per_phrase = np.unique(replies[firsts], return_inverse=True, return_counts=True)
    stock = short & (tasks_per_phrase[phrases] > 1) & (len(tasks_per_phrase) > 1)
    unclear = short & ~stock & (sizes > 1)
    bare = (sizes - 1)[unclear].sum() * _bare_share(records[firsts[unclear]], checkpoint)
    natural = (sizes - 1)[stock].sum() + bare
    suspect = copies - natural
    if suspect < max(2, _LEAST_SUSPECT_SHARE * possible, (possible - natural) / 2):
        return None
    return (
        f"{cell.name}: the repeats are mostly identical: {identical:,} of {compared:,} {what} are word for word those "
        f"of another repeat. If they are copies, pass@k, pass^k and the majority vote mean little. {_advice(cell)}"
    )


def _is_sampled(cell: Cell) -> bool:
    """Whether the cell's replies are sampled. No temperature counts as sampling, which is most servers' default."""
    model, sampling = cell.solver.model, normalise(cell.solver.identity.sampling)
    generates = bool(model and model.is_served and cell.benchmark.section.generates_text)
    generates &= any(each.is_one_reply for each in cell.solver.keyed_tasks) or not cell.benchmark.section.lm_eval
    return generates and sampling.get("temperature") != 0 and sampling.get("top_k") != 1


def _digests_of_transcripts(state: CellState, checkpoint: Checkpoint) -> Keys | None:
    """A digest of what the model said in each of an agent's trials. None if too few are even of the same length."""
    tasks, _, lengths = _sorted_replies(state, state.index.completion_tokens[state.answers].astype(np.uint64))
    if 2 * (len(tasks) - len(_group_starts(tasks, lengths))) < len(tasks) - len(np.unique(tasks)):
        return None
    payloads = checkpoint.payloads_at(state.answers)
    return keys.column(keys.text_digest(_said(read_payload(each)) if each else "") for each in payloads)


def _said(payload: Payload) -> str:
    """All that the model wrote for one answer. The ids of tool calls are left out, since the server makes them up."""
    if payload.trace is None:
        return f"{payload.reply.reasoning or ''} {payload.reply.text}".strip() if payload.reply else ""
    parts = []
    for turn in (each for each in payload.trace.transcript if "finish_reason" in each):
        calls = [json.dumps(call.get("function")) for call in turn.get("tool_calls") or ()]
        parts += [turn.get("reasoning"), turn.get("content"), *calls]
    return " ".join(filter(None, parts)).strip()


def _group_starts(tasks: Positions, replies: NDArray[np.uint64]) -> Positions:
    """Where each group starts. A group is the trials of one task that got the same reply."""
    return np.flatnonzero((np.diff(tasks, prepend=-1) != 0) | (replies != np.roll(replies, 1)))


def _sorted_replies(state: CellState, replies: NDArray[np.uint64]) -> tuple[Positions, Positions, NDArray[np.uint64]]:
    """For each trial with a reply: its task, its record, and its entry of `replies`, sorted within each task."""
    repeats = state.cell.repeats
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
    texts = [_said(read_payload(payload)) for payload in checkpoint.payloads_at(sample) if payload]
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
