"""A grader's template: it sees the row and the targets, and for some kinds the answer."""

from collections.abc import Iterable

from owed_loaders.rows import Json, Located
from owed_runner.plugins.api import Trial
from owed_runner.sweep.templates import Template

SAMPLE_ANSWER = "pass"


class TrialTemplate(Template):
    def __init__(self, text: str, field: str, sees_answer: bool = False) -> None:
        super().__init__(text, field)
        self._own = ("targets", "extracted") if sees_answer else ("targets",)
        self.uses_answer = "extracted" in self.columns
        self.columns = self.columns - set(self._own)

    def __reduce__(self) -> tuple[type["TrialTemplate"], tuple[str, str, bool]]:  # type: ignore[override]
        return TrialTemplate, (self.text, self.field, "extracted" in self._own)

    def render_trial(self, trial: Trial, answer: str = "") -> str:
        return self.render({**trial.task, "target": trial.target, **self._given(list(trial.targets), answer)})

    def render_task(self, task: Located) -> str:
        """A try before there is an answer."""
        given = self._given([task.row.get("target")], SAMPLE_ANSWER)
        return super().render_task(task._replace(row={**task.row, **given}))

    def check_columns(self, columns: Iterable[str], source: str) -> None:
        super().check_columns([*columns, *self._own], source)

    def _given(self, targets: Json, answer: str) -> dict[str, Json]:
        return dict(zip(self._own, (targets, answer), strict=False))
