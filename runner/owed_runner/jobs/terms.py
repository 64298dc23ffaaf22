"""Enforces a job's terms: the submitted version, the same result keys, and one budget across restarts."""

import dataclasses
import hashlib
from collections.abc import Sequence

import msgspec
import numpy as np

from owed_loaders.errors import InputError
from owed_runner.checkpoint.attempts import AttemptEntry, Attempts
from owed_runner.checkpoint.committed_usage import caught_up
from owed_runner.checkpoint.run import Run
from owed_runner.jobs.packages import check_installed
from owed_runner.lifecycle.errors import Unfinished
from owed_runner.lifecycle.recording import own_version
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.options import JobTerms, Options
from owed_runner.planning.plan import CellState, states_in
from owed_runner.records import usage
from owed_runner.running.stop import FAIL_FAST


def parse_terms(text: str) -> JobTerms:
    """Read the `--job` flag. Refuse the job unless it has the release of owed and the packages that the flag names.

    The version is checked first, since another release may write the rest differently.
    """
    given = {name: value for name, _, value in (pair.partition("=") for pair in text.split(","))}
    version = given.get("version", own_version())
    if version.split(".")[:2] != own_version().split(".")[:2]:
        raise InputError(
            f"this job was submitted by owed {version}, and its image holds owed {own_version()}. "
            "Nothing was bought. Install the same release on both, and submit again."
        )
    try:
        terms = msgspec.convert(given, JobTerms, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"--job {text}: {error}. Only `owed submit` writes this flag, so submit again.") from None
    check_installed(terms)
    return terms


def keys_digest(resolved: ResolvedSweep) -> str:
    """A digest of every input to the keys of a sweep's answers and grades."""
    total = hashlib.sha256()
    for cell in resolved.current_cells:
        total.update(b"".join(sorted(cell.identity_keys)))
    for benchmark in resolved.benchmarks.values():
        total.update(benchmark.tasks.digests.key.tobytes() + benchmark.tasks.grading_digests.tobytes())
        total.update(b"".join(check.digest for check in benchmark.checks))
    return total.hexdigest()[:16]


def check_keys(terms: JobTerms | None, resolved: ResolvedSweep) -> None:
    """Refuse a job whose keys are not those that were submitted.

    Two builds with one version number can still differ, in a built-in grader or in how a template renders.
    """
    if terms and terms.keys and terms.keys != keys_digest(resolved):
        raise InputError(
            f"the owed {own_version()} in this job's image makes other keys of {resolved.sweep.label} than the "
            "owed that submitted it, so its results would not count there. Nothing was bought. "
            "Install the same build on both, and submit again."
        )


def remaining_limits(options: Options, bundle: str | None, resolved: ResolvedSweep, run: Run) -> Options:
    """A job's limits, minus what it used before a restart. Raises Unfinished if `--fail-fast` has stopped the job."""
    if options.job is None:
        return options
    # Read the attempts again, since the job's previous driver may still have been running when the run was opened.
    attempts = Attempts(run.store)
    attempts.refresh()
    earlier = [
        entry
        for entry in attempts.entries
        if entry.number > options.job.after and (entry.bundle, entry.retry_failed) == (bundle, options.retry_failed)
    ]
    if not earlier:
        return options
    # A cluster that restarts a job after a lost node may restart it after any other failure too.
    if options.fail_fast and (why := earlier[0].stopped or "").startswith(FAIL_FAST):
        raise Unfinished(f"this job has already stopped: {why.splitlines()[0].rstrip('.')}. Submit again to go on.")
    states = [each.whole.limited(options.limit) for each in states_in(run, options.select(resolved))]
    bought, price = _answers_bought_by(earlier, states)
    used = usage.total(each for entry in earlier for each in caught_up(entry, run.checkpoint).usage.values())
    # A killed attempt's usage can still lag behind its records, as when an earlier release wrote the entry.
    cost = max(used.token_cost, price) + used.gpu_cost
    return dataclasses.replace(
        options,
        max_infer=None if options.max_infer is None else max(0, options.max_infer - bought),
        max_cost=None if options.max_cost is None else max(0, options.max_cost - cost),
        max_gpu_hours=None if options.max_gpu_hours is None else max(0, options.max_gpu_hours - used.gpu_hours),
    )


def _answers_bought_by(attempts: Sequence[AttemptEntry], states: Sequence[CellState]) -> tuple[int, float]:
    """How many answers these attempts bought, and what their tokens cost."""
    index = states[0].index
    is_uncounted = np.isin(index.attempt, [entry.number for entry in attempts])
    count, price = 0, 0.0
    for state in states:
        bought = state.answers[(state.replied | state.failed_for_good) & is_uncounted[state.answers]]
        is_uncounted[bought] = False  # Count each answer once, even if cells share it.
        bought = bought[~index.was_shortened(bought)]
        count += len(bought)
        if prices := (model := state.cell.solver.model) and model.section.prices:
            prompt, completion = (int(each[bought].sum()) for each in (index.prompt_tokens, index.completion_tokens))
            completion -= int(index.kept_tokens[bought].sum())
            price += (prompt * prices.prompt + completion * prices.completion) / 1e6
    return count, price
