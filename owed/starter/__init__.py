"""`owed init`: writes a sweep that runs at once, with a CI workflow that gates it.

The templates are in `files/`, and those for `owed init --tune` are in `tune_files/`. They are copied as they are,
except that the workflow gets the URL that CI installs owed from, which `install_url.py` works out.
"""

import os
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from owed.starter.install_url import given_source, installed_source
from owed_loaders.errors import InputError, listing
from owed_runner.results.output import check_writable, local_path, whole_file, writing

_WORKFLOW, _GITIGNORE = ".github/workflows/eval.yml", ".gitignore"
_FILES = {name: f"files/{name}" for name in ("eval.toml", "tasks.jsonl", "agent.py", "grader.py", "README.md")}
_FILES |= {_GITIGNORE: "files/ignored.txt", _WORKFLOW: "files/workflow.yml"}
_TUNING_FILES = {
    name: f"tune_files/{name}" for name in ("eval.toml", "job.md", "tasks.jsonl", "proposer.py", "README.md")
}
_TUNING_FILES |= {_GITIGNORE: _FILES[_GITIGNORE]}


@dataclass(frozen=True)
class Starter:
    """What `init` wrote."""

    folder: str
    files: list[str]
    source: str | None
    """Where the workflow installs owed from."""
    warnings: list[str]


def init(
    folder: str | os.PathLike[str] = ".", *, force: bool = False, source: str | None = None, tune: bool = False
) -> Starter:
    """Write a starter project, or with `tune`, one for `owed tune`.

    If one of its files exists already, nothing is written unless `force` is set.
    """
    root, files = local_path(folder, "FOLDER"), _TUNING_FILES if tune else _FILES
    if tune and source is not None:
        raise InputError("--source is for the CI workflow, which --tune doesn't write. Drop one.")
    if not tune:
        source = installed_source() if source is None else given_source(source)
    if not force and (taken := [name for name in files if os.path.lexists(root / name)]):
        raise InputError(f"{root} already has {listing(taken)}, so nothing was written. Choose a folder, or --force.")
    for name in files:
        check_writable(root / name)
    for name, template in files.items():
        data = resources.files(__package__).joinpath(template).read_bytes()
        if name == _WORKFLOW:
            data = data.replace(b" || 'SOURCE'", f" || '{source}'".encode() if source else b"")
        with writing(root / name):
            if (root / name).is_symlink():  # Replace the link, and leave the file that it points to alone.
                (root / name).unlink()
            if name == _GITIGNORE and (root / name).exists():
                data = _merge_lines((root / name).read_bytes(), data)
        with whole_file(root / name) as file:
            file.write(data)
    return Starter(str(root), list(files), source, [] if tune else _warnings(root, source))


def _merge_lines(old: bytes, new: bytes) -> bytes:
    """Add the new lines to an existing .gitignore. Even --force keeps the old ones, which may hide a secret."""
    lines = old.splitlines()
    return b"".join(line + b"\n" for line in [*lines, *(each for each in new.splitlines() if each not in lines)])


def _warnings(root: Path, source: str | None) -> list[str]:
    warnings = []
    if source is None:
        warnings.append(
            "this owed came from no URL that CI can reach. Set the repository variable OWED_SOURCE to one, "
            "like git+https://host/team/owed.git, or write the starter with --source URL."
        )
    absolute = root.resolve()
    repository = next((each for each in (absolute, *absolute.parents) if (each / ".git").exists()), absolute)
    if repository != absolute:
        warnings.append(
            f"GitHub reads workflows only at a repository's root. Move {_WORKFLOW} there, "
            f"and set FOLDER in it to {absolute.relative_to(repository)}."
        )
    return warnings
