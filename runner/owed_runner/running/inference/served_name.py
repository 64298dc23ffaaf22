"""Noticing that another model has come up behind an endpoint's URL."""

from collections.abc import Sequence

from owed_runner.models.model import Model
from owed_runner.models.outcome import NewTokens, Outcome


class ServedName:
    """Checks that an endpoint keeps giving the model name that it gave with its earlier replies.

    A launched engine is not checked, since its keys cover its weights, and its name may be a path on one machine.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._names: set[str] = set()
        self.why_changed: str | None = None

    def expect(self, name: str) -> None:
        """Add an earlier name: one stored with a partial reply, or with the answers of a cell that is owed more."""
        self._names.add(name)

    def screen(self, outcomes: Sequence[Outcome]) -> Sequence[Outcome]:
        """The outcomes, with any reply that came from another model turned into one that stays owed."""
        if self._model.section.base_url is None:
            return outcomes
        whys = (self._difference(each.payload.reply.served_model) if each.payload.reply else None for each in outcomes)
        return [each.as_infra_error(why) if why else each for each, why in zip(outcomes, whys, strict=True)]

    def accepts(self, new: NewTokens) -> bool:
        """False for tokens that came from another model, since no reply may be continued from those."""
        return self._model.section.base_url is None or self._difference(new.served_model) is None

    def _difference(self, name: str | None) -> str | None:
        if not name:
            return None
        if not self._names:
            self._names.add(name)
        alike = self._model.section.accept_served_models
        for earlier in self._names:
            if earlier != name and not (earlier in alike and name in alike):
                self.why_changed = (
                    f'its server now answers as "{name}", and earlier answers came from "{earlier}". Bring that one '
                    f"back, or set {self._model.field('revision')} to start anew. If they are one model, list both "
                    "names in accept_served_models."
                )
                return f'the reply came from "{name}", and earlier ones from "{earlier}"'
        return None
