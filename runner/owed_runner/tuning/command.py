"""`owed tune`, its dry run, and its report."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from owed_loaders.errors import InputError
from owed_loaders.store import Store
from owed_runner.checkpoint.run import TUNING
from owed_runner.lifecycle.attempt import OpenExecutor, run_attempt
from owed_runner.lifecycle.opening import Target, open_sweep
from owed_runner.results.output import check_writable, whole_file
from owed_runner.running.stop import Stop
from owed_runner.tuning.attempt import TuningPlans, TuningReporter, warnings_on
from owed_runner.tuning.core.history import margin
from owed_runner.tuning.core.loop import most_calls
from owed_runner.tuning.folder import TuningFolder
from owed_runner.tuning.render import page_of
from owed_runner.tuning.report import Tuning, TuningPlan


def tune(target: Target, open_executor: OpenExecutor) -> Tuning:
    """Run or resume the loop, until it has a tested winner or can go no further."""
    return run_attempt(_opened(target), open_executor, Stop())


def plan_tuning(target: Target) -> TuningPlan:
    """The split, and the most calls that the tuning can cost. It writes nothing."""
    with _opened(target) as (plans, _):
        study, stored = plans.study, plans.folder.report()
        subject, final = study.subject(plans.run.location), bool(stored and stored.complete)
        warnings = warnings_on(stored, study, plans.run) if stored and final else plans.preflight()
        subject.warnings.extend(each for each in warnings if each not in subject.warnings)
        return TuningPlan(
            **vars(subject),
            margins={name: margin(size) for name, size in subject.split.items()},
            most_calls=most_calls(study.tune, study.splits, study.costs),
            agents_add_calls=any(each and each.agent for each in (study.proposer, study.model)),
            final=final,
        )


def report(target: Target, store: Store, html: Path | None) -> Tuning:
    """The stored report. If the target gives a sweep file or settings, it is checked against them as `tune` would."""
    if (tuning := TuningFolder(store).report()) is None:
        raise InputError(f"{store.location} has no report yet. `owed tune` makes it.")
    if target.settings or not target.names_a_run:
        with _opened(dataclasses.replace(target, resume=target.names_a_run)) as (plans, _):
            warnings = warnings_on(tuning, plans.study, plans.run)
            tuning = dataclasses.replace(tuning, warnings=[*tuning.warnings, *warnings])
    if html:
        if html.exists() and html.suffix not in (".html", ".htm") and html.is_file():
            raise InputError(f"{html} is not a page, and would be lost. Choose another name.")
        check_writable(html)
        with whole_file(html) as file:
            file.write(page_of(tuning))
    return tuning


@contextlib.contextmanager
def _opened(target: Target) -> Iterator[tuple[TuningPlans, TuningReporter]]:
    with open_sweep(target, TUNING) as (sweep, run):
        plans = TuningPlans(sweep, run)
        yield plans, TuningReporter(plans)
