"""Builds a benchmark's checks. A check is one grader with its extractor, and each grade is keyed by one."""

import dataclasses
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from owed_loaders.errors import InputError, suggest
from owed_loaders.rows import Json
from owed_runner.grading.extractors import NAMED, build_extractor
from owed_runner.grading.extractors.base import Extractor
from owed_runner.grading.extractors.fallback import Fallback
from owed_runner.grading.graders import KINDS, build_grader
from owed_runner.grading.graders.base import PASSED, Case, Grader, GraderContext, Step
from owed_runner.models.model import Model
from owed_runner.plugins.api import INFRA_EXCEPTIONS
from owed_runner.plugins.isolation import Processes
from owed_runner.records import digests
from owed_runner.sweep.benchmark_section import BenchmarkSection
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.grading_sections import GraderSection
from owed_runner.sweep.scale import SHARE, Scale
from owed_runner.sweep.section import within
from owed_runner.sweep.templates import Template

SEES_TOOL_CALLS = "sees_tool_calls"
"""A mark in the identity of a grader that can see tool calls, in a benchmark whose `sampling` may offer tools.

Earlier releases stored such answers with digests that leave the calls out, and showed no grader the calls. The mark
keeps those grades from being found, and has the planner take each answer's digest from its payload.
"""


@dataclass(frozen=True, eq=False)
class Check:
    """One grader, the extractor that feeds it, and the settings that every kind of grader has."""

    name: str
    place: str
    """Where the sweep defines it, such as `benchmarks.sums.graders.0`. It is for messages."""
    extractor: Extractor
    has_own_extractor: bool
    grader: Grader
    threshold: float
    timeout: float
    infra_exceptions: frozenset[str]
    """The names of exceptions that are the infrastructure's fault. A grader that raises one is tried again."""
    required: bool = True
    """If false, its score is reported but has no say in whether a trial passes."""
    scale: Scale = SHARE
    recorded: tuple[dict[str, Json], dict[str, Json]] | None = None
    """The identities that its extractor and grader once had, to find the grades of that time. It must not grade."""
    fallback: Fallback | None = None
    """The model that reads the replies in which the extractor finds nothing."""
    sees_sampled_tools: bool = False
    """Whether its identity has the mark `SEES_TOOL_CALLS`."""

    @cached_property
    def asks(self) -> Mapping[str, int]:
        """The most calls that grading one trial can take, by model."""
        readings = [self.fallback.server] * (2 if self.opponent_model else 1) if self.fallback else []
        return Counter(self.grader.asks) + Counter(readings)

    @property
    def opponent_model(self) -> str | None:
        """The model whose answers it compares each trial's with, if any."""
        opponent = self.grader.opponent
        return opponent.name if opponent and opponent.template is None else None

    @property
    def extractor_place(self) -> str:
        """Where the sweep defines the extractor: in the grader's own table, or in the benchmark's."""
        return f"{self.place if self.has_own_extractor else self.place.rpartition('.graders.')[0]}.extract"

    @property
    def templates(self) -> Sequence[Template]:
        return self.grader.templates

    @property
    def compares_text(self) -> bool:
        return self.grader.compares_text

    def target_warning(self, target: str) -> str | None:
        return self.grader.target_warning(target)

    @property
    def extractor_identity(self) -> dict[str, Json]:
        if self.recorded:
            return self.recorded[0]
        return self.extractor.identity | ({"fallback": self.fallback.identity} if self.fallback else {})

    @property
    def grader_identity(self) -> dict[str, Json]:
        """The grader's identity, with its scale and its threshold where those are not the defaults."""
        if self.recorded:
            return self.recorded[1]
        identity = self.grader.identity | self.scale.differences_from(SHARE)
        if self.sees_sampled_tools:
            identity[SEES_TOOL_CALLS] = True
        is_default = self.threshold == _default_threshold(self.grader, self.scale)
        return identity if is_default else identity | {"threshold": self.threshold}

    @property
    def score_of_no_answer(self) -> float:
        """What an unparsed reply, or a trial that failed for good, counts as: the worst end of the range.

        If that is infinite this is NaN, and the trial is left out of the grader's mean.
        """
        return self.scale.worst if math.isfinite(self.scale.worst) else math.nan

    @cached_property
    def digest(self) -> bytes:
        """The check's part of a grade's key."""
        return digests.settings_digest({"extractor": self.extractor_identity, "grader": self.grader_identity})


class _AlwaysPasses(Grader):
    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "passes", "version": 1}

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]:
        return [PASSED] * len(cases)


