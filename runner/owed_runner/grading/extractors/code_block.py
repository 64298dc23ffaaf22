"""The `code_block` extractor: the fenced block that holds a reply's solution, or the reply itself if that is code."""

import ast
import re
import warnings
from collections.abc import Sequence

from owed_runner.grading.fences import Block, blocks, trimmed
from owed_runner.grading.patterns import lazy_pattern

_NOT_CODE = {"text", "txt", "plain", "plaintext", "output", "console", "pycon", "log", "markdown", "md", "math"}
_BESIDE_CODE = {"bash", "sh", "shell", "zsh", "json", "yaml", "toml"}
_DEFINITION = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
_DEFINED = lazy_pattern(r"^(?:(?:async )?def|class) +(\w+)", re.M)
_BOUND = lazy_pattern(r"^(?:(?:import|from [\w.]++ import) (.++)|([A-Z_][A-Z_\d]*+) ?=)", re.M)
_RETURNS = lazy_pattern(r"^[ \t]*+return\b", re.M)
_TEST_OR_DEMO_NAME = lazy_pattern(
    r"_?(?:run_)?(?:[Tt]ests?(?:_\w*|[A-Z]\w*)?|main|check|demo|examples?)|\w*Tests?(?:Case)?"
)
_TEST_CLASS = lazy_pattern(r"^class +(\w+)\([\w., ]{0,80}TestCase\)", re.M)
_SIGNATURE = lazy_pattern(r"^(?:async )?def \w++ ?\((?:[^()]|\([^()]*+\))*+\)[^:\n]*+:?", re.M)
_NO_WORK = lazy_pattern(
    r"(?s:\"\"\".*?\"\"\"|\'\'\'.*?\'\'\')|#.*|\.\.\.|\bpass\b|raise NotImplementedError.*"
    r"|^(?:import |from |@).*|^[ \t]++(?:\"[^\"\n]*+\"|'[^'\n]*+')$",
    re.M,
)
_NAME = lazy_pattern(r"\w+")

_OPENS_A_FILE = r"(?:async )?def \w++ ?\(|class \w++ ?[:(]|import [\w.]++(?:$|[,;]| as )|from [\w.]++ import |@\w"
_FILE = lazy_pattern(rf"^(?:{_OPENS_A_FILE})", re.M)
_STATEMENT = lazy_pattern(
    rf"{_OPENS_A_FILE}|(?:return|raise|assert|yield)\b|pass$|try:|(?:if|for|while|with)\b[^:]*+:|\"\"\"|'''"
    r"|[\w.]++[(\[]|\w[\w.]*+(?:, ?\w++)*+(?:: [\w\[\], ]++)? ?[-+*/|]?="
)
_FIRST_LINE = lazy_pattern(r"^[ \t]*+(?!#)\S.*", re.M)
_PROSE_OR_QUOTES = lazy_pattern(
    r"\"\"\"|'''|\n\n(?=(?:\*\*|#{2,4} )?[A-Z][a-z]*+(?:[ ,']++[A-Za-z`]|:\s*+$|:?\*\*))|\n```", re.M
)


def code_block(text: str) -> str | None:
    """Return the solution's code, or None if the reply has no code or is cut off inside its solution."""
    found = [block for block in blocks(text) if block.text]
    if not found:
        return _unfenced(text.replace("\r\n", "\n"))
    if not found[-1].closed and not _only_lacks_its_fence(found[-1]):
        # A reply that is cut off in its solution has none. One that is cut off in an example has.
        if len(found) == 1:
            return _unfenced(text.partition("```")[0]) if not found[0].language and "```" in text else None
        if _is_a_solution(last := found.pop()) or (_is_a_stub(last) and not any(map(_is_a_solution, found))):
            return None
    best = max(reversed(range(len(found))), key=lambda position: _rank(found[position]))
    return _with_dependencies(found[best], found[:best]) if _is_a_solution(found[best]) else found[best].text


def _only_lacks_its_fence(block: Block) -> bool:
    """Whether an unclosed block is complete all the same, as when the fence is a stop sequence."""
    return _is_a_solution(block) and compiles(f"def f():\n{block.text}" if block.text[0].isspace() else block.text)


def _rank(block: Block) -> tuple[bool, ...]:
    """A sort key, under which a solution beats an example of its use, and that beats output and shell commands."""
    is_code = block.language not in _NOT_CODE and not block.text.startswith((">>>", "$ "))
    solves = _is_a_solution(block)
    is_whole = solves and _DEFINED.search(block.text) is not None
    return is_code, block.language not in _BESIDE_CODE, solves, is_whole, solves or bool(block.language)


def _is_a_solution(block: Block) -> bool:
    """Whether the block defines more than tests, demos and stubs, or is a function's body that returns."""
    if names := _DEFINED.findall(block.text):
        tests = set(_TEST_CLASS.findall(block.text))
        return not _is_a_stub(block) and not all(
            name in tests or _TEST_OR_DEMO_NAME.fullmatch(name[:100]) for name in names
        )
    return _RETURNS.search(block.text) is not None


def _is_a_stub(block: Block) -> bool:
    """Whether the block has only signatures, with no body that does anything."""
    rest, signatures = _SIGNATURE.subn("", block.text)
    return signatures > 0 and not _NO_WORK.sub("", rest).strip()


def _with_dependencies(solution: Block, earlier: Sequence[Block]) -> str:
    """Prepend the earlier blocks that hold the solution's imports and helpers, but no draft that it replaces."""
    parts, (has, uses) = [solution.text], _names(solution.text)
    for block in reversed(earlier if _DEFINED.search(solution.text) else ()):
        gives, needs = _names(block.text)
        new = gives - has
        is_part = not new.isdisjoint(uses) or (_is_a_solution(block) and new and not has.isdisjoint(needs - gives))
        is_draft = not has.isdisjoint(_DEFINED.findall(block.text)) and new.isdisjoint(uses)
        if not all(_rank(block)[:2]) or (_is_a_stub(block) and not _BOUND.search(block.text)):
            continue
        if is_part and not is_draft:
            parts.append(block.text)
        elif (
            _is_a_solution(block)
            and not new.isdisjoint(_DEFINED.findall(block.text))
            and (kept := _definitions(block.text))
        ):
            parts.append(kept)  # Which of two functions the tests will call is not known here.
        else:
            continue
        has |= gives
        uses |= needs
    return "\n\n".join(reversed(parts))


def _definitions(code: str) -> str:
    """Keep the code's definitions, imports and constants, and drop the rest. "" if it does not compile."""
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
    """Return the names that the code binds at its top level, and all the names that it mentions."""
    bound = {name for names in _BOUND.findall(code) for name in _NAME.findall(" ".join(names))} - {"as"}
    return bound | set(_DEFINED.findall(code)), set(_NAME.findall(code))


def _unfenced(text: str) -> str | None:
    """Find Python that has no fence: a function's body or a whole file, up to any prose after it."""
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
