"""A benchmark's `stop_when`, checked against its score and its models: the order of its tasks, and its questions."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from owed_loaders.errors import InputError, listing, suggest
from owed_runner.grading.checks import Check
from owed_runner.models.family import training_steps
from owed_runner.models.model import Model
from owed_runner.planning.scores import Metric, score_sources
from owed_runner.planning.stopping.decisions import DiffersFrom, Test, WithinMargin
from owed_runner.planning.stopping.sequential import Values
from owed_runner.records import keys
from owed_runner.records.keys import Keys, Positions
from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.scale import SHARE, Scale
from owed_runner.sweep.stop_section import PREVIOUS, StopSection
from owed_runner.tasks.table import Tasks

T = TypeVar("T", bound=np.generic)


@dataclass(frozen=True, eq=False)
class StopRule:
    """What a benchmark must find out, and in which order it takes its tasks."""

    section: StopSection
    order: Positions
    """The tasks, in the order in which every model takes them."""
    check: int | None
    """The position of the check whose mean is the score. None for the pass rate."""
    scale: Scale
    questions: Mapping[str, str | None]
    """The models that have a question of their own, each with the model that it is compared with, if any."""
    references: Collection[str]
    """The models that are bought only as far as other models' questions need."""
    opponents: Collection[str]
    """The models whose answers a pairwise judge compares with. Every question needs them."""

    @property
    def test(self) -> Test:
        margin = self.section.margin and self.section.margin / (self.scale.high - self.scale.low)
        if self.section.differs_from:
            return DiffersFrom(len(self.order), margin)
        assert margin
        return WithinMargin(len(self.order), margin)

    def by_task(self, trials: NDArray[T]) -> NDArray[T]:
        """A column of trials as a row for each task, in the rule's order."""
        return trials.reshape(len(self.order), -1)[self.order]

    def needed_by(self, model: str) -> set[str]:
        """The models whose answers this model's question needs."""
        return {model, self.questions[model] or model, *self.opponents}


def load_rule(
    section: BenchmarkSection,
    place: str,
    tasks: Tasks,
    score: tuple[Sequence[Check], Sequence[Metric]],
    models: Mapping[str, Model],
) -> StopRule | None:
    """The benchmark's rule, if it has one. `score` has its checks and metrics, and `models` the models it tests."""
    if (stop := section.stop_when) is None:
        return None
    place, checks = f"{place}.stop_when", score[0]
    check, scale = _scored_by(section.score, *score, place)
    if stop.margin is not None and stop.margin >= scale.high - scale.low:
        advice = f"narrower than the score's range, {scale.range_text}." + " 2 points is 0.02." * scale.is_share
        raise InputError(f"{place}.margin is {stop.margin:.12g}, and must be {advice}")
    opponents = {each.opponent_model for each in checks if each.opponent_model}
    questions: Mapping[str, str | None]
    if stop.differs_from is None:
        questions, references = {name: None for name in models if name not in opponents}, opponents
    elif stop.differs_from == PREVIOUS and PREVIOUS not in models:
        families = _families(models, place)
        questions = {later: earlier for family in families for earlier, later in itertools.pairwise(family)}
        references = {family[0] for family in families} | opponents
    else:
        named = _named(stop.differs_from, models, place)
        questions, references = {name: named for name in models if name not in {named, *opponents}}, {named, *opponents}
    return StopRule(stop, task_order(tasks, stop.seed), check, scale, questions, references, opponents)


def task_order(tasks: Tasks, seed: int) -> Positions:
    """A random order that depends on the tasks' ids, or else on their requests, and not on the order of the rows.

    Each group's tasks are spaced evenly over it, so that the first tasks hold the groups in proportion.
    """
    salt = keys.digest(["stop_when", seed])
    draws = _uniform(salt, tasks.digests.id if tasks.id_column else tasks.digests.key)
    if tasks.groups is None:
        return np.argsort(draws, kind="stable")
    groups = tasks.groups.of_task
    by_group, sizes = np.lexsort((draws, groups)), np.bincount(groups, minlength=len(tasks.groups.names))
    rank = np.empty(len(tasks))
    rank[by_group] = np.arange(len(tasks)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    offsets = _uniform(salt, keys.column(map(keys.text_digest, tasks.groups.names)))
    return np.lexsort((draws, (rank + offsets[groups]) / sizes[groups]))


def _uniform(salt: bytes, digests: Keys) -> Values:
    """A pseudo-random number from 0 to 1 for each digest."""
    draws: Values = keys.hash_each(salt, digests).view(">u8")[::2] / 2.0**64
    return draws


def _scored_by(
    score: str | None, checks: Sequence[Check], metrics: Sequence[Metric], place: str
) -> tuple[int | None, Scale]:
    """The `StopRule.check` and the scale of this score. A score that is not a bounded mean of grades is refused."""
    if score is None:
        return None, SHARE
    source, *_ = score_sources(score, checks, metrics)
    if isinstance(source, Check):
        if source.scale.is_bounded:
            return list(checks).index(source), source.scale
        raise InputError(f"{place} needs a bounded score, and {score} has no bound. Give it a finite range.")
    return source.check_to_stop_on(score, place), source.scale


def _named(name: str, models: Mapping[str, Model], place: str) -> str:
    if name in models:
        return name
    if several := [own for own, model in models.items() if model.matches_name(name) and not model.is_retired]:
        if len(several) == 1:
            return several[0]
        raise InputError(f'{place}.differs_from is "{name}", which is several models. Name one: {listing(several, 5)}.')
    raise InputError(
        f'{place}.differs_from is "{name}", which is no model that this benchmark tests. {suggest(name, models)}'
    )


def _families(models: Mapping[str, Model], place: str) -> list[list[str]]:
    """Each family's checkpoints in the order of their steps. The combinations of a matrix are families of their own."""
    if families := list(_by_family(models)):
        return families
    raise InputError(
        f'{place}.differs_from is "{PREVIOUS}", and this benchmark tests no family of checkpoints. '
        "Give a model a glob as its `model`, or name a model here."
    )


def _by_family(models: Mapping[str, Model]) -> Iterator[list[str]]:
    """Checkpoints whose names hold no number are taken in the order of those names, as the sweep lists them."""
    steps, families = training_steps(models), dict[str, list[str]]()
    for name, model in models.items():
        if model.server != model.origin:
            family = steps[name].family if name in steps else model.origin + name.removeprefix(model.server)
            families.setdefault(family, []).append(name)
    return (sorted(own, key=lambda name: steps[name].step if name in steps else 0) for own in families.values())
