"""Reasoning between an opening and a closing mark, such as `<think>` and `</think>`.

A block that is never closed runs to the end of the reply. A closing mark with no opening one ends a block that the
prompt opened, so all that comes before it is reasoning.
"""

import bisect
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from owed_runner.models.reasoning.quoting import Quoting, marks_in

_THINK = r"(?:think(?:ing)?|thought)"
_NAME = rf"(?:[a-z]{{1,12}}[:_|])?{_THINK}(?::\w{{1,20}})?"
_ONLY_FIRST = rf"(?i:{_THINK}(?:s|_process)?|reasoning|scratchpad|inner_monologue)"
"""Names that an answer may well use itself, so they mark reasoning only at the very start of a reply."""
_BAR = r"[|\uff5c]"
_OPENING_TOKENS = (
    rf"{_BAR}(?i:(?:begin|start)[_▁](?:of[_▁])?{_THINK}|(?:content_)?{_THINK}|inner_prefix){_BAR}>"
    r"|\|channel>thought|\|open\|>think<\|sep\|>"
)
_CLOSING_TOKENS = (
    rf"{_BAR}(?i:end[_▁](?:of[_▁])?{_THINK}|/{_THINK}|content(?:_text)?|inner_suffix){_BAR}>"
    r"|channel\|>|\|close\|>think<\|sep\|>"
)
_MARKS = {
    "<": re.compile(
        rf"<(?![^/|\uff5cA-Za-z])(?:(?P<closes>/)?(?:(?P<name>{_NAME})|(?P<first>{_ONLY_FIRST}))>"
        rf"|{_OPENING_TOKENS}|(?P<ends>{_CLOSING_TOKENS}))"
    ),
    "[": re.compile(
        r"\[(?:(?P<closes>/)?(?:(?P<name>THINK(?:ING)?|THOUGHT)|(?P<first>REASONING))"
        r"|unused16|(?P<ends>unused17|BEGIN FINAL RESPONSE))\]"
    ),
    "◁": re.compile(rf"◁(?P<closes>/)?(?P<name>{_NAME})▷"),
}
"""By their first character. Marks that are special tokens, and have no name, all pair with each other."""
_SPACE = re.compile(r"\s*")
_SUBJECT_OF_SENTENCE = re.compile(r" (?:and|or|is(?! it| th[aei][rst])|tags?|tokens?|marks?|opens|starts)\b")


class _Mark(NamedTuple):
    start: int
    end: int
    name: str
    closes: bool
    only_first: bool


def split(text: str) -> tuple[str, list[str]] | None:
    """The text without the blocks in one kind of brackets, and those blocks. None if it has none."""
    start = _after_space(text, 0)
    leading = text[start : start + 1]
    for bracket in (leading, *_MARKS) if leading in _MARKS and _MARKS[leading].match(text, start) else _MARKS:
        if (found := marks_in(text, bracket, _MARKS[bracket])) and (parts := _Blocks(text, found).split()):
            return parts
    return None


def ends_with_opening_mark(prompt: str) -> bool:
    """Whether a reply to this prompt starts inside a block of reasoning."""
    end = prompt.rstrip()[-100:]
    found = (_mark(match) for pattern in _MARKS.values() for match in pattern.finditer(end))
    return any(mark.end == len(end) and not (mark.closes or mark.only_first) for mark in found)


def is_mark(token: str) -> bool:
    return any(pattern.fullmatch(token) for pattern in _MARKS.values())


def starts_with_closing_mark(text: str) -> bool:
    start = _after_space(text, 0)
    return any(_mark(match).closes for pattern in _MARKS.values() if (match := pattern.match(text, start)))


def _mark(match: re.Match[str]) -> _Mark:
    groups = match.groupdict()
    name = groups["name"] or groups.get("first") or ""
    return _Mark(*match.span(), name.lower(), bool(groups["closes"] or groups.get("ends")), bool(groups.get("first")))


def _after_space(text: str, start: int) -> int:
    space = _SPACE.match(text, start)
    return space.end() if space else start


class _Blocks:
    """Pairs up the marks of one text, from left to right."""

    def __init__(self, text: str, found: Sequence[re.Match[str]]) -> None:
        self._text, self._quoting = text, Quoting(text)
        self._marks = [_mark(match) for match in found]
        opened = {mark.name for mark in self._marks if not mark.closes}
        self._closing: defaultdict[str | None, list[_Mark]] = defaultdict(list)
        """By name. Under None are those whose name is never opened, since a model can misspell its closing tag."""
        for mark in self._marks:
            if mark.closes and not self._quoting.is_quoted(mark.start, mark.end):
                self._closing[mark.name if mark.name in opened else None].append(mark)

    def split(self) -> tuple[str, list[str]] | None:
        text, answer, blocks = self._text, list[str](), list[str]()
        kept_from = skipped_to = 0
        first = _after_space(text, 0)
        for mark in self._marks:
            is_first = mark.start == first
            if mark.start < skipped_to or (not is_first and mark.only_first) or self._is_mentioned(mark, is_first):
                continue
            end = _after_space(text, mark.end)
            if not mark.closes:
                closing = self._closing_of(mark)
                if closing and not is_first and self._quoting.is_in_sentence(mark.start, closing.end):
                    skipped_to = closing.end
                    continue
                answer += [] if is_first else [text[kept_from : mark.start]]
                blocks.append(text[mark.end : closing.start if closing else len(text)])
                end = _after_space(text, closing.end) if closing else len(text)
            elif blocks and end == len(text):  # Some models repeat the closing mark after their answer.
                answer.append(text[kept_from : mark.start].rstrip())
            else:
                blocks.append("".join([*answer, text[kept_from : mark.start]]))
                answer.clear()
            kept_from = skipped_to = end
            if not answer:
                first = end
                self._quoting.restart_at(end)
        return ("".join([*answer, text[kept_from:]]), blocks) if blocks else None

    def _is_mentioned(self, mark: _Mark, is_first: bool) -> bool:
        if is_first:
            return bool(_SUBJECT_OF_SENTENCE.match(self._text, mark.end))
        return self._quoting.is_mentioned(mark.start, mark.end) or self._quoting.is_in_document(mark.start)

    def _closing_of(self, opening: _Mark) -> _Mark | None:
        """The first closing mark that the reasoning doesn't just mention. If all seem mentioned, it is the last."""
        marks = self._closing[opening.name] or self._closing[None]
        for position in range(bisect.bisect(marks, opening), len(marks)):
            mark = marks[position]
            if mark is marks[-1] or not self._quoting.is_mentioned(mark.start, mark.end):
                return mark
        return None
