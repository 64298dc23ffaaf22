"""The reply that a server would have given for these tokens, which is needed for one that is cut or continued."""

import bisect
import itertools
from collections.abc import Sequence

from msgspec.structs import replace

from owed_runner.models.reasoning import began_inside_block, split_reasoning
from owed_runner.models.reply import Reply
from owed_runner.models.reply_tokens import Pieces, Splitting
from owed_runner.models.request import before_stop


def rewritten(reply: Reply, pieces: Pieces, ids: Sequence[int], splitting: Splitting, stops: Sequence[str]) -> Reply:
    """The reply with these tokens in place of its own. If they hold a stop string, it ends there."""
    if (count := tokens_until_stop(pieces, stops)) is not None:
        pieces, reply = pieces.first(count), replace(reply, finish_reason="stop")
    reply = with_written(reply, before_stop(pieces.written(), stops), splitting)
    return replace(reply, completion_tokens=len(pieces.texts)).with_tokens(pieces, ids, splitting)


def with_written(reply: Reply, written: str, splitting: Splitting) -> Reply:
    """The reply with its text and reasoning taken from all that the model wrote."""
    text, blocks = (written, []) if splitting.verbatim else split_reasoning(written)
    reasoning, began_inside = "\n".join(filter(None, blocks)) or None, began_inside_block(written, blocks)
    if splitting.opened and (reply.truncated or splitting.parsed) and text and not (reasoning or began_inside):
        text, reasoning, began_inside = "", text, True
    return replace(
        reply,
        text=text,
        reasoning=reasoning,
        began_in_reasoning=began_inside and not splitting.parsed,
        carried=reply.carried if reasoning else None,
        tokens=None,
    )


def tokens_until_stop(pieces: Pieces, stops: Sequence[str]) -> int | None:
    """How many tokens it takes to complete a stop string, or None if none is there."""
    written = "".join(pieces.texts) if stops else ""
    if not (ends := [at + len(stop) for stop in stops if (at := written.find(stop)) >= 0]):
        return None
    return bisect.bisect_left(list(itertools.accumulate(map(len, pieces.texts))), min(ends)) + 1
