"""The keys of a `judge` grader, and what is built from them. docs/judges.md says what each means."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import model_validator

from owed_loaders.errors import InputError, listing
from owed_loaders.rows import Json, Located
from owed_runner.grading.graders.base import Opponent, TrialTemplate
from owed_runner.grading.judge.modes import Mode, PassOrFail, Preference, Rating
from owed_runner.grading.judge.prompts import BuiltInPrompt, JudgeTemplate, OwnPrompt, Prompt, check_shows_all
from owed_runner.models.model import Model
from owed_runner.sweep.grading_sections import ScoreRange
from owed_runner.sweep.section import Count, Sampling, Section, Text
from owed_runner.sweep.templates import Template, texts_from


class JudgeOptions(Section):
    """The keys that a judge takes, besides those of every grader."""

    model: Text
    rubric: Text | None = None
    votes: Count = 1
    sampling: Sampling = {}
    show: list[Literal["transcript", "files"]] = []
    scale: ScoreRange = None
    against: Text | None = None
    prompt: Text | None = None
    system: Text | None = None
    pattern: Text | None = None

    @model_validator(mode="after")
    def _keys_go_together(self) -> Self:
        if self.scale and self.against:
            raise ValueError("a judge takes scale or against, not both. For both, list two judges")
        if self.scale and not all(map(math.isfinite, self.scale)):
            raise ValueError("scale must have two finite ends, like [1, 10]")
        if self.system and not self.prompt:
            raise ValueError("system goes with a prompt of the judge's own. Add prompt, or put this text in rubric")
        if self.show and self.prompt:
            raise ValueError("show adds to the built-in prompt. In your own, use trial.transcript and trial.files")
        return self

    @property
    def identity(self) -> dict[str, Json]:
        """Keys that are not set are left out, so that adding one moves no stored grade's key."""
        optional = self.pick(["against", "prompt", "system", "pattern"]) | {"show": sorted(set(self.show))}
        given = {key: value for key, value in optional.items() if value} | ({"rating": True} if self.scale else {})
        return {"rubric": self.rubric, "votes": self.votes, **given}

    def build_mode(self, higher_is_better: bool) -> Mode:
        if self.against and not higher_is_better:
            raise InputError("a win rate is better when it is higher. Remove higher_is_better.")
        if self.scale:
            return Rating(self.scale[0], self.scale[1], higher_is_better)
        return Preference() if self.against else PassOrFail()

    def build_prompt(self, mode: Mode, place: str) -> Prompt:
        text = self.rubric if self.prompt else self.rubric or mode.default_rubric
        rubric = TrialTemplate(text, f"{place}.rubric") if text else None
        if not self.prompt:
            if rubric is None:
                raise InputError("rubric is missing. Add it.")
            return BuiltInPrompt(mode, rubric, self.show)
        messages = {
            role: JudgeTemplate(template, f"{place}.{key}", bool(self.against), bool(rubric))
            for role, key, template in (("system", "system", self.system), ("user", "prompt", self.prompt))
            if template
        }
        check_shows_all(list(messages.values()))
        return OwnPrompt(mode, messages, rubric, bool(self.pattern))

    def check_pattern(self, mode: Mode) -> None:
        try:
            names = re.compile(self.pattern or "").groupindex
        except (re.error, OverflowError, RecursionError) as error:
            raise InputError(f"pattern is not valid: {error}.") from None
        # A lone group may have any name, except one that means something to another kind of judge.
        meant = names.keys() if len(names) > 1 else names.keys() & {*PassOrFail.groups, *Preference.groups}
        if mode.groups and (unknown := sorted(meant - mode.groups.keys())):
            raise InputError(f'pattern has a group named "{unknown[0]}". The names are {listing(mode.groups)}.')

    def build_opponent(self, models: Mapping[str, Model] | None, place: str) -> Opponent | None:
        """The opponent that `against` names: a template, a model, or else a column.

        If the sweep's models are not loaded, a bare name can't be checked, and is taken for a model's.
        """
        if (name := self.against) is None:
            return None
        if "{{" in name or "{%" in name:
            return Opponent(name, _GivenAnswers(name, f"{place}.against"))
        if models is None or name in models:
            return Opponent(name)
        if several := [own for own, model in models.items() if model.matches_name(name)]:
            raise InputError(f'against is "{name}", which stands for {listing(several, 5)}. Name one of them.')
        return Opponent(name, _GivenAnswers(f"{{{{ row[{name!r}] }}}}", f"{place}.against", name, list(models)))


class _GivenAnswers(Template):
    """`against` as a template over the row, or as the bare name of a `column`, which none of the `models` has."""

    def __init__(self, text: str, field: str, column: str | None = None, models: list[str] | None = None) -> None:
        super().__init__(text, field)
        self._column, self._models = column, models or []

    def __reduce__(self) -> tuple[Any, ...]:
        return Template, (self.text, self.field)

    def render_task(self, task: Located) -> str:
        """Refuse a task with no answer to compare with, which any answer would beat."""
        if self._column is not None and self._column not in task.row:
            raise InputError(
                f'{self.field} is "{self._column}", which is neither a model of the sweep ({listing(self._models)}) '
                f"nor a column of {task.place} ({listing(task.row)})."
            )
        is_null = self._column is not None and task.row[self._column] is None
        texts = [] if is_null else texts_from([self], task)
        if not texts or not texts[-1].strip():
            raise InputError(f"{self.field} is empty on {task.place}. Fill it in, or leave that task out with where.")
        return texts[-1]
