"""The plain solver: a task becomes one request, and the reply is the answer."""

from dataclasses import dataclass

from owed_loaders.rows import Json, Located
from owed_runner.sweep.templates import Template


@dataclass(frozen=True)
class PromptSolver:
    prompt: Template
    system: Template | None

    @property
    def templates(self) -> list[Template]:
        return [self.prompt] if self.system is None else [self.system, self.prompt]

    @property
    def identity(self) -> dict[str, Json]:
        """Its part of a recipe. Keys hold what it renders, so a template can be reworded at no cost."""
        return {"prompt": self.prompt.text} | ({"system": self.system.text} if self.system else {})

    def messages(self, task: Located) -> list[dict[str, str]]:
        user = {"role": "user", "content": self.prompt.render_task(task)}
        system = self.system.render_task(task) if self.system else ""
        return [{"role": "system", "content": system}, user] if system else [user]
