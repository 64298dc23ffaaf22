"""Reading Python files without running them, to find the local modules, paths and strings that they use."""

import ast
import contextlib
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

OWN_PACKAGES = ("owed", "owed_cluster", "owed_runner", "owed_loaders")


def parse(source: bytes, name: str) -> ast.Module:
    """Parse source without printing its syntax warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(source, name)
        except (RecursionError, MemoryError):
            raise SyntaxError("it is nested too deeply") from None


def local_modules(starts: Iterable[Path], roots: Sequence[Path], sources: Mapping[Path, bytes] = {}) -> list[Path]:
    """Every file under `roots` that `starts` import, directly or not, in any branch or function.

    A file that is in `sources` is not read from the disk.
    """
    waiting = [path for path in starts if path.suffix == ".py"]
    given = set(waiting)
    seen = set(waiting)
    while waiting:
        importer = waiting.pop()
        for path in _imported_by(importer, roots, sources.get(importer)):
            module = Path(os.path.normpath(path))
            if module not in seen:
                seen.add(module)
                waiting.append(module)
    return sorted(seen - given)


def paths_named_by(path: Path, roots: Sequence[Path], source: bytes | None = None) -> Iterator[Path]:
    """The files and folders under `roots` that a Python file names in a string, or as the start of a path pattern."""
    for node in _nodes(path, source):
        if isinstance(node, ast.Constant) and isinstance(text := node.value, str) and not os.path.isabs(text):
            for root in roots:
                name = text if os.path.exists(root / text) else os.path.dirname(re.split(r"[*?[{%]", text)[0])
                if name.strip("./") and os.path.exists(root / name):
                    yield Path(os.path.normpath(root / name))


def strings_used_by(function: str, source: bytes, modules: Iterable[bytes]) -> set[str]:
    """The string constants in a function, in the definitions of its file that it uses, and in all of `modules`."""
    definitions: dict[str, list[ast.stmt]] = {}
    for statement in parse(source, function).body:
        stored = (
            node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        )
        for name in [statement.name] if hasattr(statement, "name") else stored:
            definitions.setdefault(name, []).append(statement)
    nodes: list[ast.AST] = []
    for module in modules:
        with contextlib.suppress(SyntaxError, ValueError):
            nodes += ast.walk(parse(module, function))
    waiting = [function]
    while waiting:
        used = [node for statement in definitions.pop(waiting.pop(), ()) for node in ast.walk(statement)]
        waiting += [node.id for node in used if isinstance(node, ast.Name)]
        nodes += used
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def _nodes(path: Path, source: bytes | None) -> Iterable[ast.AST]:
    try:
        return ast.walk(parse(path.read_bytes() if source is None else source, path.name))
    except (SyntaxError, ValueError, OSError):
        return ()  # The file is still covered. Importing it says what is wrong with it.


def _imported_by(path: Path, roots: Sequence[Path], source: bytes | None) -> Iterator[Path]:
    for node in _nodes(path, source):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from files_of(alias.name, roots)
        elif isinstance(node, ast.ImportFrom):
            yield from _from_import(node, path, roots)
        elif isinstance(node, ast.Call) and (name := _imported_by_call(node)):
            yield from files_of(name, roots)


def _from_import(node: ast.ImportFrom, importer: Path, roots: Sequence[Path]) -> Iterator[Path]:
    if node.level:
        if node.level > len(importer.parents):
            return
        roots = [importer.parents[node.level - 1]]
        package = roots[0]
        while (package / "__init__.py").is_file() and package != package.parent:
            yield package / "__init__.py"
            package = package.parent
    for alias in node.names:
        module = node.module or ""
        yield from files_of(f"{module}.{alias.name}".lstrip("."), roots)
        if alias.name == "*":  # A package's __all__ can name any of its modules.
            for root in roots:
                yield from root.joinpath(*module.split(".")).glob("*.py")


def _imported_by_call(call: ast.Call) -> str | None:
    """The name in `importlib.import_module("name")` or `__import__("name")`."""
    function = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    if function in ("import_module", "__import__") and call.args and isinstance(call.args[0], ast.Constant):
        name = call.args[0].value
        return name if isinstance(name, str) and not name.startswith(".") else None
    return None


def files_of(dotted: str, roots: Sequence[Path]) -> Iterator[Path]:
    """The files of a module and of each package above it. owed itself is never local, even in its own checkout."""
    for root in roots if dotted.partition(".")[0] not in OWN_PACKAGES else ():
        for part in dotted.split("."):
            root = root / part
            yield from (file for file in (root / "__init__.py", root.parent / f"{part}.py") if file.is_file())
