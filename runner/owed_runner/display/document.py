"""The blocks that reports are made of (headings, tables, lists and lines), written as terminal text, Markdown or HTML.

A block can hold text from a model or a task, so all text is escaped: it can't control a terminal or be read as markup.
The number formats that the reports share are here too.
"""

import html
import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

import msgspec
from rich.cells import cell_len

# What Markdown reads as markup. An underscore inside a word is not.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
# GitHub converts mentions, issue numbers, emoji names and bare addresses, unless an invisible word joiner splits them.
_AUTOLINK = re.compile(r"(?:(?<!pass)@|#)(?=\w)|:(?=[\w+-]+:|//)|(?<=www)(?=\.)", re.IGNORECASE)
_OPENS_A_BLOCK = re.compile(r"^(\d*)([-+=#]|(?<=\d)[.)](?=\s|$))")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Heading(msgspec.Struct, frozen=True):
    """A title. Only Markdown and HTML show it."""

    text: str


class Table(msgspec.Struct, frozen=True):
    """Rows of text, in aligned columns."""

    rows: Sequence[Sequence[str]]
    """The first row holds the headings. A column that is blank in all the other rows is left out."""
    right: Collection[str] = ()
    """The headings of the columns that are aligned to the right."""

    @property
    def columns(self) -> list[list[str]]:
        every = zip(*self.rows, strict=True)
        return [[one_line(text) for text in column] for column in every if len(column) == 1 or any(column[1:])]


class BulletList(msgspec.Struct, frozen=True):
    """A title with a list beneath it."""

    title: str
    items: Sequence[str] = ()


Block: TypeAlias = Heading | Table | BulletList | str


def as_text(blocks: Iterable[Block]) -> str:
    return "\n\n".join(_text_block(block) for block in blocks if not isinstance(block, Heading))


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_markdown_block, blocks))


def as_html(blocks: Iterable[Block]) -> str:
    """For a notebook. The classes keep it from reading the text between two prices as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html_block, blocks))}</div>'


def printable(text: str) -> str:
    """Escape the characters that control a terminal, reverse the direction of text or are invalid in XML."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(re.sub(r"[\t\n\r\u2028\u2029]+", " ", text))


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def points(difference: float | None) -> str:
    """A difference between two scores, in percentage points with its sign."""
    return "-" if difference is None else f"{100 * difference:+.1f}"


def p_text(log10_p: float | None) -> str:
    """A p-value to three significant digits.

    It is made from the logarithm, so the value can be below the smallest float.
    """
    if log10_p is None or log10_p >= -3:
        return "-" if log10_p is None else f"{10**log10_p:.3g}"
    digits, _, carry = f"{10 ** (log10_p % 1):.2e}".partition("e")
    return f"{digits}e{math.floor(log10_p) + int(carry)}"


def _text_block(block: Table | BulletList | str) -> str:
    if isinstance(block, str):
        return "\n".join(map(printable, block.split("\n")))
    if isinstance(block, BulletList):
        return "\n".join([one_line(block.title), *(f"  - {one_line(item)}" for item in block.items)])
    padded = [_padded(column, column[0] in block.right) for column in block.columns]
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def _padded(column: Sequence[str], right: bool) -> list[str]:
    width = max(map(cell_len, column))
    gaps = (" " * (width - cell_len(text)) for text in column)
    return [gap + text if right else text + gap for gap, text in zip(gaps, column, strict=True)]


def _html_block(block: Block) -> str:
    if isinstance(block, str):
        return f"<p>{'<br>'.join(html.escape(printable(line)) for line in block.splitlines())}</p>"
    if isinstance(block, Heading):
        return _element("h4", block.text)
    if isinstance(block, BulletList):
        return f"{_element('p', block.title)}<ul>{''.join(_element('li', item) for item in block.items)}</ul>"
    columns = []
    for heading, *texts in block.columns:
        style = f' style="text-align: {"right" if heading in block.right else "left"}; white-space: pre-wrap"'
        columns.append([_element("th", heading, style), *(_element("td", text, style) for text in texts)])
    head, *body = (f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True))
    return f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"


def _element(tag: str, text: str, attributes: str = "") -> str:
    return f"<{tag}{attributes}>{html.escape(one_line(text))}</{tag}>"


def _markdown_block(block: Block) -> str:
    if isinstance(block, str):
        return "\\\n".join(map(_markdown_line, block.split("\n")))
    if isinstance(block, Heading):
        return f"### {_escaped(block.text)}"
    if isinstance(block, BulletList):
        return "\n".join(
            [f"**{_escaped(block.title)}**", "", *(f"- {_markdown_line(item)}" for item in block.items)]
        ).strip()
    columns = [
        [_escaped(column[0]), "---:" if column[0] in block.right else "---", *map(_markdown_cell, column[1:])]
        for column in block.columns
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))


def _markdown_cell(text: str) -> str:
    """Markdown drops leading spaces, so an indent becomes an em space."""
    return "&emsp;" * text.startswith(" ") + _escaped(text)


def _markdown_line(text: str) -> str:
    return _OPENS_A_BLOCK.sub(r"\1\\\2", _escaped(text))


def _escaped(text: str) -> str:
    text = _AUTOLINK.sub("\\g<0>\u2060", _MARKUP.sub(r"\\\g<0>", one_line(text).strip()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
