"""`evaluate`, the function behind `owed eval`. It has another name so that `from owed import *` hides no built-in."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Unpack

from owed.api.arguments import Location, check_keywords, default_watch, on_ray, several
from owed_runner.commands.run import plan_sweep, run_sweep
from owed_runner.lifecycle.attempt import Watch
from owed_runner.lifecycle.opening import Target
from owed_runner.planning.document import Plan
from owed_runner.planning.options import Options
from owed_runner.quick_eval.options import EvalOptions
from owed_runner.quick_eval.sweep import save, sweep_of
from owed_runner.results.summary import Summary
from owed_runner.running.progress import Progress


def evaluate(
    model: Location,
    *benchmarks: Location,
    limit: int | None = None,
    output_dir: Location | None = None,
    set: str | Sequence[str] = (),
    max_infer: int | None = None,
    retry_failed: bool = False,
    address: str | None = None,
    dry_run: bool = False,
    watch: Watch | None = None,
    **options: Unpack[EvalOptions],
) -> Summary | Plan:
    """Score a model on presets, lm-eval's tasks or task files, and save the sweep that does so. `dry_run` only plans.

    A changed option is never refused as a changed recipe, since the caller has just asked for it.
    """
    check_keywords(options, EvalOptions)
    folder = os.fspath(output_dir) if output_dir else None
    sweep = sweep_of(os.fspath(model), [os.fspath(each) for each in benchmarks], options, several(set), folder)
    target = Target(sweep.label, unsaved=sweep)
    run_options = Options(limit=limit, reinfer=True, max_infer=max_infer, retry_failed=retry_failed)
    if dry_run:
        return plan_sweep(target, run_options)
    show = watch or default_watch()

    @contextlib.contextmanager
    def save_and_show(plan: Plan, progress: Progress) -> Iterator[None]:
        save(sweep)  # The attempt has begun, so a line that was refused has left nothing behind.
        with show(plan, progress) if show else contextlib.nullcontext():
            yield

    return run_sweep(target, run_options, on_ray(address), save_and_show)
