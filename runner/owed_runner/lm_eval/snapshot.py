"""What lm-eval builds for a benchmark: its documents, their requests, and a description of its tasks.

A snapshot is JSON Lines: a `Header`, and then a `Document` on each line. It names no path of the machine that built it.
Bundles store it, so a new field needs a default.
"""

import importlib.util
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeAlias

import msgspec

from owed_runner.models.request import AnyRequest
from owed_runner.plugins.files import File, read_file
from owed_runner.tasks.lines import Lines

ModuleState: TypeAlias = dict[str, dict[str, Any]]
"""By module and by name, the encoded values that the tasks' code gave to its variables while it read its data."""


class Options(msgspec.Struct, frozen=True):
    """The keys of a benchmark that shape what lm-eval builds. Paths are relative to the sweep's folder."""

    names: list[str]
    include_path: list[str]
    python_path: list[str]
    num_fewshot: int | None
    apply_chat_template: bool
    fewshot_as_multiturn: bool
    system_instruction: str | None
    gen_kwargs: Any
    think_end_token: str | None
    limit: int | float | None
    samples: dict[str, list[int]] | None
    seed: list[int]
    metadata: dict[str, Any]


class IndexEntry(msgspec.Struct, frozen=True, array_like=True):
    """A task, group or tag that comes with lm-eval."""

    name: str
    kind: str
    """As lm-eval calls it: TASK, PY_TASK, GROUP or TAG."""
    path: str | None
    """Of its YAML, beneath the package's tasks folder."""
    tags: list[str]
    """A task's tags, or a tag's tasks."""
    output_type: str | None = None
    refused: str | None = None
    """Why owed can't serve this task, if its YAML shows that."""


class Figure(msgspec.Struct, frozen=True):
    """One metric after one filter, such as `acc,none`."""

    is_mean: bool
    """Whether it is the plain mean of the documents' values."""
    higher_is_better: bool


class Subtask(msgspec.Struct, frozen=True):
    """One of lm-eval's tasks."""

    name: str
    version: str
    configuration: str
    """A digest of its settings, without those that shape only its requests."""
    figures: dict[str, Figure]
    """With its first metric first."""
    repeats: int


class Construction(msgspec.Struct, frozen=True):
    """What a task's constructor reads of its dataset, so that it can be constructed again without that."""

    first_document: Any
    documents: int


class Header(msgspec.Struct, frozen=True):
    """All of a snapshot but its documents. It is what a worker needs to grade them."""

    version: str
    """Of lm-eval."""
    options: Options
    subtasks: list[Subtask]
    figures: dict[str, Figure]
    """Those of the whole benchmark."""
    is_pooled: bool
    """Whether lm-eval itself gives no figure for the whole, as for a tag, so that owed pools the subtasks."""
    code: dict[str, str]
    """The digest of each of lm-eval's files that grading may run, by its path in the package."""
    files: list[File]
    """The user's own YAML, code, and the files that those read."""
    index: list[IndexEntry]
    constructions: list[Construction]
    """In the order in which lm-eval constructs the tasks."""
    commit: str | None
    """The hub commit that the documents came from, if they all came from one."""
    notices: list[str]
    state: ModuleState = {}
    ungradable: tuple[int, int, str] | None = None
    """The subtask and number of a document that needs what this machine lacks, and the error. A bundle drops it."""


class Document(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One document of one subtask."""

    subtask: int
    number: int
    """lm-eval's `doc_id`."""
    row: msgspec.Raw
    """The document after `process_docs`, as values.py encodes it."""
    target: str
    requests: tuple[AnyRequest, ...]
    """In lm-eval's order. Its requests for log-likelihoods are merged into one where they follow each other."""


read_document = msgspec.json.Decoder(Document).decode


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Its documents take turns by subtask, so that the first N of every subtask come before all the others."""

    header: Header
    documents: Lines

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Raises msgspec.DecodeError if it has no header."""
        return cls.read(io.BytesIO(data))

    @classmethod
    def read(cls, file: BinaryIO) -> Self:
        """As `parse`, but a line at a time."""
        header, documents = msgspec.json.decode(file.readline(), type=Header), Lines()
        for line in file:
            documents.append(msgspec.Raw(line.rstrip()))
        return cls(header, documents)

    def chunks(self) -> Iterator[bytes]:
        """Its file in a bundle."""
        yield msgspec.json.encode(msgspec.structs.replace(self.header, ungradable=None)) + b"\n"
        yield from self.documents.blocks()


def package_folder() -> Path | None:
    """Where lm-eval is installed, if it is. This does not import it."""
    spec = importlib.util.find_spec("lm_eval")
    return Path(spec.origin).resolve().parent if spec and spec.origin else None


def code_digests(package: Path, paths: Iterable[str]) -> dict[str, str]:
    """The digest of each of these files of the package that exists."""
    return {path: read_file(package / path, package).digest for path in sorted(paths) if (package / path).is_file()}
