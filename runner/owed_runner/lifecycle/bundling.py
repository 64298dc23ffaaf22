"""Putting a sweep into a bundle: a folder that gives the same keys anywhere, and needs nothing outside it."""

import os
import re
from collections.abc import Container
from typing import Any, TypeAlias

import tomli_w

from owed_loaders.store import Store
from owed_runner.checkpoint.blobs import BlockReader
from owed_runner.checkpoint.bundle import Bundle
from owed_runner.lm_eval.source import LmEvalSource
from owed_runner.models.model import Model
from owed_runner.planning.benchmarks import Benchmark
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.scores import PluginMetric
from owed_runner.plugins.code import Code
from owed_runner.plugins.files import File, matching
from owed_runner.sweep.schema import SCHEDULERS
from owed_runner.sweep.source_sections import SourceOptions
from owed_runner.tasks.files import RESERVED_NAME

_Table: TypeAlias = dict[str, Any]


def save_bundle(resolved: ResolvedSweep, store: Store) -> str:
    """Store the sweep's bundle, unless the sweep came from one, and give its digest."""
    if resolved.sweep.bundle:
        return resolved.sweep.bundle
    bundle = bundle_of(resolved)
    bundle.save(store)
    return bundle.digest


def bundle_of(resolved: ResolvedSweep) -> Bundle:
    """The sweep, rewritten to name only the bundle's files, with its tasks, its code and its pinned weights.

    The settings for where the run is stored and where it runs are left out, since they change no result.
    """
    files = {file.path: file for model in resolved.models.values() for file in (*model.files, *model.infra_files)}
    files |= {file.path: file for each in resolved.benchmarks.values() for code in each.code for file in code.files}
    files |= {file.path: file for model in resolved.models.values() if model.agent for file in model.agent.files}
    files |= {path: file for each in resolved.benchmarks.values() for path, file in each.source.folder.used.items()}
    # A folder or glob in a benchmark's `files` must not match the bundle's own task files.
    home = f"{RESERVED_NAME}/tasks" if any(each.section.files for each in resolved.benchmarks.values()) else "tasks"
    left_out = {"store", "reuse_from", "hub_mirror", *SCHEDULERS}
    table = resolved.sweep.section.model_dump(exclude_unset=True, exclude_none=True, exclude=left_out)
    table |= {"name": resolved.sweep.name, "pins": pins_of(resolved), "python_path": resolved.sweep.python_path}
    for name, model in {model.origin: model for model in resolved.models.values()}.items():
        if name in table.get("models", ()):
            _rewrite_model(table["models"][name], model)
    tasks: dict[str, BlockReader] = {}
    for name, benchmark in resolved.benchmarks.items():
        files |= {file.path: file for check in benchmark.checks for file in check.grader.files}
        stem = f"{home}/{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:80]}"
        source = _unused_name(stem, ".jsonl", files, tasks)
        if isinstance(benchmark.source, LmEvalSource):  # Its snapshot holds the rows, requests and files.
            tasks[source] = benchmark.source.snapshot.chunks
            del table["benchmarks"][name]["source"]
            table["benchmarks"][name]["lm_eval_snapshot"] = source
            continue
        tasks[source] = benchmark.tasks.rows.blocks
        _rewrite_benchmark(table["benchmarks"][name], benchmark, source)
        if examples := benchmark.source.example_rows:
            source = _unused_name(f"{stem}-examples", ".jsonl", files, tasks)
            tasks[source] = examples.blocks
            _rewrite_examples(table["benchmarks"][name]["fewshot"], benchmark, source)
    sweep = File(_unused_name("sweep", ".toml", files), tomli_w.dumps(table).encode())
    return Bundle(sweep, list(files.values()), tasks)


def pins_of(resolved: ResolvedSweep) -> list[_Table]:
    """The commit or the fingerprint of each model's weights, as a sweep's `pins` lists them."""
    return [model.weights.model_dump(exclude_none=True) for model in resolved.servers.values() if model.weights]


def _rewrite_model(table: _Table, model: Model) -> None:
    for key in table.keys() & {"command", "engine_args", "infra_args"}:
        table[key] = model.portable(table[key])
    if model.executable:
        table["executable"] = model.executable
    if model.section.depends_on:
        listed = matching(model.section.depends_on, model.folder)
        table["depends_on"] = [os.path.relpath(path, model.folder) for path in listed]
    if model.agent:
        table["agent"] = _reference(model.agent, "function")


def _rewrite_benchmark(table: _Table, benchmark: Benchmark, source: str) -> None:
    for key in (*SourceOptions.model_fields, "patches", "where", "sample"):
        table.pop(key, None)  # The bundle's tasks already have these options applied.
    table["source"] = source
    if benchmark.tasks.commit:
        table["source_commit"] = benchmark.tasks.commit
    for position, check in enumerate(benchmark.checks):
        if check.grader.code:
            table["graders"][position] |= _reference(check.grader.code, "function")
        if check.extractor.code:
            owner = table["graders"][position] if check.has_own_extractor else table
            owner["extract"] = _reference(check.extractor.code, "python")
    if all(check.has_own_extractor for check in benchmark.checks):
        table.pop("extract", None)
    for key, hook in (
        ("setup", benchmark.source.setup),
        ("teardown", benchmark.source.teardown),
        ("validate", benchmark.source.validator),
    ):
        if hook:
            table[key] |= _reference(hook.code, "function")
    for position, metric in enumerate(benchmark.metrics):
        if isinstance(metric, PluginMetric):
            table["metrics"][position] |= _reference(metric.code, "function")


def _rewrite_examples(table: _Table, benchmark: Benchmark, source: str) -> None:
    for key in SourceOptions.model_fields:
        table.pop(key, None)
    table |= {"source": source, "unordered": not benchmark.source.examples_are_ordered}


def _reference(code: Code, key: str) -> _Table:
    """The keys that name a plug-in: by relative paths, with each pattern replaced by the files that it matched."""
    return {key: code.reference} | ({"depends_on": [file.path for file in code.depends_on]} if code.depends_on else {})


def _unused_name(stem: str, suffix: str, *taken: Container[str]) -> str:
    name, number = f"{stem}{suffix}", 1
    while any(name in each for each in taken):
        number += 1
        name = f"{stem}-{number}{suffix}"
    return name
