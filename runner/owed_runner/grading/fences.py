"""Reads Markdown's fenced blocks as models really write them, and puts text in a fence for a prompt."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from owed_runner.grading.patterns import lazy_pattern

_FENCE = lazy_pattern(r"`{3,}|~{3,}")
_LANGUAGE = lazy_pattern(r"\s*+\{?\.?([\w+#-]*+)(?:\}|[:\s].*)?")
_PROSE_AFTER = lazy_pattern(r"\s|[.,;:!)]|[A-Z][a-z]*[ .,!]")
_LANGUAGE_IN_LINE = lazy_pattern(r"(?:(python3?|py|json)\b\s*)?(.*)", re.DOTALL)


class Block(NamedTuple):
    """A fenced block. `closed` is false if the text ended before the closing fence."""

    language: str
    text: str
    closed: bool = True


def blocks(text: str) -> Iterator[Block]:
    """Yield the text's fenced blocks, in order.

    A fence may open at the end of a line of prose, close at the end of a line of code, or open and close in one line.
    """
    lines = iter(text.replace("\r\n", "\n").split("\n"))
    for line in lines:
        if not (fence := _FENCE.search(line)):
            continue
        before, after = line[: fence.start()], line[fence.end() :]
        inside, closed, _ = after.partition(fence[0])
        if closed and (parts := _LANGUAGE_IN_LINE.match(inside)):
            if parts[2].strip():
                yield Block(parts[1] or "", parts[2].strip())
        elif (language := _LANGUAGE.fullmatch(after)) and not (before.strip() and len(after.split()) > 1):
            indent = 0 if before.strip(" \t-*.0123456789") else len(before)
            yield _read_block(lines, language[1].lower(), fence[0], indent)


def fenced(text: str) -> str:
    """Wrap the text in a fence that is longer than any inside it, so that the text can't close it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def _read_block(lines: Iterator[str], language: str, fence: str, indent: int) -> Block:
    """Consume lines up to the closing fence, and remove the indentation that a block has inside a list."""
    body: list[str] = []
    closed = False
    for line in lines:
        depth, code = len(line) - len(line.lstrip()), line.rstrip().rstrip(fence[0])
        # A fence that is indented further belongs to the code, as in a docstring.
        ends = line.rstrip().endswith(fence) and fence not in code
        closed = ends and (depth < indent + 4 or bool(code.strip())) and not code.lstrip().startswith("#")
        if not closed and depth < indent + 4 and line.lstrip().startswith(fence):
            closed, code = _PROSE_AFTER.match(line.lstrip().lstrip(fence[0])) is not None, ""
        body.append(code if closed else line)
        if closed:
            break
    shared = min([indent, *(len(line) - len(line.lstrip()) for line in body if line.strip())])
    return Block(language, trimmed("\n".join(line[shared:] for line in body)), closed)


def trimmed(code: str) -> str:
    """Remove blank lines at either end. The first line keeps its indentation."""
    return code[code.rfind("\n", 0, len(code) - len(code.lstrip())) + 1 :].rstrip()
