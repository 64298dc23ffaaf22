"""Finds the parts of a reply that may be its code: in fences, in tags, or bare. code_block.py chooses among them."""

import ast
import html
import re
import textwrap
import warnings
from collections.abc import Iterator

from owed_runner.grading.fences import Block, blocks, trimmed
from owed_runner.grading.patterns import lazy_pattern

_OPENS_A_FILE = r"(?:async )?def \w++ ?\(|class \w++ ?[:(]|import [\w.]++(?:$|[,;]| as )|from [\w.]++ import |@\w"
_FILE = lazy_pattern(rf"^(?:{_OPENS_A_FILE})", re.M)
_STATEMENT = lazy_pattern(
    rf"{_OPENS_A_FILE}|(?:return|raise|assert|yield)\b|pass$|try:|(?:if|for|while|with)\b[^:]*+:|\"\"\"|'''"
    r"|[\w.]++[(\[]|\w[\w.]*+(?:, ?\w++)*+(?:: [\w\[\], ]++)? ?[-+*/|]?="
)
_FIRST_LINE = lazy_pattern(r"^[ \t]*+(?!#)\S.*", re.M)
_CLOSING_TAG = r"</[\w-]++>|<\|(?:\w*end|eot)\w*+\|>|\[(?:/[A-Za-z]++|DONE|END[A-Z _]*+)\]|\\end\{\w++\}"
_END_OR_QUOTES = lazy_pattern(
    r"\"\"\"|'''|\n\n(?=(?:\*\*|#{2,4} )?[A-Z][a-z]*+(?:[ ,']++[A-Za-z`]|:\s*+$|:?\*\*))|\n```"
    rf"|\n<\w++>|\n[ \t]*+(?:{_CLOSING_TAG})|(?: |(?=<))(?:{_CLOSING_TAG}){{1,3}}\s*+\Z",
    re.M,
)
_XML_SPAN = (
    r"(?:<(?P<xml>[A-Za-z][\w-]*+)(?: [^<>\n]{0,100})?>\n?){1,3}+"
    r"(?P<in_xml>(?s:.*?))(?:(?P<xml_end></(?P=xml)>)(?![\"'])|\Z)"
)
_OTHER_SPAN = (
    r"(?:\[(?:BEGIN[A-Z _]*+|PYTHON|CODE|code|SOLUTION|ANSWER)\]"
    r"|\\begin\{\w++\}(?:\[[^\]\n]*+\]|\{\w++\})*+|<\|\w++\|>)"
    rf"(?P<body>(?s:.*?))(?:(?P<end>(?!</)(?:{_CLOSING_TAG}))(?=\s|\Z)|\Z)"
)
# A fenced block is matched only to skip the tags in it.
_FENCED_OR_TAGGED = lazy_pattern(
    rf"(?P<fence>```++|~~~++)(?s:.*?)(?:(?P=fence)|\Z)|(?:^ {{0,3}}|(?<=[:.!] ))(?:{_XML_SPAN}|{_OTHER_SPAN})", re.M
)
_WITH_INNER_TAGS = lazy_pattern(rf"(?:<\w++>\n|\[[A-Z]++\]\n)?(.*)\n(?:{_CLOSING_TAG})", re.S)
_FIRST_FENCE = lazy_pattern(r"(?:```++|^~~~++)(?P<rest>.*)", re.M)


def marked_blocks(text: str) -> list[Block]:
    """The blocks that the reply marks as code, in order: with fences, or with tags such as <code> and [BEGIN]."""
    found = []
    if split := _split_at_unopened_fence(text):
        code, text = split
        found.append(Block("", code))
    return [_without_inner_tags(block) for block in (*found, *_fenced_and_tagged(text)) if block.text]


def _without_inner_tags(block: Block) -> Block:
    """Remove tags that stand just inside a fence, around Python."""
    if not (tagged := _WITH_INNER_TAGS.fullmatch(block.text)):
        return block
    code = trimmed(tagged[1])
    return block._replace(text=code) if code and block.language.startswith("py") and is_python(code) else block


def _split_at_unopened_fence(text: str) -> tuple[str, str] | None:
    """If the prompt opened the first block, so that the reply's first fence closes it: its code, and the rest."""
    fence = _FIRST_FENCE.search(text)
    if not fence or fence["rest"][:1].strip():
        return None
    head = text[: fence.start()]
    code = bare_code(head)
    if not code or not head.rstrip().endswith(code) or not is_python(code):
        return None
    opened = next(blocks(text[fence.start() :]), None)
    if opened and opened.closed and _FILE.search(opened.text) and is_python(opened.text):
        return None
    return code, text[fence.end() :]


def _fenced_and_tagged(text: str) -> Iterator[Block]:
    """The fenced and tagged blocks, in order. Tags also wrap prose and fences, so only those with bare Python count."""
    position = 0
    for span in _FENCED_OR_TAGGED.finditer(text):
        body = span["in_xml"] or span["body"]
        if body and "```" not in body and (code := _code_in_tags(body)):
            yield from blocks(text[position : span.start()])
            yield Block("", code, closed=bool(span["xml_end"] or span["end"]))
            position = span.end()
    yield from blocks(text[position:])


def _code_in_tags(body: str) -> str | None:
    body = body.strip().removeprefix("<![CDATA[").removesuffix("]]>") if "<![CDATA[" in body else body
    body = trimmed(body if body.startswith("  ") else body.removeprefix(" "))
    if body[:1].isspace() and _FILE.match(dedented := textwrap.dedent(body)) and compiles(dedented):
        body = dedented
    code = bare_code(body)
    if not code or is_python(code):
        return code
    if is_python(unescaped := html.unescape(code)):
        return unescaped
    return code if _FILE.search(code) else None


def bare_code(text: str) -> str | None:
    """Find Python that nothing marks: a function's body or a whole file, up to any prose or closing tag after it."""
    if not (first := _FIRST_LINE.search(text)):
        return None
    if not (first[0].startswith(("    ", "\t")) or _STATEMENT.match(first[0].strip())):
        if not (start := _FILE.search(text)):
            return None
        text = text[start.start() :]
    quoted = None
    for mark in _END_OR_QUOTES.finditer(text):
        if mark[0] in ('"""', "'''"):
            quoted = None if quoted == mark[0] else quoted or mark[0]
        elif not quoted:
            return trimmed(text[: mark.start()]) or None
    return trimmed(text)


def is_python(code: str) -> bool:
    """Whether the code is valid Python, as a file or as a function's body."""
    return compiles(f"def f():\n{code}" if code[:1].isspace() else code)


def parsed(text: str) -> ast.Module:
    """Parse Python, without printing warnings about it."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def compiles(text: str) -> bool:
    """Whether the text is valid Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(text, "program", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