ANY_ANSWER_PASSES = Check("passes", "", NAMED["whole"], False, _AlwaysPasses(), 1.0, 60, frozenset())
"""The check for a cell in which a trial passes just by producing an answer."""


def build_checks(
    section: BenchmarkSection, place: str, sweep: Sweep, models: Mapping[str, Model] | None
) -> list[Check]:
    """Build a benchmark's checks from its section of the sweep.

    `models` is None if the sweep's models are not loaded, as in a validation. A check whose grader `needs_model`
    then still has its options and templates checked, but must not be keyed or graded.
    """
    infra = INFRA_EXCEPTIONS | set(sweep.section.infra_exceptions)
    if section.graders is None and section.target is None:
        raise InputError(f"{place} has no graders and no target. Add graders, or a target to match exactly.")
    with within(f"{place}.extract"):
        common = build_extractor(section.extract, sweep, section)
    fallback = None
    if section.extract_fallback and section.extract and models is not None:
        with within(f"{place}.extract_fallback"):
            fallback = Fallback(section.extract_fallback, models, section.extract.kind)
    checks: dict[str, Check] = {}
    for number, table in enumerate(section.graders or [GraderSection(kind="exact")]):
        here = f"{place}.graders.{number}"
        with within(here):
            if table.kind not in KINDS:
                raise InputError(f'"{table.kind}" is not a known kind. {suggest(table.kind, KINDS)}')
            context = GraderContext(table, here, sweep, models, section)
            grader = build_grader(context)
            extractor = build_extractor(table.extract, sweep, section) if table.extract else common
            name = unique_name(table.name, grader.code.function if grader.code else table.kind, checks)
            scale = _scale_of(table, grader)
            threshold = _threshold_of(table, grader, scale)
        timeout = context.common_option("timeout", grader.timeout)
        check = Check(
            name, here, extractor, bool(table.extract), grader, threshold, timeout, infra, table.required, scale
        )
        sees_tool_calls = grader.code or grader.needs_model or extractor.identity["kind"] == "tool_calls"
        if sees_tool_calls and _has_tools_in_sampling(section, models or {}):
            check = dataclasses.replace(check, sees_sampled_tools=True)
        checks[name] = check if table.extract else dataclasses.replace(check, fallback=fallback)
    return list(checks.values())


def _has_tools_in_sampling(section: BenchmarkSection, models: Mapping[str, Model]) -> bool:
    """Whether `sampling` offers tools to a model of the benchmark. Agents are skipped: their answers hold no calls."""
    return any(
        "tools" in section.sampling or "tools" in model.section.sampling
        for model in models.values()
        if not model.agent and (not section.models or any(map(model.matches_name, section.models)))
    )


def _scale_of(table: GraderSection, grader: Grader) -> Scale:
    own = Scale(grader.range)
    scale = table.scale(own)
    if scale.range != own.range and not grader.takes_range:
        raise InputError(
            f"range is {scale.range_text}, but {table.kind} always scores from {own.range_text}. "
            "Remove range, which is for a python grader." + " A judge's ratings take scale." * grader.needs_model
        )
    return scale


def _default_threshold(grader: Grader, scale: Scale) -> float:
    return scale.best if grader.threshold is None else grader.threshold


def _threshold_of(table: GraderSection, grader: Grader, scale: Scale) -> float:
    threshold = _default_threshold(grader, scale) if table.threshold is None else table.threshold
    if math.isinf(threshold):
        raise InputError(f"the best end of its range is {threshold}, so no answer would pass. Give it a threshold.")
    scale.check_holds("threshold", threshold)
    if threshold == scale.worst:
        raise InputError(
            f"threshold is {threshold:.12g}, the worst end of its range, so every answer would pass. "
            "Choose another, or set required = false."
        )
    return threshold


def main_check(checks: Sequence[Check]) -> int:
    """Return the position of the check whose extracted text is shown as a trial's answer.

    That is the first which uses the benchmark's extractor, or else the first of all.
    """
    return next((position for position, check in enumerate(checks) if not check.has_own_extractor), 0)


def unique_name(given: str | None, default: str, taken: Mapping[str, object]) -> str:
    """Return the given name, which must not be taken. With none, return the default, numbered if it is taken."""
    if given in taken:
        raise InputError(f'the name "{given}" is used twice. Give each its own.')
    name, count = given or default, 1
    while name in taken:
        count += 1
        name = f"{default}_{count}"
    return name
