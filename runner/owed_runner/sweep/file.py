"""Reading a sweep file, and finding its run."""

import codecs
import os
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import tomli_w

from owed_loaders.errors import InputError
from owed_loaders.store import bucket_and_prefix, is_url
from owed_runner.plugins.code import Code, load_code
from owed_runner.plugins.files import is_in_an_environment
from owed_runner.sweep import defaults, overrides, presets
from owed_runner.sweep.environment import expand
from owed_runner.sweep.schema import SweepSection
from owed_runner.sweep.section import validated, within


@dataclass(frozen=True)
class Sweep:
    path: Path
    label: str
    """What messages call it."""
    text: str
    """The file, with any `--set` applied."""
    section: SweepSection
    bundle: str | None = None
    """The digest of the bundle that it is, if nothing was `--set`. It then resolves no identity again."""

    @property
    def folder(self) -> Path:
        return Path(os.path.abspath(self.path.parent))

    @property
    def name(self) -> str:
        return self.section.name or self.path.stem

    @cached_property
    def python_path(self) -> list[str]:
        """The folders inside this one that Python imports from: through PYTHONPATH, or an editable install."""
        paths = (Path(os.path.abspath(each)) for each in sys.path)
        inside = [path for path in paths if self.folder in path.parents and not is_in_an_environment(path, self.folder)]
        found = [str(path.relative_to(self.folder)) for path in inside if _holds_only_sources(path)]
        return list(dict.fromkeys([*self.section.python_path, *found]))

    def load_code(self, reference: str, depends_on: Sequence[str]) -> Code:
        return load_code(reference, depends_on, self.folder, self.python_path)

    def run_location(self, name: str | None = None) -> str:
        """Of this sweep's run, or of another in the same store."""
        with within(f"{self.label}: store"):
            return f"{self.location(self.section.store or 'runs').rstrip('/')}/{name or self.name}".removeprefix("./")

    def location(self, written: str) -> str:
        place = expand(written)
        if is_url(place):
            bucket_and_prefix(place)  # Before a name is added, which would pass for the bucket of s3://.
            return place
        path = os.path.normpath(self.path.parent / os.path.expanduser(place))
        return os.path.abspath(path) if is_url(path) else path


def read_sweep(path: Path, settings: Sequence[str] = (), label: str | None = None) -> Sweep:
    label = label or str(path)
    with within(label):
        text = _text_of(path)
        try:
            table = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"this is not valid TOML: {error}. Mend that line.") from None
        for setting in settings:
            overrides.apply(table, setting)
        if settings:
            text = tomli_w.dumps(table)
        presets.apply(table, path.parent)  # First, since a preset's keys outrank the defaults.
        defaults.apply(table)
        return Sweep(path, label, text, validated(SweepSection, table, also_known=["defaults", "preset"]))


def _holds_only_sources(path: Path) -> bool:
    """A sweep in a home folder can have Python itself, or its packages, beneath it."""
    return not path.is_relative_to(sys.base_prefix) and path.name not in ("site-packages", "dist-packages")


def _text_of(path: Path) -> str:
    try:
        data = path.read_bytes()
    except IsADirectoryError:
        raise InputError("this is a folder. Give a sweep file, or --resume with a run's folder.") from None
    except OSError as error:
        raise InputError(f"the sweep file can't be read ({error.strerror}). Check its path.") from None
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8. Save the file as UTF-8.") from None
    # Line ends inside a multi-line prompt would otherwise reach the model, and its keys.
    return text.replace("\r\n", "\n").replace("\r", "\n")
