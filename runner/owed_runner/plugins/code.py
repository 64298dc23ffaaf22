"""Reading a user's function with all the files that it may use. Those files are its identity."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.plugins import imports
from owed_runner.plugins.files import File, digests, matching, read_file


@dataclass(frozen=True)
class Code:
    """A plug-in's function and the contents of its files, which is all that any node needs to run it."""

    function: str
    file: File
    modules: tuple[File, ...] = ()
    """The local modules that it imports, directly or not."""
    depends_on: tuple[File, ...] = ()
    python_path: tuple[str, ...] = ()
    """Other folders, relative to the sweep's, that imports are looked up in."""
    left_out: tuple[str, ...] = ()
    """Paths in the sweep's folder that the source mentions but the identity doesn't cover, so the copy lacks them."""

    @property
    def reference(self) -> str:
        return f"{self.file.path}:{self.function}"

    @property
    def files(self) -> tuple[File, ...]:
        return (self.file, *self.modules, *self.depends_on)

    @cached_property
    def identity(self) -> dict[str, Json]:
        return {
            "function": self.function,
            "code": self.file.digest,
            "files": digests((*self.modules, *self.depends_on)),
        }

    @cached_property
    def handle(self) -> str:
        """A key for reusing processes: two values share it only if one running process can serve both."""
        parts = (self.function, self.python_path, self.left_out, [(file.path, file.digest) for file in self.files])
        return hashlib.sha256(repr(parts).encode()).hexdigest()


def load_code(
    reference: str,
    depends_on: Sequence[str],
    folder: Path,
    python_path: Sequence[str],
    generated: Mapping[str, bytes] = {},
) -> Code:
    """Read `file.py:function`, the local modules that it imports, and its `depends_on` files. Runs nothing.

    `generated` has the files that are not on the disk, by name.
    """
    name, _, function = reference.rpartition(":")
    if not name.endswith(".py") or not function.isidentifier():
        raise InputError(f'"{reference}" must name a file and a function in it, like "grader.py:grade".')
    path = Path(os.path.normpath(folder / os.path.expanduser(name)))
    file = File(name, generated[name]) if name in generated else read_file(path, folder)
    try:
        imports.parse(file.data, name)
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None) or 1
        raise InputError(f"{name}:{line} is not valid Python: {getattr(error, 'msg', error)}.") from None
    listed = [each for each in matching(depends_on, folder) if each != path]
    roots = [path.parent, folder, *(folder / each for each in python_path)]
    modules = imports.local_modules([path, *listed], roots, {path: file.data})
    named = set(imports.paths_named_by(path, [path.parent, folder], file.data))
    named.update(each for module in modules for each in imports.paths_named_by(module, [module.parent, folder]))
    covered = {each for source in (path, *modules, *listed) for each in (source, *source.parents)}
    return Code(
        function,
        file,
        tuple(read_file(each, folder) for each in modules),
        tuple(read_file(each, folder) for each in listed),
        tuple(python_path),
        tuple(sorted(os.path.relpath(each, folder) for each in named - covered)),
    )
