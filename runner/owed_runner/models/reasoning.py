"""Telling a reply's reasoning from its answer."""

import re

_THINKING = re.compile(r"<think>(.*?)(?:</think>\s*|\Z)", re.DOTALL)


def split_reasoning(content: str) -> tuple[str, list[str]]:
    """The content without its `<think>` blocks, and the text of each block."""
    if "think>" not in content:
        return content, []
    before, closed, _ = content.partition("</think>")
    if closed and "<think>" not in before:  # The chat template opened the tag.
        content = f"<think>{content}"
    return _THINKING.sub("", content), _THINKING.findall(content)
