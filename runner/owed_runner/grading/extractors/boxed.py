"""The `boxed` extractor: what the last `\\boxed{…}` of a reply holds."""

import re

from owed_runner.grading.patterns import lazy_pattern

_BOX = lazy_pattern(
    r"\\(?:boxed|fbox|framebox)(?:\s*+\{(?!\s*+\})|\s++(-?\d++(?:\.\d++)?|[A-Za-z])(?![\w\\{^/])|\s*+\Z)"
)
_BRACE = lazy_pattern(r"\\.|[{}]", re.DOTALL)


def boxed(text: str) -> str | None:
    """Return the content of the last box. An empty box is ignored, since it only quotes the prompt.

    None if the last box is cut off, because an earlier one is then no longer the answer.
    """
    boxes = list(_BOX.finditer(text))
    return _content(boxes[-1]) if boxes else None


def _content(box: re.Match[str]) -> str | None:
    """Read up to the brace that closes the box."""
    if box[1]:
        return box[1]
    depth = 1
    for brace in _BRACE.finditer(box.string, box.end()):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if not depth:
            return box.string[box.end() : brace.start()].strip()
    return None
