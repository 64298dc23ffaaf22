"""Lines and tables, written for a terminal or as Markdown. Whatever text they hold stays text."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

import msgspec
from rich.cells import cell_len

# An underscore inside a word is plain. GitHub makes links of mentions, issue numbers, emoji names and bare addresses.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_LINKED = re.compile(r"(?:(?<!pass)@|#)(?=\w)|:(?=[\w+-]+:|//)|(?<=www)(?=\.)", re.IGNORECASE)
_OPENS_A_BLOCK = re.compile(r"^(\d*)([-+=#]|(?<=\d)[.)](?=\s|$))")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Heading(msgspec.Struct, frozen=True):
    text: str


class Table(msgspec.Struct, frozen=True):
    rows: Sequence[Sequence[str]]
    """The first holds the headings. A column that is blank in every row is left out."""
    right: Collection[str] = ()

    @property
    def columns(self) -> list[list[str]]:
        every = zip(*self.rows, strict=True)
        return [[one_line(text) for text in column] for column in every if len(column) == 1 or any(column[1:])]


class BulletList(msgspec.Struct, frozen=True):
    title: str
    points: Sequence[str] = ()


Block: TypeAlias = Heading | Table | BulletList | str


def as_text(blocks: Iterable[Block]) -> str:
    return "\n\n".join(_plain(block) for block in blocks if not isinstance(block, Heading))


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_marked, blocks))


def printable(text: str) -> str:
    """Characters that drive a terminal, reverse its text or break XML are spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(re.sub(r"[\t\n\r\u2028\u2029]+", " ", text))


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def points(difference: float | None) -> str:
    return "-" if difference is None else f"{100 * difference:+.1f}"


def p_text(log10_p: float | None) -> str:
    """From its logarithm, which has no lower limit."""
    if log10_p is None or log10_p >= -3:
        return "-" if log10_p is None else f"{10**log10_p:.3g}"
    digits, _, carry = f"{10 ** (log10_p % 1):.2e}".partition("e")
    return f"{digits}e{math.floor(log10_p) + int(carry)}"


def _plain(block: Table | BulletList | str) -> str:
    if isinstance(block, str):
        return "\n".join(map(printable, block.split("\n")))
    if isinstance(block, BulletList):
        return "\n".join([one_line(block.title), *(f"  - {one_line(point)}" for point in block.points)])
    padded = [_padded(column, column[0] in block.right) for column in block.columns]
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def _padded(column: Sequence[str], right: bool) -> list[str]:
    width = max(map(cell_len, column))
    gaps = (" " * (width - cell_len(text)) for text in column)
    return [gap + text if right else text + gap for gap, text in zip(gaps, column, strict=True)]


def _marked(block: Block) -> str:
    if isinstance(block, str):
        return "\\\n".join(map(_line, block.split("\n")))
    if isinstance(block, Heading):
        return f"### {_escaped(block.text)}"
    if isinstance(block, BulletList):
        return "\n".join([f"**{_escaped(block.title)}**", "", *(f"- {_line(point)}" for point in block.points)]).strip()
    columns = [
        [_escaped(column[0]), "---:" if column[0] in block.right else "---", *map(_indented, column[1:])]
        for column in block.columns
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def _indented(text: str) -> str:
    return "&emsp;" * text.startswith(" ") + _escaped(text)


def _line(text: str) -> str:
    return _OPENS_A_BLOCK.sub(r"\1\\\2", _escaped(text))


def _escaped(text: str) -> str:
    text = _LINKED.sub("\\g<0>\u2060", _MARKUP.sub(r"\\\g<0>", one_line(text).strip()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
