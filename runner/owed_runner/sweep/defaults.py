"""`[defaults]`: keys that models or benchmarks share."""

from collections.abc import Mapping

from owed_loaders.errors import InputError, suggest
from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.section import Section

_SCHEMAS: dict[str, type[Section]] = {"models": ModelSection, "benchmarks": BenchmarkSection}
_LAUNCHED = {"engine", "command", "engine_args", "infra_args", "depends_on", "executable", "latest", "ready_file"}
_HOSTED = {"base_url", "api_key_env", "headers", "requests_per_minute", "tokens_per_minute"}
_OF_ANY_AGENT = {"concurrency", "depends_on", "infra_exceptions", "max_infra_retries", "infra_backoff"}


def apply(table: dict[str, object]) -> None:
    """Move `[defaults]` into the sections, in place. A section's own key wins, and `sampling` merges key by key."""
    for kind, shared in _by_kind(table.pop("defaults", {})).items():
        sections = table.get(kind)
        for section in sections.values() if isinstance(sections, dict) else ():
            if isinstance(section, dict):
                _fill(section, shared)


def _by_kind(defaults: object) -> dict[str, dict[str, object]]:
    """A bare key goes to the models if they have such a key, and else to the benchmarks."""
    if not isinstance(defaults, dict):
        raise InputError("defaults must be a table.")
    shared: dict[str, dict[str, object]] = {kind: {} for kind in _SCHEMAS}
    for key, value in defaults.items():
        if isinstance(value, dict) and (kind := f"{key.removesuffix('s')}s") in _SCHEMAS:
            for inner in value.keys() - _SCHEMAS[kind].known_keys().keys():
                raise InputError(
                    f"defaults.{key}.{inner} is not a known key. {suggest(inner, _SCHEMAS[kind].known_keys())}"
                )
            shared[kind] |= value
        elif owner := next((kind for kind, schema in _SCHEMAS.items() if key in schema.known_keys()), None):
            shared[owner].setdefault(key, value)
        else:
            known = [*ModelSection.known_keys(), *BenchmarkSection.known_keys()]
            raise InputError(f"defaults.{key} is not a known key. {suggest(key, known)}")
    return shared


def _fill(section: dict[str, object], shared: Mapping[str, object]) -> None:
    """A model that says how it is served takes no default that is for the other way."""
    skipped = _LAUNCHED if "base_url" in section else _HOSTED if "engine" in section else set()
    if section.get("engine", shared.get("engine")) != shared.get("engine", section.get("engine")):
        skipped = skipped | {"command", "engine_args", "infra_args", "executable"}
    if "agent" in section and section.keys().isdisjoint({"model", "engine", "base_url"}):
        skipped = shared.keys() - _OF_ANY_AGENT if "model" not in shared else skipped
    for key, value in shared.items():
        own = section.get(key)
        if key == "sampling" and isinstance(own, dict) and isinstance(value, dict):
            section[key] = value | own
        elif key not in skipped:
            section.setdefault(key, value)
