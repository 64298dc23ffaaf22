"""Presets: the standard benchmarks, each a data file beside this one that holds a benchmark's keys.

A file never changes once it is released. `name.toml` is version 1, and a later version is `name@2.toml`.
"""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path

from owed_loaders.errors import InputError, suggest
from owed_loaders.spec import Source
from owed_runner.sweep.section import dotted, within

_FOLDER = Path(__file__).parent
_HUB_KEYS = ("subset", "split", "revision")


@dataclass(frozen=True)
class Preset:
    """One version of a standard benchmark. `text` is its section, as TOML."""

    name: str
    version: int
    description: str
    text: str


def presets(name: str | None = None) -> list[Preset]:
    """All the presets, or only the one that is named."""
    texts = {each: text_of(each) for each in ([name] if name else names())}
    return [
        Preset(each, int(each.partition("@")[2] or 1), text.partition("\n")[0].removeprefix("# "), text)
        for each, text in texts.items()
    ]


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def text_of(name: object) -> str:
    """A preset's file: a `[benchmarks.…]` section that can be pasted into a sweep as it is."""
    if (file := str(name).removesuffix("@1")) not in names():
        raise InputError(f'there is no preset "{name}". {suggest(str(name), names())}')
    return (_FOLDER / f"{file}.toml").read_text(encoding="utf-8")


def keys_of(name: object) -> dict[str, object]:
    (keys,) = tomllib.loads(text_of(name))["benchmarks"].values()
    return dict(keys)


def apply(table: dict[str, object], folder: Path) -> None:
    """Replace each `preset` by its keys, in place. A section's own key wins, and `fewshot` merges key by key."""
    sections = table.get("benchmarks")
    for name, section in sections.items() if isinstance(sections, dict) else ():
        if isinstance(section, dict) and "preset" in section:
            with within(dotted(["benchmarks", name, "preset"])):
                if "lm_eval" in section:
                    raise InputError("the benchmark also has lm_eval. Keep one of the two.")
                section.update(_overridden(keys_of(section.pop("preset")), section, folder))


def _overridden(preset: dict[str, object], own: dict[str, object], folder: Path) -> dict[str, object]:
    """Lay a section's own keys over a preset's, and drop the preset's keys that they make wrong."""
    if "prompt" in own or "messages" in own:
        preset = {key: value for key, value in preset.items() if key not in ("prompt", "likelihood_prompt")}
    if "target" in own:
        preset.pop("target_as", None)
    keys = _for_source(preset, own, folder) | own
    shots, wanted = preset.get("fewshot"), own.get("fewshot", {})
    wanted = {"n": wanted} if isinstance(wanted, int) else wanted
    if isinstance(shots, dict) and isinstance(wanted, dict):
        keys["fewshot"] = _for_source(shots, wanted if "source" in wanted else own, folder) | wanted
    return keys


def _for_source(keys: dict[str, object], own: dict[str, object], folder: Path) -> dict[str, object]:
    """Drop the hub's keys if the source is a local copy.

    That has no revision. A dataset's folder has subsets and splits, and a saved `DatasetDict` has splits.
    """
    source = own.get("source")
    if not isinstance(source, str) or source.startswith("hf:"):
        return keys
    from owed_loaders.locations.dataset_folder import is_dataset_folder

    kept = ["split"] if (folder / source / "dataset_dict.json").is_file() else []
    # A folder's own files are read unless the section itself names a subset or a split.
    asked = Source(source, split="" if own.keys() & {"subset", "split"} else None)
    if is_dataset_folder(folder / os.path.expanduser(source), asked):
        kept = ["subset", "split"]
    return {key: value for key, value in keys.items() if key not in _HUB_KEYS or key in kept}
