"""From a plan to the order for a job: its limits, and all that it will need where it runs."""

import dataclasses
import hashlib
import logging
import os
from collections.abc import Sequence

from owed_loaders.errors import InputError
from owed_loaders.store import is_url
from owed_runner.checkpoint.run import Run
from owed_runner.jobs.backend import JobSpec
from owed_runner.lifecycle.job_terms import keys_digest, own_version
from owed_runner.lifecycle.sweep_plans import Planned, plugins_of
from owed_runner.models.model import Model
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.options import JobTerms, Options
from owed_runner.plugins.isolation import Processes
from owed_runner.sweep import environment
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.kubernetes import KubernetesSection, checked_requirement
from owed_runner.sweep.section import dotted, within

log = logging.getLogger("owed")


def order_for(resolved: ResolvedSweep, run: Run, planned: Planned, options: Options, bundle: str) -> JobSpec:
    """Whatever is sure to stop the job is refused here, before it has waited in a queue."""
    sweep, plan = resolved.sweep, planned.document
    section = sweep.section.kubernetes or KubernetesSection()
    with within(sweep.label):
        requirements = _requirements(sweep, section)
        _check_models(resolved, planned, options, section)
        _check_plugins(planned, requirements)
    for name, value in section.env.items():
        if isinstance(value, str) and environment.referenced(value):
            log.warning(
                "%s is not filled in from the environment, so the job gets the text %s. "
                "Write the value, pass it with --set, or take it from a Secret.",
                dotted(["kubernetes", "env", name]),
                value,
            )
    after = max([int(run.checkpoint.index.attempt.max()), *(entry.number for entry in run.attempts.entries)])
    terms = JobTerms(after, own_version(), keys_digest(resolved), retries=section.retries)
    most = plan.to_infer if options.max_infer is None else options.max_infer
    models = [resolved.servers[name] for name in planned.work.calls]
    asked = dataclasses.replace(options, models=sorted(options.models), benchmarks=sorted(options.benchmarks))
    return JobSpec(
        label=sweep.label,
        run=run.location if is_url(run.location) else os.path.abspath(run.location),
        bundle=bundle,
        options=dataclasses.replace(options, max_infer=most, job=terms),
        settings=hashlib.sha256(repr((asked, section.model_dump(), requirements)).encode()).hexdigest()[:16],
        section=section,
        launch=plan.launch,
        requirements=requirements,
        variables=_variables(resolved, planned),
        endpoints=_endpoints(models),
        weights=[model.weights.folder for model in models if model.weights and model.weights.folder],
    )


def _endpoints(models: Sequence[Model]) -> dict[str, str]:
    urls = {model.field("base_url"): model.section.base_url for model in models}
    return {field: url for field, url in urls.items() if url and not environment.referenced(url)}


def _variables(resolved: ResolvedSweep, planned: Planned) -> dict[str, str]:
    found: dict[str, str] = {}
    agents = [work.cell.model.server for work in planned.work.cells if work.to_infer]
    for model in map(resolved.servers.__getitem__, dict.fromkeys([*planned.work.calls, *agents])):
        section = model.section
        for key, text in [
            ("base_url", section.base_url or ""),
            *(("headers", each) for each in section.headers.values()),
        ]:
            found |= dict.fromkeys(environment.referenced(text), model.field(key))
        if section.api_key_env:
            found[section.api_key_env] = model.field("api_key_env")
    return found


def _check_models(resolved: ResolvedSweep, planned: Planned, options: Options, section: KubernetesSection) -> None:
    for model in resolved.servers.values():
        if isinstance(section.env.get(name := model.section.api_key_env or ""), str):
            raise InputError(
                f"{dotted(['kubernetes', 'env', name])} is an API key, which the manifest would show. "
                "Put it in a Secret, and name that in kubernetes.secrets."
            )
    for model in map(resolved.servers.__getitem__, planned.work.calls):
        # A variable may be set only where the job runs.
        if not environment.referenced(model.section.base_url or ""):
            model.base_url()
        if options.max_cost is not None:
            model.check_prices()


def _check_plugins(planned: Planned, requirements: Sequence[str]) -> None:
    with Processes() as processes:
        for place, code, role in dict.fromkeys(plugins_of(planned.work)):
            if not (broke := processes.of(code, role).load()):
                continue
            problem = f"{place}: {code.reference} doesn't load: {broke.why}"
            if "No module named" not in broke.why:
                raise InputError(problem)
            if not requirements:
                raise InputError(
                    f"{problem}\nIf it is a package that only the job needs, list it in kubernetes.requirements."
                )
            log.warning("%s\nThe job tries it again, with kubernetes.requirements installed.", problem)


def _requirements(sweep: Sweep, section: KubernetesSection) -> list[str]:
    if not isinstance(name := section.requirements, str):
        return name
    try:
        lines = (sweep.folder / name).read_text().splitlines()
        return [checked_requirement(text) for line in lines if (text := f" {line}".partition(" #")[0].strip())]
    except OSError as error:
        raise InputError(
            f"kubernetes.requirements: {name} can't be read ({error.strerror}). Give a file, or a list of packages."
        ) from None
    except ValueError as error:
        raise InputError(f"kubernetes.requirements: a line of {name} {error}.") from None
