"""Gets a benchmark's snapshot: from its bundle, from the cache, or by having lm-eval build it. Also lists the tasks."""

import dataclasses
import logging
import os
from dataclasses import dataclass

import msgspec

from owed_loaders.errors import InputError
from owed_runner.lm_eval import cache
from owed_runner.lm_eval.process import NOT_INSTALLED, call_worker
from owed_runner.lm_eval.snapshot import IndexEntry, Options, Snapshot, package_folder
from owed_runner.plugins.files import matching, read_file
from owed_runner.plugins.isolation import Processes
from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.environment import redact
from owed_runner.sweep.file import Sweep

log = logging.getLogger("owed")


@dataclass(frozen=True)
class LmEvalTask:
    """A name that `lm_eval` can have, as `owed presets --lm-eval` lists it."""

    name: str
    kind: str
    """`task`, `group` or `tag`."""
    output_type: str | None
    refused: str | None
    """Why owed can't serve it, if its YAML shows that."""


def lm_eval_tasks(word: str | None = None) -> list[LmEvalTask]:
    """The tasks, groups and tags of the installed lm-eval that have this in their names, whatever its case."""
    if (stored := cache.load(["index", package_folder()])) is None:
        with Processes() as processes:
            stored = call_worker(processes, "index:encoded_index")
    wanted = (word or "").casefold()
    return [
        LmEvalTask(each.name, each.kind.lower().removeprefix("py_"), each.output_type, each.refused)
        for each in sorted(msgspec.json.decode(stored, type=list[IndexEntry]), key=lambda each: each.name)
        if wanted in each.name.casefold()
    ]


def load_snapshot(section: BenchmarkSection, sweep: Sweep) -> Snapshot:
    options = _options_of(section, sweep)
    if section.lm_eval_snapshot:
        return _bundled(section.lm_eval_snapshot, options, sweep)
    if (package := package_folder()) is None:
        raise InputError(NOT_INSTALLED)
    mirror = sweep.hub_mirror
    name = ["snapshot", package, options, sweep.folder, mirror and mirror.absolute()]
    if (data := cache.load(name)) is None:
        log.info("lm-eval is building the requests of %s.", ", ".join(options.names))
        try:
            with Processes() as processes:
                data, inputs = call_worker(processes, "building:build", options, sweep.folder, name[-1])
        except InputError as error:
            raise InputError(redact(str(error), sweep.secrets)) from None
        if inputs is not None:
            cache.save(name, inputs, data)
    snapshot = Snapshot.parse(data)
    files = [
        *snapshot.header.files,
        *(read_file(each, sweep.folder) for each in matching(section.depends_on, sweep.folder)),
    ]
    header = msgspec.structs.replace(snapshot.header, files=list({file.path: file for file in files}.values()))
    return dataclasses.replace(snapshot, header=header)


def _bundled(path: str, options: Options, sweep: Sweep) -> Snapshot:
    try:
        with open(sweep.folder / path, "rb") as file:
            snapshot = Snapshot.read(file)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(
            f"lm_eval_snapshot can't be read ({error}). Only a bundle has that key, so remove it."
        ) from None
    # A bundle's paths are relative to another folder than the sweep's were.
    for key in set(Options.__struct_fields__) - {"names", "include_path", "python_path"}:
        if getattr(options, key) != getattr(snapshot.header.options, key):
            raise InputError(
                f"the bundle holds the requests that lm-eval built, so {key} can't be changed in it. Change the sweep "
                "file, and run that."
            )
    return snapshot


def _options_of(section: BenchmarkSection, sweep: Sweep) -> Options:
    def relative(path: str) -> str:
        return os.path.relpath(sweep.folder / os.path.expanduser(path), sweep.folder)

    is_multiturn = section.apply_chat_template and section.fewshot_as_multiturn is not False
    return Options(
        names=[relative(name) if name.endswith((".yaml", ".yml")) else name for name in section.lm_eval or ()],
        include_path=list(map(relative, section.include_path)),
        python_path=list(sweep.python_path),
        fewshot_as_multiturn=is_multiturn,
        **section.pick(
            set(Options.__struct_fields__) - {"names", "include_path", "python_path", "fewshot_as_multiturn"}
        ),
    )
