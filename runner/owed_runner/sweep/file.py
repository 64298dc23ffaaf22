"""Reading a sweep file, and finding its run."""

import codecs
import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from owed_loaders.errors import InputError
from owed_loaders.store import is_url
from owed_runner.sweep import overrides
from owed_runner.sweep.environment import expand
from owed_runner.sweep.schema import SweepSection
from owed_runner.sweep.validation import validated, within


@dataclass(frozen=True)
class Sweep:
    path: Path
    label: str
    """What messages call it."""
    text: str
    """The file, with any `--set` applied."""
    section: SweepSection

    @property
    def folder(self) -> Path:
        return Path(os.path.abspath(self.path.parent))

    @property
    def name(self) -> str:
        return self.section.name or self.path.stem

    def run_location(self) -> str:
        with within(f"{self.label}: store"):
            store = expand(self.section.store or "runs")
        if is_url(store):
            return f"{store.rstrip('/')}/{self.name}"
        return os.path.normpath(self.path.parent / os.path.expanduser(store) / self.name)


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
        section = validated(SweepSection, table)
    return Sweep(path, label, tomli_w.dumps(table, multiline_strings=False) if settings else text, section)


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
