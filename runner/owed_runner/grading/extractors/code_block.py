"""The code of a reply: the fenced block that holds the solution, or the reply itself if that is code."""

import ast
import re
from collections.abc import Sequence

from owed_runner.grading.fences import Block, blocks, trimmed
from owed_runner.grading.patterns import later
from owed_runner.grading.program import compiles, parsed

_NOT_CODE = {"text", "txt", "plain", "plaintext", "output", "console", "pycon", "log", "markdown", "md", "math"}
_BESIDE_CODE = {"bash", "sh", "shell", "zsh", "json", "yaml", "toml"}
_DEFINITION = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
_DEFINED = later(r"^(?:(?:async )?def|class) +(\w+)", re.M)
_BOUND = later(r"^(?:(?:import|from [\w.]++ import) (.++)|([A-Z_][A-Z_\d]*+) ?=)", re.M)
_RETURNS = later(r"^[ \t]*+return\b", re.M)
_TRIES_IT_OUT = later(r"_?(?:run_)?(?:[Tt]ests?(?:_\w*|[A-Z]\w*)?|main|check|demo|examples?)|\w*Tests?(?:Case)?")
_TEST_CLASS = later(r"^class +(\w+)\([\w., ]{0,80}TestCase\)", re.M)
_SIGNATURE = later(r"^(?:async )?def \w++ ?\((?:[^()]|\([^()]*+\))*+\)[^:\n]*+:?", re.M)
_NO_WORK = later(
    r"(?s:\"\"\".*?\"\"\"|\'\'\'.*?\'\'\')|#.*|\.\.\.|\bpass\b|raise NotImplementedError.*"
    r"|^(?:import |from |@).*|^[ \t]++(?:\"[^\"\n]*+\"|'[^'\n]*+')$",
    re.M,
)
_NAME = later(r"\w+")

_OPENS_A_FILE = r"(?:async )?def \w++ ?\(|class \w++ ?[:(]|import [\w.]++(?:$|[,;]| as )|from [\w.]++ import |@\w"
_FILE = later(rf"^(?:{_OPENS_A_FILE})", re.M)
_STATEMENT = later(
    rf"{_OPENS_A_FILE}|(?:return|raise|assert|yield)\b|pass$|try:|(?:if|for|while|with)\b[^:]*+:|\"\"\"|'''"
    r"|[\w.]++[(\[]|\w[\w.]*+(?:, ?\w++)*+(?:: [\w\[\], ]++)? ?[-+*/|]?="
)
_FIRST_LINE = later(r"^[ \t]*+(?!#)\S.*", re.M)
_PROSE_OR_QUOTES = later(
    r"\"\"\"|'''|\n\n(?=(?:\*\*|#{2,4} )?[A-Z][a-z]*+(?:[ ,']++[A-Za-z`]|:\s*+$|:?\*\*))|\n```", re.M
)


def code_block(text: str) -> str | None:
    found = [block for block in blocks(text) if block.text]
    if not found:
        return _unfenced(text.replace("\r\n", "\n"))
    if not found[-1].closed and not _only_lacks_its_fence(found[-1]):
        # A reply that is cut off in its solution has none. One that is cut off in an example has.
        if len(found) == 1:
            return _unfenced(text.partition("```")[0]) if not found[0].language and "```" in text else None
        if _solves(last := found.pop()) or (_is_a_stub(last) and not any(map(_solves, found))):
            return None
    best = max(reversed(range(len(found))), key=lambda at: _rank(found[at]))
    return _with_what_it_needs(found[best], found[:best]) if _solves(found[best]) else found[best].text


def _only_lacks_its_fence(block: Block) -> bool:
    """As when the fence is a stop sequence."""
    return _solves(block) and compiles(f"def f():\n{block.text}" if block.text[0].isspace() else block.text)


def _rank(block: Block) -> tuple[bool, ...]:
    """A solution beats an example of its use, which beats its output and the command that runs it."""
    is_code = block.language not in _NOT_CODE and not block.text.startswith((">>>", "$ "))
    solves = _solves(block)
    is_whole = solves and _DEFINED.search(block.text) is not None
    return is_code, block.language not in _BESIDE_CODE, solves, is_whole, solves or bool(block.language)


def _solves(block: Block) -> bool:
    if names := _DEFINED.findall(block.text):
        tests = set(_TEST_CLASS.findall(block.text))
        return not _is_a_stub(block) and not all(name in tests or _TRIES_IT_OUT.fullmatch(name[:100]) for name in names)
    return _RETURNS.search(block.text) is not None


def _is_a_stub(block: Block) -> bool:
    """Signatures, with no body that does anything."""
    rest, signatures = _SIGNATURE.subn("", block.text)
    return signatures > 0 and not _NO_WORK.sub("", rest).strip()


def _with_what_it_needs(solution: Block, earlier: Sequence[Block]) -> str:
    """A solution may be spread over blocks, with its imports and helpers apart. A draft that it replaces is not."""
    parts, (has, uses) = [solution.text], _names(solution.text)
    for block in reversed(earlier if _DEFINED.search(solution.text) else ()):
        gives, needs = _names(block.text)
        new = gives - has
        is_part = not new.isdisjoint(uses) or (_solves(block) and new and not has.isdisjoint(needs - gives))
        is_draft = not has.isdisjoint(_DEFINED.findall(block.text)) and new.isdisjoint(uses)
        if not all(_rank(block)[:2]) or (_is_a_stub(block) and not _BOUND.search(block.text)):
            continue
        if is_part and not is_draft:
            parts.append(block.text)
        elif _solves(block) and not new.isdisjoint(_DEFINED.findall(block.text)) and (kept := _definitions(block.text)):
            parts.append(kept)  # Which of two functions the tests will call is not known here.
        else:
            continue
        has |= gives
        uses |= needs
    return "\n\n".join(reversed(parts))


def _definitions(code: str) -> str:
    """Without the statements that try them out. Nothing if it does not compile."""
    if not compiles(code):
        return ""
    lines, own = code.split("\n"), set(_DEFINED.findall(code))
    for statement in reversed(parsed(code).body):
        names = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        is_constant = isinstance(statement, ast.Assign | ast.AnnAssign) and names.isdisjoint({*own, "input"})
        if not (is_constant or isinstance(statement, _DEFINITION)):
            del lines[statement.lineno - 1 : statement.end_lineno]
    return trimmed("\n".join(lines))


def _names(code: str) -> tuple[set[str], set[str]]:
    """Those that it binds at its top level, and all that it mentions."""
    bound = {name for names in _BOUND.findall(code) for name in _NAME.findall(" ".join(names))} - {"as"}
    return bound | set(_DEFINED.findall(code)), set(_NAME.findall(code))


def _unfenced(text: str) -> str | None:
    """Python with no fence: a function's body or a whole file, up to any prose after it."""
    if not (first := _FIRST_LINE.search(text)):
        return None
    if not (first[0].startswith(("    ", "\t")) or _STATEMENT.match(first[0].strip())):
        if not (start := _FILE.search(text)):
            return None
        text = text[start.start() :]
    quoted = None
    for mark in _PROSE_OR_QUOTES.finditer(text):
        if mark[0][0] != "\n":
            quoted = None if quoted == mark[0] else quoted or mark[0]
        elif not quoted:
            return trimmed(text[: mark.start()]) or None
    return trimmed(text)
