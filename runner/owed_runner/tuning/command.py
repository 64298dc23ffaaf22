"""`owed tune`, its dry run, and its report."""

import dataclasses
import logging
from pathlib import Path

from owed_loaders.errors import InputError
from owed_loaders.store import Store
from owed_runner.checkpoint.checkpoint import Index
from owed_runner.checkpoint.run import Run
from owed_runner.lifecycle.attempt import OpenExecutor, leased
from owed_runner.lifecycle.errors import Interrupted
from owed_runner.lifecycle.opening import Target
from owed_runner.lifecycle.recording import claim_folder
from owed_runner.lifecycle.run_log import RunLog
from owed_runner.lifecycle.sweep_plans import check_usable
from owed_runner.planning.plan import Work, look_up, plan
from owed_runner.planning.preflight import preflight
from owed_runner.plugins.isolation import Processes
from owed_runner.results.output import check_writable, whole_file
from owed_runner.running.stop import Stop
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.section import within
from owed_runner.tuning.cells import Cells
from owed_runner.tuning.core.evaluator import Artifact, Prompt
from owed_runner.tuning.core.history import margin
from owed_runner.tuning.core.loop import most_calls
from owed_runner.tuning.folder import OWN_FILES, Terms, TuningFolder, rules_of, terms_of
from owed_runner.tuning.opening import opened, pins_recorded
from owed_runner.tuning.plans import Driver
from owed_runner.tuning.render import page_of
from owed_runner.tuning.report import Tuning, TuningPlan
from owed_runner.tuning.study import Study, load_study

log = logging.getLogger("owed")


def plan_tuning(target: Target) -> TuningPlan:
    with opened(target) as (sweep, run):
        study, cells, _ = _accepted(sweep, run)
        subject, report = study.subject(run.location), TuningFolder(run.store).report()
        final = bool(report and report.complete)
        found = _doubts(study, run, report) if report and final else _obstacles(study, cells)
        subject.warnings.extend(each for each in found if each not in subject.warnings)
        return TuningPlan(
            **vars(subject),
            margins={name: margin(size) for name, size in subject.split.items()},
            most_calls=most_calls(study.tune, study.splits, study.costs),
            agents_add_calls=any(each and each.agent for each in (study.proposer, study.model)),
            final=final,
        )


def tune(target: Target, open_executor: OpenExecutor) -> Tuning:
    stop, result = Stop(), None
    with RunLog() as journal, opened(target) as (sweep, run):
        study, cells, terms = _accepted(sweep, run)
        if final := _final(study, run):
            return final
        _check_ready(study, cells)
        for warning in study.subject(run.location).warnings:
            log.warning("%s", warning)
        claim_folder(run, OWN_FILES)
        with stop.on_signals(), leased(run, stop, 0) as lease:
            if lease.held:
                run.refresh()
                TuningFolder(run.store).check(terms)
                result = _final(study, run) or Driver(study, cells, terms, run, journal, stop).drive(
                    open_executor, lease
                )
    if stop.signal or result is None:
        raise Interrupted(stop.signal or 0, None)
    return result


def report(target: Target, store: Store, html: Path | None) -> Tuning:
    """Where the target gives a sweep file or settings, the report is held against them as `tune` would."""
    if (tuning := TuningFolder(store).report()) is None:
        raise InputError(f"{store.location} has no report yet. `owed tune` makes it.")
    if target.settings or not target.names_a_run:
        with opened(dataclasses.replace(target, resume=target.names_a_run)) as (sweep, run):
            study, _, _ = _accepted(sweep, run)
            tuning = dataclasses.replace(tuning, warnings=[*tuning.warnings, *_doubts(study, run, tuning)])
    if html:
        if html.exists() and html.suffix not in (".html", ".htm") and html.is_file():
            raise InputError(f"{html} is not a page, and would be lost. Choose another name.")
        check_writable(html)
        with whole_file(html) as file:
            file.write(page_of(tuning))
    return tuning


def _accepted(sweep: Sweep, run: Run) -> tuple[Study, Cells, Terms]:
    study = load_study(sweep, pins_recorded(run), TuningFolder(run.store).format())
    cells = Cells(study)
    terms = terms_of(study, cells)
    TuningFolder(run.store).check(terms)
    return study, cells, terms


def _final(study: Study, run: Run) -> Tuning | None:
    if not run.exists or (found := TuningFolder(run.store).report()) is None or not found.complete:
        return None
    for doubt in (doubts := _doubts(study, run, found)):
        log.warning("%s", doubt)
    return dataclasses.replace(found, warnings=[*found.warnings, *doubts])


def _doubts(study: Study, run: Run, stored: Tuning) -> list[str]:
    """What the stored report does not say of itself, against the sweep as it is now."""
    doubts = [each for each in study.breaches if each not in stored.warnings]
    under = stored.under or (choice.under if (choice := TuningFolder(run.store).choice()) else None)
    if under is None and not stored.complete:
        under = _rules_of_the_bundle(run)
    if under not in (None, rules_of(study)):
        doubts.append(
            f"{run.location} is final, and was made under other graders or limits. For these, use -o."
            if stored.complete
            else "this report was made under other graders or limits. `owed tune` goes on under these."
        )
    return doubts


def _rules_of_the_bundle(run: Run) -> str:
    with opened(Target(run.location, resume=True)) as (sweep, _):
        return rules_of(load_study(sweep, pins_recorded(run), TuningFolder(run.store).format()))


def _check_ready(study: Study, cells: Cells) -> None:
    found = _obstacles(study, cells)
    with within(study.resolved.sweep.label):
        if found:
            raise InputError(found[0])
        for model in filter(None, (study.proposer, study.model)):
            model.headers()
        for name in study.servers:
            study.resolved.servers[name].serving()


def _obstacles(study: Study, cells: Cells) -> list[str]:
    """What keeps this machine from scoring. A plug-in that doesn't load is raised."""
    work = _typical_work(study, cells)
    with Processes() as processes:
        check_usable(study.resolved, work, processes)
    why = cells.runner and cells.runner.sandbox.preflight()
    return [*([f"a script can't be run: {why}"] if why else []), *preflight(work)]


def _typical_work(study: Study, cells: Cells) -> Work:
    """It needs all that any step of the loop does."""
    proposing, trying = cells.proposing([Prompt("", "")]), cells.trying(Artifact("", ""), [study.splits.dev[0].task])
    with within(f"{study.resolved.sweep.label}: tune.proposer"):
        proposing.check()
    return plan(look_up([proposing, trying], Index([], [])))
