"""The `boxed` extractor: what the last `\\boxed{…}` of a reply holds."""

import re

from owed_runner.grading.patterns import lazy_pattern

_BOX = lazy_pattern(
    r"\\(?:boxed|fbox|framebox)(?:\s*+\{(?!\s*+\})|\s++(-?\d++(?:\.\d++)?|[A-Za-z])(?![\w\\{^/])|\s*+\Z)"
)
_BRACE = lazy_pattern(r"\\.|[{}]", re.DOTALL)
_DECORATION = lazy_pattern(
    r"\\(?:(?:textcolor|colorbox)\s*+(?:\[\w+\])?\{[^{}]*\}|color\s*+(?:\[\w+\])?\{[^{}]*\}|bbox(?:\[[^\]]*\])?"
    r"|(?:boxed|fbox|framebox|underline|boldsymbol|bm|pmb|math(?:bf|it|sf|tt)|(?:display|text|script)style"
    r"|bf|it|[lL]arge|LARGE|[hH]uge|small)(?![A-Za-z]))\s*+(\{)?"
)
_NUMBER = lazy_pattern(r"(?:\\textbf\s*+\{\s*+)?(-?\d[\d.,/]*)\s*+\}?")
_MOST_DECORATIONS = 200


def boxed(text: str) -> str | None:
    """Return the content of the last box. An empty box is ignored, since it only quotes the prompt.

    None if the last box is cut off, because an earlier one is then no longer the answer. A number loses its colour and
    its style. Anything else is left as it is, since a target may be written with the same commands.
    """
    boxes = list(_BOX.finditer(text))
    if not boxes:
        return None
    box = boxes[-1]
    if box[1]:
        return box[1]
    if (end := closing_brace(text, box.end())) is None:
        return None
    content = text[box.end() : end].strip()
    number = _NUMBER.fullmatch(undecorated(content).strip()) if "\\" in content else None
    return number[1] if number else content


def closing_brace(text: str, start: int) -> int | None:
    """Return the position of the brace that closes the group whose content begins at `start`."""
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if not depth:
            return brace.start()
    return None


def undecorated(latex: str) -> str:
    """Remove the commands that only set a colour, a weight, a size or a frame."""
    for _ in range(_MOST_DECORATIONS):
        if not (found := _DECORATION.search(latex)):
            break
        before, end = latex[: found.start()], closing_brace(latex, found.end()) if found[1] else None
        # Otherwise a command just before the decoration would merge with the text after it.
        before += " " * bool(re.search(r"\\[A-Za-z]+$", before[-20:]))
        if end is None or before.endswith(("^", "_")):
            latex = before + (found[1] or "") + latex[found.end() :]
        else:
            latex = before + latex[found.end() : end] + latex[end + 1 :]
    return latex
