"""Builds the sweep of an `owed eval`, and saves it in the working directory for the user to grow.

Every line with the same model shares one run, so a benchmark or a limit that is added later buys only what is new.
"""

import contextlib
import hashlib
import itertools
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from owed_loaders.errors import InputError
from owed_runner.quick_eval.benchmarks import benchmark_sections
from owed_runner.quick_eval.model import model_section
from owed_runner.quick_eval.options import EvalOptions
from owed_runner.results.output import whole_file
from owed_runner.sweep.file import Unsaved, read_sweep
from owed_runner.sweep.from_python import from_python

_LABEL = "owed eval"
_HEADER = "# Written by `owed eval`, which leaves this file alone once you have edited it (checksum {}).\n"
log = logging.getLogger("owed")


def sweep_of(
    model: str, benchmarks: Sequence[str], options: EvalOptions, settings: Sequence[str], output_dir: str | None
) -> Unsaved:
    """The sweep, with the `--set` and `--output-dir` in it, so that its file gives the same run by itself."""
    if not model.strip():
        raise InputError("name a model: a hub id, a folder of weights, or its name behind --base-url.")
    sections = benchmark_sections(benchmarks, options)
    last_part = os.path.basename(os.path.abspath(model) if os.path.isdir(model) else model.rstrip("/"))
    name = re.sub(r"[^\w.-]+", "-", last_part).strip(".-")[:60] or "model"
    store, _, run = (output_dir or f"runs/eval-{name}").rstrip("/").rpartition("/")
    table = {
        "name": run,
        "store": None if store == "runs" else store or ("/" if (output_dir or "").startswith("/") else "."),
        "models": {name: model_section(model, options)},
        "benchmarks": sections,
    }
    path = Path(f"eval-{name}.toml")
    return Unsaved(path, _LABEL, read_sweep(Unsaved(path, _LABEL, from_python(table).text), settings).text)


def save(sweep: Unsaved) -> None:
    """Write its file, or a numbered one if that would overwrite something that the user wrote."""
    numbered = (sweep.path.with_stem(f"{sweep.path.stem}-{number}") for number in itertools.count(2))
    path = next(each for each in itertools.chain([sweep.path], numbered) if _may_replace(each))
    try:
        with whole_file(path) as file:
            file.write((_header(sweep.text) + sweep.text).encode())
    except InputError as error:
        log.warning("The sweep is only in the run's config.toml, since %s", error)
    else:
        log.info("The sweep is saved as %s. To grow it, edit that and use `owed run`.", path)


def _header(body: str) -> str:
    return _HEADER.format(hashlib.sha256(body.encode()).hexdigest()[:8])


def _may_replace(path: Path) -> bool:
    with contextlib.suppress(OSError, UnicodeError):
        header, _, body = path.read_text("utf-8").partition("\n")
        return f"{header}\n" == _header(body)
    return not os.path.lexists(path)
