"""Writes a run's lm-eval benchmarks as lm-eval's own results files, for the dashboards that read those."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from owed_loaders.errors import InputError
from owed_runner.checkpoint.run import Run
from owed_runner.lm_eval.exchange import POOLED
from owed_runner.lm_eval.source import LmEvalSource
from owed_runner.models.model import Model
from owed_runner.planning.plan import CellState
from owed_runner.plugins.isolation import Processes
from owed_runner.results.measures.base import CellData, NoScore
from owed_runner.results.measures.lm_eval import results_of
from owed_runner.results.output import whole_file

log = logging.getLogger("owed")


def write_lm_eval_results(states: Sequence[CellState], run: Run, processes: Processes, folder: Path) -> None:
    """Write FOLDER/MODEL/results_DATE.json. The date is the latest attempt's, so writing again makes no second copy.

    A model's benchmarks share a file, unless their options differ or two of them hold the same task.
    """
    files: dict[Model, list[dict[str, Any]]] = {}
    for model, results, settings in _finished(states, run, processes):
        own = files.setdefault(model, [])
        fits = (
            each
            for each in own
            if settings.items() <= each.items() and each["results"].keys().isdisjoint(results["results"])
        )
        if (file := next(fits, None)) is None:
            own.append(file := dict(settings))
        for key, by_task in results.items():
            file[key] = file.get(key, {}) | by_task
    if not files:
        raise InputError(f"--lm-eval: {run.location} has no finished benchmark with lm_eval. Run one first.")
    started, uses = (
        datetime.fromisoformat(run.attempts.entries[0].started),
        Counter(each.section.model for each in files),
    )
    for model, own in files.items():
        name = model.section.model if uses[model.section.model] == 1 else model.name
        sanitized = re.sub(r'["<>:/|\\?*\[\]]+', "__", name).lstrip(".") or "model"
        about = {"model_source": model.section.engine or "api", "model_name": name, "model_name_sanitized": sanitized}
        for number, file in enumerate(own):
            date = started + timedelta(microseconds=number)
            path = folder / sanitized / f"results_{date:%Y-%m-%dT%H-%M-%S.%f}.json"
            with whole_file(path) as output:
                output.write(json.dumps(file | about | {"date": date.timestamp()}, indent=2).encode())
            log.info("Wrote %s.", path)


def _finished(
    states: Sequence[CellState], run: Run, processes: Processes
) -> Iterator[tuple[Model, dict[str, Any], dict[str, Any]]]:
    """The model, results and settings of each cell that is finished, or finished as far as `--limit` went.

    The format can't mark a figure as unfinished, so any other cell is left out.
    """
    last_limit = run.attempts.entries[0].limit if run.attempts.entries else None
    for whole in states:
        source, model = whole.cell.benchmark.source, whole.cell.solver.model
        if not isinstance(source, LmEvalSource) or model is None:
            continue
        if whole.has_stopped_early:
            log.warning("%s has stopped early, which --lm-eval can't mark, so it is left out.", whole.cell.name)
            continue
        state, limit = (whole, source.section.limit) if whole.scored.all() else (whole.limited(last_limit), last_limit)
        if not state.scored.all():
            log.warning("%s is unfinished, so --lm-eval leaves it out.", state.cell.name)
            continue
        if not all(figure.is_mean for each in source.snapshot.header.subtasks for figure in each.figures.values()):
            log.info("lm-eval may bootstrap the errors of %s. If that is slow, lower bootstrap_iters.", state.cell.name)
        try:
            results = results_of(CellData(state, run.checkpoint, processes), source.section.bootstrap_iters)
        except NoScore as error:
            raise InputError(f"--lm-eval: {state.cell.name}: {error}.") from None
        if results.pop(POOLED, None) is not None:
            yield model, results, _settings(source, model, limit)


def _settings(source: LmEvalSource, model: Model, limit: float | None) -> dict[str, Any]:
    header, section = source.snapshot.header, source.section
    seeds = zip(("random_seed", "numpy_seed", "torch_seed", "fewshot_seed"), header.options.seed, strict=True)
    return {
        "config": {
            "model": model.section.engine or "api",
            "model_args": {"pretrained": model.section.model},
            "model_revision": model.section.revision or "main",
            "model_sha": model.weights.commit if model.weights else None,
            "limit": limit,
            "bootstrap_iters": section.bootstrap_iters,
            "gen_kwargs": section.gen_kwargs,
            **dict(seeds),
        },
        "lm_eval_version": header.version,
        "system_instruction": section.system_instruction,
        "fewshot_as_multiturn": header.options.fewshot_as_multiturn,
        "apply_chat_template": section.apply_chat_template,
    }
