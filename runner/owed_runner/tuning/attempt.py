"""A tuning's side of an attempt: its source of plans, and its reporter."""

import dataclasses
import logging
from collections.abc import Collection

from owed_loaders.errors import InputError
from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.checkpoint.checkpoint import Index
from owed_runner.checkpoint.run import TUNING, Run
from owed_runner.lifecycle.opening import Target, open_sweep
from owed_runner.lifecycle.seams import PlanSource, Reporter
from owed_runner.lifecycle.sweep_plans import check_usable
from owed_runner.planning.describe import preflight
from owed_runner.planning.infra_args import check_infra_args
from owed_runner.planning.options import Options
from owed_runner.planning.plan import Work, look_up, plan
from owed_runner.plugins.isolation import Processes
from owed_runner.running.progress import AttemptTotals
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.section import within
from owed_runner.tuning.cells import Cells, ScriptSolver
from owed_runner.tuning.core.evaluator import Artifact, Prompt
from owed_runner.tuning.folder import OWN_FILES, Choice, TuningFolder, rules_of, terms_of
from owed_runner.tuning.replay import Replay, WorkOwed
from owed_runner.tuning.report import Tuning, tuning_of, why_no_winner
from owed_runner.tuning.study import Study, load_study

log = logging.getLogger("owed")


class TuningPlans(PlanSource):
    """Gives one plan for each step of the loop that the checkpoint can't answer yet.

    Making one loads the study, and refuses a sweep that has changed what the run's scores rest on.
    """

    replay: Replay
    """The replay of the loop. `first_plan` creates it, under the lease."""
    choice: Choice | None

    def __init__(self, sweep: Sweep, run: Run) -> None:
        self.folder = TuningFolder(run.store)
        self.study = load_study(sweep, run, self.folder.format())
        self.resolved, self.run, self.options = self.study.resolved, run, Options()
        self._cells = Cells(self.study)
        self.terms = terms_of(self.study, self._cells)
        self.folder.check(self.terms)
        self.owed: WorkOwed | None = None
        """The step at which the replay last stopped."""

    def prepare(self) -> None:
        study, problems = self.study, self.preflight()
        with within(self.resolved.sweep.label):
            if problems:
                raise InputError(problems[0])
            for model in filter(None, (study.proposer, study.model)):
                model.credentials()
            for name in study.servers:
                self.resolved.servers[name].serving()
        doubtful_flags = check_infra_args(self.resolved, self.run, study.servers)
        for warning in [*doubtful_flags, *study.subject(self.run.location).warnings]:
            log.warning("%s", warning)

    def preflight(self) -> list[str]:
        """The reasons why this machine can't score a candidate. Raises InputError if a plug-in doesn't load."""
        # The loop's steps are not known yet, but these two cells need all that any step does.
        proposing = self._cells.proposing([Prompt("", "")])
        trying = self._cells.trying(Artifact("", ""), [self.study.splits.dev[0].task])
        with within(f"{self.resolved.sweep.label}: tune.proposer"):
            proposing.solver.check()
        work = plan(look_up([proposing, trying], Index([], [])))
        with Processes() as processes:
            check_usable(self.resolved, work, processes)
        why = trying.solver.sandbox.preflight() if isinstance(trying.solver, ScriptSolver) else None
        return [*([f"a script can't be run: {why}"] if why else []), *preflight(work)]

    def first_plan(self, run_changed: bool) -> Work:
        self.choice = self.folder.choice()
        chosen = self.choice.history if self.choice else None
        self.replay = Replay(self.study, self._cells, self.run.checkpoint, chosen, self.folder.ledger())
        self.owed = self.replay.advance()
        return self.owed.work if self.owed else Work([])

    def next_plan(self) -> Work | None:
        """The work of the next step, or None. A step that is still owed after one try is left for another attempt."""
        last = self.owed
        self.advance()
        return None if self.owed is None or (last and last.step == self.owed.step) else self.owed.work

    def advance(self) -> None:
        """Replay the loop over all that is committed by now."""
        self.run.checkpoint.refresh()
        self.owed = self.replay.advance()

    @property
    def standby_models(self) -> Collection[str]:
        """The models that later steps may call. Once the loop has stopped, only the test is left, with no proposer."""
        return self.study.scorers if self.replay.history.stopped_by else self.study.servers

    def record(self, entry: AttemptEntry) -> AttemptEntry:
        """A tuning's cells are not known in advance, so its entry lists none."""
        self.folder.save_terms(self.terms)
        return entry


