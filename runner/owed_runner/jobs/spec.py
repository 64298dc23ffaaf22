"""Turning a plan into a `JobSpec`: the job's limits, and everything that it will need where it runs."""

import dataclasses
import hashlib
import logging
import os
from collections.abc import Mapping, Sequence

from owed_loaders.errors import InputError
from owed_loaders.store import is_url
from owed_runner.checkpoint.run import Run
from owed_runner.jobs import packages
from owed_runner.jobs.backend import BackendSettings, JobBackend, JobSpec
from owed_runner.jobs.terms import keys_digest
from owed_runner.lifecycle.recording import own_version
from owed_runner.lifecycle.sweep_plans import Planned, plugins_of
from owed_runner.models.model import Model
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.options import JobTerms, Options
from owed_runner.plugins.isolation import Processes
from owed_runner.sweep import environment
from owed_runner.sweep.section import within

log = logging.getLogger("owed")


def build_spec(
    resolved: ResolvedSweep, run: Run, planned: Planned, options: Options, bundle: str, backend: JobBackend
) -> JobSpec:
    """Describe the job for a plan. Whatever is sure to stop the job is refused here, before it waits in a queue."""
    sweep, plan = resolved.sweep, planned.document
    models = [resolved.servers[name] for name in planned.work.calls]
    with within(sweep.label):
        settings = backend.settings(resolved)
        _check_models(models, options)
        _check_plugins(planned, settings, sweep.secrets)
        for_grading, for_summary = packages.needed_packages(resolved, planned.work)
        packages.check_requirements(for_grading, settings.requirements, settings.requirements_key)
    for warning in settings.warnings:
        log.warning("%s", warning)
    latest_attempt = max([int(run.checkpoint.index.attempt.max()), *(entry.number for entry in run.attempts.entries)])
    terms = JobTerms(
        latest_attempt,
        own_version(),
        keys_digest(resolved),
        retries=settings.retries,
        packages=packages.as_text(for_grading),
        summary_packages=packages.as_text(for_summary),
    )
    max_infer = plan.to_infer if options.max_infer is None else options.max_infer
    return JobSpec(
        label=sweep.label,
        run=run.location if is_url(run.location) else os.path.abspath(run.location),
        bundle=bundle,
        options=dataclasses.replace(options, max_infer=max_infer, job=terms),
        settings_digest=_settings_digest(options, settings),
        engines=plan.launch,
        requirements=settings.requirements,
        packages=for_summary | for_grading,
        variables=_variables(resolved, planned),
        endpoints=_endpoints(models),
        weights=[model.weights.folder for model in models if model.weights and model.weights.folder],
        gpu_types={name: kind for name in planned.work.calls if (kind := resolved.servers[name].gpu_type)},
    )


def _settings_digest(options: Options, settings: BackendSettings) -> str:
    """A job keeps this digest, so that a later submission can tell whether its flags and settings are the same."""
    flags = dataclasses.replace(options, models=sorted(options.models), benchmarks=sorted(options.benchmarks))
    return hashlib.sha256(repr((flags, settings.digest_input, settings.requirements)).encode()).hexdigest()[:16]


def _endpoints(models: Sequence[Model]) -> dict[str, str]:
    urls = {model.field("base_url"): model.section.base_url for model in models}
    return {field: url for field, url in urls.items() if url and not environment.referenced(url)}


def _variables(resolved: ResolvedSweep, planned: Planned) -> dict[str, str]:
    """The environment variables that the job's models and agents read, each with the sweep key that names it."""
    variables: dict[str, str] = {}
    agents = [work.cell.solver.server for work in planned.work.cells if work.to_infer]
    for model in map(resolved.servers.__getitem__, dict.fromkeys([*planned.work.calls, *agents])):
        section = model.section
        for key, text in [
            ("base_url", section.base_url or ""),
            *(("headers", each) for each in section.headers.values()),
        ]:
            variables |= dict.fromkeys(environment.referenced(text), model.field(key))
        if section.api_key_env:
            variables[section.api_key_env] = model.field("api_key_env")
    return variables


def _check_models(models: Sequence[Model], options: Options) -> None:
    for model in models:
        # A URL that names a variable can't be checked here, since the variable may be set only where the job runs.
        if not environment.referenced(model.section.base_url or ""):
            model.base_url()
        if options.max_cost is not None:
            model.check_prices()


def _check_plugins(planned: Planned, settings: BackendSettings, secrets: Mapping[str, str]) -> None:
    """Refuse a plug-in that doesn't load, unless it lacks a module that the job's requirements may provide."""
    with Processes() as processes:
        for sweep_key, code, role in dict.fromkeys(plugins_of(planned.work)):
            if not (failure := processes.of(code, role).load()):
                continue
            problem = f"{sweep_key}: {code.reference} doesn't load: {environment.redact(failure.why, secrets)}"
            if "No module named" not in failure.why:  # Python's words, which a library may quote in its own error.
                raise InputError(problem)
            if not settings.requirements:
                raise InputError(
                    f"{problem}\nIf it is a package that only the job needs, list it in {settings.requirements_key}."
                )
            log.warning("%s\nThe job tries it again, with %s installed.", problem, settings.requirements_key)
