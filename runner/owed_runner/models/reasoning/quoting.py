"""Finds tags and tokens in a reply, and tells which are only mentioned: quoted, in code, or as words of a sentence."""

import bisect
import re
from functools import cached_property

_LONGEST_MARK = 80
_REACH = 400
"""How far along its line a mark's quotes are looked for, which keeps a reply full of marks cheap."""
_QUOTES = (("`", "`"), ('"', '"'), ("'", "'"), ("\u201c", "\u201d"), ("\u2018", "\u2019"))
_BEFORE_OPENING_QUOTE = re.compile(r"(?:^|[\s(\[{=,:+*])(?:[rfb]{0,2}|`)\Z")
_WORD_BEFORE = re.compile(r"(?:[^\W\d]|[,:]) [*(]*\Z")
_SENTENCE_GOES_ON = re.compile(r"[*)]*(?:[.,;:!?)](?!\w)| +[a-z=(])")
_FENCE = re.compile(r"```+(\w{0,20}(?:\n|\Z))?")
_ELEMENT = re.compile(r"\s*(?:<[?!][^>]*>\s*)*<([\w:.-]+)[\s>]")


def marks_in(text: str, first: str, pattern: re.Pattern[str]) -> list[re.Match[str]]:
    """Every match of a pattern that starts with the character `first`, which `str.find` skips to far more quickly."""
    start = text.find(first)
    return list(pattern.finditer(text, start, text.rfind(first) + _LONGEST_MARK)) if start >= 0 else []


class Quoting:
    """Tells which marks in one text are only mentioned. Its methods take a mark's start and end positions."""

    def __init__(self, text: str) -> None:
        self._text, self._since = text, 0
        self._document_end: int | None = None

    def restart_at(self, position: int) -> None:
        """Forget the text before this position, as when the answer starts there."""
        self._since, self._document_end = position, None

    def is_mentioned(self, start: int, end: int) -> bool:
        return self.is_quoted(start, end) or self.is_in_sentence(start, end) or self.is_fenced(start, end)

    def is_quoted(self, start: int, end: int) -> bool:
        """Whether the nearest quote or backtick before it on its line opens, and the nearest after it closes."""
        before = self._text[max(self._since, start - _REACH) : start].rpartition("\n")[2]
        after = self._text[end : end + _REACH].partition("\n")[0]
        for opening, closing in _QUOTES if before and after else ():
            left, right = before.rfind(opening), after.find(closing)
            if (
                min(left, right) >= 0
                and _BEFORE_OPENING_QUOTE.search(before, max(0, left - 3), left)
                and not (after[right + 1 : right + 2].isalnum() or after.startswith("```", right))
            ):
                return True
        return False

    def is_in_sentence(self, start: int, end: int) -> bool:
        """Whether a word comes before it, and the sentence goes on after it or the text ends there."""
        follows_word = _WORD_BEFORE.search(self._text, max(0, start - 5), start)
        return bool(follows_word) and (end == len(self._text) or self.sentence_goes_on(end))

    def sentence_goes_on(self, end: int) -> bool:
        return bool(_SENTENCE_GOES_ON.match(self._text, end))

    def is_fenced(self, start: int, end: int) -> bool:
        """Whether it is in a block of code. Reasoning often leaves a fence open, so one counts only if it is closed."""
        if end > self._last_backtick:
            return False
        return self.follows_open_fence(start) and not self.follows_open_fence(len(self._text))

    def follows_open_fence(self, start: int) -> bool:
        return (bisect.bisect(self._fences, start) - bisect.bisect_left(self._fences, self._since)) % 2 == 1

    def is_in_document(self, start: int) -> bool:
        """Whether the text is XML or HTML, and this is inside its first element."""
        if self._document_end is None:
            element = _ELEMENT.match(self._text, self._since)
            self._document_end = self._text.find(f"</{element[1]}>", self._since) if element else -1
        return start < self._document_end

    @cached_property
    def _last_backtick(self) -> int:
        return self._text.rfind("`")

    @cached_property
    def _fences(self) -> list[int]:
        """Where each fence starts. Backticks that neither start nor end their line only mention a fence."""
        text = self._text
        return [
            fence.start()
            for fence in marks_in(text, "`", _FENCE)
            if fence[1] is not None or text[max(0, fence.start() - 16) : fence.start()].rstrip(" \t")[-1:] in "\n"
        ]
