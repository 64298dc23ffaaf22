"""Compares the packages that a grader needs, its `Grader.packages`, with those that are installed here."""

from collections.abc import Mapping


def package_fault(needed: Mapping[str, str]) -> str | None:
    """Say which are missing or of another version, like "lacks nltk==3.9 (it has 3.8)". None if all are there."""
    if not needed:
        return None
    import importlib.metadata

    lacking = []
    for name, version in needed.items():
        try:
            installed = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            lacking.append(pin(name, version))
        else:
            if release_of(installed) != release_of(version):
                lacking.append(f"{pin(name, version)} (it has {installed})")
    return f"lacks {', '.join(lacking)}" if lacking else None


def pin(name: str, version: str) -> str:
    """The requirement that pip takes for this release."""
    return f"{name}=={release_of(version)}"


def release_of(version: str) -> str:
    """A version without its build, as in 2.9.0+cpu, which differs between a laptop and a cluster."""
    return version.partition("+")[0]
