"""The keys at the top level of a sweep file. docs/sweep.md says what each key means."""

from typing import Annotated

from pydantic import AfterValidator, JsonValue

from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.kubernetes import KubernetesSection
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.section import SandboxChoice, Section, Text, character_name
from owed_runner.sweep.tune import TuneSection


def _checked_name(name: str) -> str:
    if name.strip() in ("", ".", "..") or "/" in name:
        raise ValueError("must be usable as the name of a folder, so it can't be blank or only dots, or hold a slash")
    if unprintable := next((each for each in name if not each.isprintable()), None):
        raise ValueError(f"must be usable as the name of a folder. Remove its {character_name(unprintable)}")
    return name


class PinSection(Section):
    """The weights that a `model` and `revision` resolved to. A bundle carries these, so it resolves nothing again."""

    model: Text
    revision: Text | None = None
    commit: Text | None = None
    """The hub commit, for weights on the hub. Local weights have a `fingerprint` and a `folder` instead."""
    fingerprint: Text | None = None
    folder: Text | None = None
    family: Text | None = None
    """The glob that matched these weights, if `model` was one."""


class SweepSection(Section):
    """The whole sweep file."""

    name: Annotated[str, AfterValidator(_checked_name)] | None = None
    store: Text | None = None
    python_path: list[Text] = []
    reuse_from: list[Text] = []
    infra_exceptions: list[Text] = []
    sandbox: SandboxChoice | None = None
    models: dict[str, ModelSection] = {}
    benchmarks: dict[str, BenchmarkSection] = {}
    infrastructure: dict[str, JsonValue] = {}
    kubernetes: KubernetesSection | None = None
    tune: TuneSection | None = None
    pins: list[PinSection] = []
