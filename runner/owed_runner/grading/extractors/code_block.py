"""The `code_block` extractor: the block that holds a reply's solution, or the reply itself if that is code."""

import ast
import re
from collections.abc import Sequence

from owed_runner.grading.extractors.code_spans import bare_code, compiles, is_python, marked_blocks, parsed
from owed_runner.grading.fences import Block, trimmed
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
_RETURNS_A_RESULT = lazy_pattern(r"(?:^|:)[ \t]*+return\b *+(?!(?:0|1|True|None)? *+$)", re.M)
_LAMBDA = lazy_pattern(r"^(\w++) ?= ?lambda\b", re.M)
_PYTHON_LABEL = lazy_pattern(r"i?py(?:thon)?[\d.]*+|py3k|pypy3?")
_NOT_PYTHONS = lazy_pattern(r"^(?:end|\};?|.*\) ?\{|.*;)[ \t]*+$|^def .*\): ?\w[^=\n]*+=", re.M)


def code_block(text: str) -> str | None:
    """Return the solution's code, or None if the reply has no code or is cut off inside its solution."""
    text = text.replace("\r\n", "\n")
    found = _in_one_language(marked_blocks(text))
    if not found:
        return bare_code(text)
    if not any(_is_code(block) and _is_a_solution(block) for block in found) and (bare := _bare_solution(text)):
        return bare
    if not found[-1].closed and not _only_lacks_its_fence(found[-1], is_alone=len(found) == 1):
        # A reply that is cut off in its solution has none. One that is cut off in an example has.
        if len(found) == 1:
            return bare_code(text.partition("```")[0]) if not found[0].language and "```" in text else None
        if _is_a_solution(last := found.pop()) or (_is_a_stub(last) and not any(map(_is_a_solution, found))):
            return None
    defined = {name for block in found for name in _defined_names(block)}
    best = max(reversed(range(len(found))), key=lambda position: _rank(found[position], defined))
    return _with_dependencies(found[best], found[:best]) if _is_a_solution(found[best]) else found[best].text


def _in_one_language(found: list[Block]) -> list[Block]:
    """Leave out the blocks in other languages, if the reply gives its solution in Python or starts with Python."""
    python = [block for block in found if not _is_in_another_language(block)]
    if any(_is_code(block) and _is_a_solution(block) for block in python):
        return python
    first = next(filter(_is_code, found), None)
    if first and _PYTHON_LABEL.fullmatch(first.language) and not _is_a_stub(first):
        return python
    return found


def _is_in_another_language(block: Block) -> bool:
    if block.language:
        return _is_code(block) and not _PYTHON_LABEL.fullmatch(block.language)
    return _NOT_PYTHONS.search(block.text) is not None and not is_python(block.text)


def _bare_solution(text: str) -> str | None:
    """A solution that stands unmarked before the first fence, for when the blocks hold only examples and output."""
    code = bare_code(text.partition("```")[0])
    return code if code and _is_a_solution(Block("", code)) and is_python(code) else None


def _only_lacks_its_fence(block: Block, is_alone: bool) -> bool:
    """Whether an unclosed block is complete all the same, as when the fence is a stop sequence."""
    return bool(_is_a_solution(block) or (is_alone and _defined_names(block))) and is_python(block.text)


def _is_code(block: Block) -> bool:
    return not _is_output(block) and block.language not in _BESIDE_CODE


def _is_output(block: Block) -> bool:
    return block.language in _NOT_CODE or block.text.startswith((">>>", "$ "))


def _rank(block: Block, defined: set[str]) -> tuple[bool, ...]:
    """A sort key, under which a solution beats an example of its use, and that beats output and shell commands.

    `defined` holds the names that any block defines. Where no block is plainly a solution, as when it is a `main` that
    only prints, the one that defines a name and needs none of the others' is taken.
    """
    kind = not _is_output(block), _is_code(block)
    own = _defined_names(block)
    if _is_a_solution(block):
        return *kind, True, bool(own)
    stands_alone = bool(own) and (defined - own).isdisjoint(_NAME.findall(block.text))
    return *kind, False, stands_alone, bool(block.language)


def _defined_names(block: Block) -> set[str]:
    """The functions and classes that the block defines at its top level. A stub defines none."""
    return set() if _is_a_stub(block) else {*_DEFINED.findall(block.text), *_LAMBDA.findall(block.text)}


def _is_a_solution(block: Block) -> bool:
    """Whether the block defines more than tests, demos and stubs, or is a function's body that returns.

    A solution may be named like a test, as `check` is. But it returns a result, and a test does not.
    """
    if not (names := _DEFINED.findall(block.text)):
        return _RETURNS.search(block.text) is not None
    others = set(names) - set(_TEST_CLASS.findall(block.text))
    if not others or _is_a_stub(block):
        return False
    is_named_as_tests = all(_TEST_OR_DEMO_NAME.fullmatch(name[:100]) for name in others)
    return not is_named_as_tests or _RETURNS_A_RESULT.search(block.text) is not None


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
        if not _is_code(block) or (_is_a_stub(block) and not _BOUND.search(block.text)):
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