class TuningReporter(Reporter[Tuning]):
    """Stores the report before each step, and the choice of a winner before its test."""

    own_files = OWN_FILES

    def __init__(self, plans: TuningPlans) -> None:
        self._plans, self._study, self._folder = plans, plans.study, plans.folder

    def final_result(self) -> Tuning | None:
        self._folder.check(self._plans.terms)  # Another attempt may have begun the tuning in the meantime.
        run = self._plans.run
        if not run.exists or (stored := self._folder.report()) is None or not stored.complete:
            return None
        for warning in (warnings := warnings_on(stored, self._study, run)):
            log.warning("%s", warning)
        return dataclasses.replace(stored, warnings=[*stored.warnings, *warnings])

    def before_plan(self, entry: AttemptEntry) -> None:
        assert self._plans.owed is not None
        doing = self._plans.owed.doing
        log.info("%s…", doing[0].upper() + doing[1:])
        self._save(f"it is not finished. Its next step is {doing}.", pages=False)

    def why_unfinished(self, stop_reason: str | None, totals: AttemptTotals) -> str | None:
        self._plans.advance()
        replay, owed = self._plans.replay, self._plans.owed
        if owed is None:
            return None if replay.test else replay.over_budget or why_no_winner(replay.history)
        stopped_models = (f"{name} stopped: {why}" for name, why in totals.stopped.items())
        why = stop_reason or next(stopped_models, owed.last_error)
        return f"work is still owed for {owed.doing}{f': {why}' if why else '.'}"

    def sum_up(self, entry: AttemptEntry, owns_run: bool) -> Tuning:
        return self._save(entry.stopped, pages=True) if owns_run else self._report(entry.stopped)

    def _save(self, reason: str | None, pages: bool) -> Tuning:
        plans, replay, tuning = self._plans, self._plans.replay, self._report(reason)
        self._folder.save_ledger(replay.ledger)
        # A winner that the budget can't test is not chosen yet, since a higher budget may find a better one.
        has_winner = replay.history.stopped_by and replay.history.champion and not replay.over_budget
        if plans.choice is None and (has_winner or pages):
            self._folder.drop_other_texts(tuning, replay.exchanges)
        # Store the prompts and replies first, since once the choice is stored, the loop is never replayed.
        if plans.choice is None and has_winner:
            self._folder.save_texts(tuning, replay.exchanges)
            plans.choice = Choice(replay.history, rules_of(self._study))
            self._folder.save_choice(plans.choice)
        self._folder.save(tuning, replay.exchanges, pages)
        return tuning

    def _report(self, reason: str | None) -> Tuning:
        replay, choice, rules = self._plans.replay, self._plans.choice, rules_of(self._study)
        subject = self._study.subject(self._plans.run.location)
        if choice and choice.under != rules:
            subject.warnings.append("the winner was chosen, and dev and validation scored, under earlier settings.")
        return dataclasses.replace(tuning_of(subject, replay.history, replay.test, replay.calls, reason), under=rules)


def warnings_on(stored: Tuning, study: Study, run: Run) -> list[str]:
    """The warnings that a stored report needs, and lacks, now that the sweep may have changed."""
    warnings = [each for each in study.leaks if each not in stored.warnings]
    under = stored.under or (choice.under if (choice := TuningFolder(run.store).choice()) else None)
    if under is None and not stored.complete:
        under = _rules_of_the_bundle(run)
    if under not in (None, rules_of(study)):
        warnings.append(
            f"{run.location} is final, and was made under other graders or limits. For these, use -o."
            if stored.complete
            else "this report was made under other graders or limits. `owed tune` goes on under these."
        )
    return warnings


def _rules_of_the_bundle(run: Run) -> str:
    with open_sweep(Target(run.location, resume=True), TUNING) as (sweep, _):
        return rules_of(load_study(sweep, run, TuningFolder(run.store).format()))
