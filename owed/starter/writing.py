"""Writing the starter's files: all of them, or none."""

import os
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from owed.starter.source import given_source, installed_source
from owed_loaders.errors import InputError, listing
from owed_runner.results.output import check_writable, local_path, whole_file, writing

_WORKFLOW, _IGNORED = ".github/workflows/eval.yml", ".gitignore"
_FILES = {name: f"files/{name}" for name in ("eval.toml", "tasks.jsonl", "agent.py", "grader.py", "README.md")}
_FILES |= {_IGNORED: "files/ignored.txt", _WORKFLOW: "files/workflow.yml"}
_FOR_TUNING = {
    name: f"tune_files/{name}" for name in ("eval.toml", "job.md", "tasks.jsonl", "proposer.py", "README.md")
}
_FOR_TUNING |= {_IGNORED: _FILES[_IGNORED]}


@dataclass(frozen=True)
class Starter:
    folder: str
    files: list[str]
    source: str | None
    """Where the workflow installs owed from."""
    warnings: list[str]


def init(
    folder: str | os.PathLike[str] = ".", *, force: bool = False, source: str | None = None, tune: bool = False
) -> Starter:
    """Write a starter, with `tune` for `owed tune`. Where one of its files exists it writes none, unless `force`."""
    root, files = local_path(folder, "FOLDER"), _FOR_TUNING if tune else _FILES
    if tune and source is not None:
        raise InputError("--source is for the CI workflow, which --tune doesn't write. Drop one.")
    if not tune:
        source = installed_source() if source is None else given_source(source)
    if not force and (taken := [name for name in files if os.path.lexists(root / name)]):
        raise InputError(f"{root} already has {listing(taken)}, so nothing was written. Choose a folder, or --force.")
    for name in files:
        check_writable(root / name)
    for name, stored in files.items():
        data = resources.files(__package__).joinpath(stored).read_bytes()
        if name == _WORKFLOW:
            data = data.replace(b" || 'SOURCE'", f" || '{source}'".encode() if source else b"")
        with writing(root / name):
            if (root / name).is_symlink():  # What it points to is not the starter's to replace.
                (root / name).unlink()
            if name == _IGNORED and (root / name).exists():
                data = _with_lines((root / name).read_bytes(), data)
        with whole_file(root / name) as file:
            file.write(data)
    return Starter(str(root), list(files), source, [] if tune else _warnings(root, source))


def _with_lines(old: bytes, new: bytes) -> bytes:
    """What a project ignores stays ignored, also with --force: it may be a secret."""
    lines = old.splitlines()
    return b"".join(line + b"\n" for line in [*lines, *(each for each in new.splitlines() if each not in lines)])


def _warnings(root: Path, source: str | None) -> list[str]:
    warnings = []
    if source is None:
        warnings.append(
            "this owed came from no URL that CI can reach. Set the repository variable OWED_SOURCE to one, "
            "like git+https://host/team/owed.git, or write the starter with --source URL."
        )
    whole = root.resolve()
    top = next((each for each in (whole, *whole.parents) if (each / ".git").exists()), whole)
    if top != whole:
        warnings.append(
            f"GitHub reads workflows only at a repository's root. Move {_WORKFLOW} there, "
            f"and set FOLDER in it to {whole.relative_to(top)}."
        )
    return warnings
