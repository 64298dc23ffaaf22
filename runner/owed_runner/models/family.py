"""A family: the checkpoints that a glob in `model` matches, and their training steps.

Its current members are the ones that answers are bought for. A member of an earlier attempt that has been deleted, or
that `latest` has moved past, is retired: its stored answers are still graded and shown, and no more are bought.
"""

import glob
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from owed_loaders.errors import InputError
from owed_runner.models.model import Model
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import PinSection

_WILDCARD = re.compile(r"[*?[]")


class EarlierMembers(NamedTuple):
    """What a run's attempts recorded of its families."""

    pins: Sequence[PinSection] = ()
    """The latest pin of each checkpoint."""
    model_names: Collection[str] = ()
    last_members: Mapping[str, Sequence[str]] = {}
    """By glob, the paths of the members in the last attempt that had it."""


class TrainingStep(NamedTuple):
    """A checkpoint's family and training step, which place it on a training curve."""

    family: str
    step: int


def is_family(section: ModelSection, folder: Path) -> bool:
    """Whether `model` is a glob. A path that exists is never taken for one."""
    wild = bool(section.engine and _WILDCARD.search(section.model))
    return wild and not os.path.exists(folder / os.path.expanduser(section.model))


def current_members(
    section: ModelSection,
    folder: Path,
    bundled: Sequence[PinSection],
    recorded: Sequence[PinSection],
    earlier: EarlierMembers,
) -> dict[str, str]:
    """The path of each checkpoint that the glob matches, by label, oldest first.

    A bundle keeps the members that it was made with. If the glob matches nothing, as on a machine that can't see the
    checkpoints, the members are those of the last attempt, or else those that `reuse_from` has `recorded`.
    """
    pattern = section.model
    paths = [pin.model for pin in bundled if pin.family == pattern] or _checkpoints_on_disk(section, folder)
    paths = (
        paths or list(earlier.last_members.get(pattern, ())) or [pin.model for pin in recorded if pin.family == pattern]
    )
    if not paths:
        ready = f" that holds {section.ready_file}" if section.ready_file else ""
        raise InputError(f'model "{pattern}" matches no checkpoint{ready}. Paths start at {folder}.')
    chosen = sorted(set(paths), key=_natural_order)[-(section.latest or 0) :]
    return {_member_label(pattern, path): path for path in chosen}


def retired_members(
    name: str, section: ModelSection, folder: Path, current: Mapping[str, str], earlier: EarlierMembers
) -> dict[str, PinSection]:
    """The weights of the earlier members that are not `current`, by label.

    If the glob has been edited, this section's earlier members stay as long as they lie in the same folders.
    """
    # A bundle runs in another folder than its sweep did, so the recorded locations count too.
    places = {_absolute_fixed_parts(pin) for pin in earlier.pins if pin.family == section.model}
    places.add(_fixed_parts(os.path.normpath(folder / os.path.expanduser(section.model))))
    found = {}
    for pin in earlier.pins:
        pattern = pin.family or ""
        if _fixed_parts(pattern) != _fixed_parts(section.model) and _absolute_fixed_parts(pin) not in places:
            continue
        label = _member_label(pattern, pin.model)
        server = f"{name}/{label}"
        is_own = pin.family == section.model or any(f"{each}/".startswith(f"{server}/") for each in earlier.model_names)
        if is_own and label not in current:
            found[label] = pin
    return found


def in_order(labels: Collection[str]) -> list[str]:
    return sorted(labels, key=_natural_order)


def training_steps(models: Mapping[str, Model]) -> dict[str, TrainingStep]:
    """The family and training step of each model that is a checkpoint.

    The step is the number after "step" in its label, or else the last number. The rest of the label names the family.
    """
    steps = {}
    for name, model in models.items():
        label = model.server.removeprefix(model.origin)
        if numbers := list(re.finditer(r"[0-9]+", label)):
            # In step4000-tokens17B, the step is not the last number.
            named = (each for each in numbers if label[: each.start()].lower().rstrip("-_=").endswith("step"))
            number = next(named, numbers[-1])
            rest = re.sub(r"[0-9]+", "*", label[number.start() :]) + name.removeprefix(model.server)
            steps[name] = TrainingStep(model.origin + label[: number.start()] + rest, int(number[0]))
    return steps


def _fixed_parts(pattern: str) -> tuple[str | None, ...]:
    """The parts of a glob's path, with None for each that has a wildcard."""
    return tuple(None if _WILDCARD.search(part) else part for part in PurePosixPath(os.path.expanduser(pattern)).parts)


def _absolute_fixed_parts(pin: PinSection) -> tuple[str | None, ...]:
    """The `_fixed_parts` of its glob, as an absolute path."""
    parts, written = PurePosixPath(pin.folder or pin.model).parts, _fixed_parts(pin.family or "")
    wild = {position - len(written) for position, part in enumerate(written) if part is None}
    return tuple(None if position - len(parts) in wild else part for position, part in enumerate(parts))


def _checkpoints_on_disk(section: ModelSection, folder: Path) -> list[str]:
    def is_ready(path: Path) -> bool:
        if not path.is_dir():
            return path.suffix == ".gguf"
        return (path / section.ready_file).exists() if section.ready_file else any(map(Path.is_file, path.iterdir()))

    matches = glob.glob(os.path.expanduser(section.model), root_dir=folder)
    try:
        return [match.rstrip("/") for match in matches if is_ready(folder / match)]
    except OSError as error:
        raise InputError(f"{error.filename} can't be read ({error.strerror}).") from None


def _member_label(pattern: str, path: str) -> str:
    """The parts of the path from the glob's first wildcard to its last."""
    parts = PurePosixPath(os.path.expanduser(pattern)).parts
    wild = [position for position, part in enumerate(parts) if _WILDCARD.search(part)]
    return "/".join(PurePosixPath(path).parts[wild[0] : wild[-1] + 1])


def _natural_order(path: str) -> list[int | str]:
    """A sort key that puts step900 before step1000."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"([0-9]+)", path))]
