"""What the last `\\boxed{…}` holds."""

import re

from owed_runner.grading.patterns import later

_BOX = later(r"\\(?:boxed|fbox|framebox)(?:\s*+\{(?!\s*+\})|\s++(-?\d++(?:\.\d++)?|[A-Za-z])(?![\w\\{^/])|\s*+\Z)")
_BRACE = later(r"\\.|[{}]", re.DOTALL)


def boxed(text: str) -> str | None:
    """None if that box is cut off: an earlier one is no longer the answer. An empty box only quotes the prompt."""
    boxes = list(_BOX.finditer(text))
    return _content(boxes[-1]) if boxes else None


def _content(box: re.Match[str]) -> str | None:
    if box[1]:
        return box[1]
    depth = 1
    for brace in _BRACE.finditer(box.string, box.end()):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if not depth:
            return box.string[box.end() : brace.start()].strip()
    return None
