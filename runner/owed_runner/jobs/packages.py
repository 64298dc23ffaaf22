"""The packages that a job's graders need: listing them at submission, and checking them where the job runs.

The list is passed in the job's terms, since a job that lacks the packages may be unable to open its bundle. A package
is required if a grader with work owed needs it. If only the other graders need it, a missing package is a warning,
because only the summary at the job's end can use it.
"""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from owed_loaders.errors import InputError
from owed_runner.grading.checks import Check
from owed_runner.grading.packages import package_fault, pin, release_of
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.options import JobTerms
from owed_runner.planning.plan import Work

if TYPE_CHECKING:
    from packaging.requirements import Requirement

Packages: TypeAlias = dict[str, str]
"""Exact versions, by the normalised names of their distributions."""
log = logging.getLogger("owed")


def needed_packages(resolved: ResolvedSweep, work: Work) -> tuple[Packages, Packages]:
    """The packages for the grades that are owed, and the further ones that the whole sweep's summary may need."""
    for_grading: Packages = {}
    places: dict[str, str] = {}
    for check in work.checks:
        for name, version in _packages_of([check]).items():
            if for_grading.setdefault(name, version) != version:
                raise InputError(
                    f"{check.place} needs {pin(name, version)}, and {places[name]} needs {for_grading[name]}. "
                    "One job can't hold both, so submit them apart with --benchmark."
                )
            places.setdefault(name, check.place)
    every = _packages_of(check for benchmark in resolved.benchmarks.values() for check in benchmark.checks)
    return for_grading, {name: version for name, version in every.items() if name not in for_grading}


def check_requirements(needed: Packages, requirements: Sequence[str], key: str) -> None:
    """Refuse requirements that would install another version than a grader needs. `key` names them in the sweep."""
    for name, requirement in _requirements_on(needed, requirements):
        if not requirement.specifier.contains(needed[name], prereleases=True):
            raise InputError(
                f"{key} has {requirement}, but the job must grade with {pin(name, needed[name])}, as this machine "
                "planned it. Ask for that version there, or install the other here."
            )


def not_pinned(needed: Mapping[str, str], requirements: Sequence[str]) -> Packages:
    """The packages whose version is up to the job's image, since the requirements don't fix it."""
    pinned = {
        name
        for name, requirement in _requirements_on(needed, requirements)
        if any(each.operator in ("==", "===") and "*" not in each.version for each in requirement.specifier)
    }
    return {name: version for name, version in needed.items() if name not in pinned}


def check_installed(terms: JobTerms) -> None:
    """Inside the job: refuse to start if a required package is missing or has another version."""
    if fault := package_fault(from_text(terms.packages)):
        raise InputError(
            f"the job's environment {fault}, which grading needs. Nothing was bought. "
            "Install that there, or for Kubernetes list it in kubernetes.requirements, and submit again."
        )
    if fault := package_fault(from_text(terms.summary_packages)):
        log.warning(
            "the job's environment %s. No grade that is owed needs that, but the job's summary may. "
            "`owed report` makes one where the sweep was submitted.",
            fault,
        )


def as_text(packages: Mapping[str, str], separator: str = "/") -> str:
    """The packages as one word for the job's terms, or with another separator for a message."""
    return separator.join(pin(name, version) for name, version in sorted(packages.items()))


def from_text(text: str) -> Packages:
    return {name: version for name, _, version in (each.partition("==") for each in text.split("/")) if name}


def _packages_of(checks: Iterable[Check]) -> Packages:
    from packaging.utils import canonicalize_name

    pairs = (pair for check in checks for pair in check.grader.packages.items())
    return {canonicalize_name(name): release_of(version) for name, version in pairs}


def _requirements_on(needed: Mapping[str, str], lines: Sequence[str]) -> Iterator[tuple[str, "Requirement"]]:
    """The requirements on needed packages. One with an environment marker is skipped, as it may not apply."""
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.utils import canonicalize_name

    for line in lines:
        with contextlib.suppress(InvalidRequirement):  # An option of pip's, or a URL.
            requirement = Requirement(line)
            if (name := canonicalize_name(requirement.name)) in needed and not requirement.marker:
                yield name, requirement
