"""Tells a reply's answer from its reasoning, for servers that send both as one text.

Models mark their reasoning with tags (tags.py), or write it to a channel of its own (channels.py). What is left may
still hold tokens of the chat format (control_tokens.py). All three leave a mark alone if the text only mentions it
(quoting.py). A reply that was cut off may show no mark at all, if its prompt opened the block (open_blocks.py,
which reads chat_template.py).
"""

from collections.abc import Sequence

from owed_runner.models.reasoning import channels, tags
from owed_runner.models.reasoning.control_tokens import strip_control_tokens


def split_reasoning(content: str) -> tuple[str, list[str]]:
    """The answer in a reply's content, and the text of each block of reasoning.

    Splitting the answer again changes nothing, so this can also be applied to the text of a stored reply.
    """
    text, blocks = content, list[str]()
    while _may_have_marks(text):
        if channels.starts_with_header(text):
            split = channels.split(text) or tags.split(text)
        else:
            split = tags.split(text) or channels.split(text)
        if split:
            text = split[0]
            blocks += split[1]
        elif (stripped := strip_control_tokens(text)) != text:
            text = stripped
        else:
            break
    return text, blocks


def began_inside_block(content: str, blocks: Sequence[str]) -> bool:
    """Whether the first of the blocks that `split_reasoning` found in this content has no opening mark."""
    if not blocks:
        return False
    return content.startswith(blocks[0]) if blocks[0].strip() else tags.starts_with_closing_mark(content)


def _may_have_marks(text: str) -> bool:
    """A quick test, which spares most answers the search."""
    return "<" in text or "[" in text or "◁" in text or "analysis" in text or "assistant" in text
