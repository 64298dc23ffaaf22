"""What the solvers that generate replies share about tools: adding them to a request, and checking the model first."""

import json
from collections.abc import Iterator, Mapping

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.models.engines.base import GGUF_FILES
from owed_runner.models.model import Model
from owed_runner.models.request import Message, Request
from owed_runner.solvers.base import ModelSolver

_ONLY_WITH_TOOLS = ("tool_choice", "parallel_tool_calls")
_GRADERS_THAT_SEE_CALLS = {"tool_call", "python", "judge"}
_SAMPLE_TOOL: Json = {
    "type": "function",
    "function": {"name": "sample_tool", "description": "A tool.", "parameters": {"type": "object", "properties": {}}},
}


class ToolOfferingSolver(ModelSolver):
    """A solver whose requests carry each task's `tools`, if its benchmark has that key."""

    @property
    def offers_tools(self) -> bool:
        return bool(self.source.section.tools) or super().offers_tools

    def check(self) -> None:
        super().check()
        if not self.source.section.tools:
            return
        if self.raw:
            raise InputError('tools need the chat API, and this cell uses completions. Set api = "chat".')
        if "tools" in self.sampling:
            raise InputError("both the benchmark and sampling set tools. Remove them from sampling.")
        if self.model.engine:
            self.model.engine.check_tools(self.model.section, self.sampling)

    def warnings(self) -> Iterator[str]:
        yield from super().warnings()
        if not (section := self.source.section).tools:
            return
        if not section.metrics and _GRADERS_THAT_SEE_CALLS.isdisjoint(each.kind for each in section.graders or ()):
            yield (
                f"{self.source.place} has tools, but its graders read only a reply's text. To grade the calls, set "
                'graders = ["tool_call"].'
            )
        if _template_ignores_tools(self.model):
            yield (
                f"the chat template of {self.model.origin} leaves tools out of the prompt, so the model may never "
                "learn of them. Use a model that was trained for tools, or name another template in engine_args."
            )

    def _with_tools(self, sampling: Mapping[str, Json], tools: str) -> Mapping[str, Json]:
        """The fields of a task's request. Servers refuse an empty list of tools, and `tool_choice` without tools."""
        if tools:
            return {**sampling, "tools": json.loads(tools)}
        if self.source.section.tools:
            return {key: value for key, value in sampling.items() if key not in _ONLY_WITH_TOOLS}
        return sampling


def _template_ignores_tools(model: Model) -> bool:
    """False if the template can't be read on this machine, as before the weights are downloaded."""
    engine, weights = model.engine, model.weights
    if not (engine and weights):
        return False
    if not weights.folder and (engine.weight_files == GGUF_FILES or weights.model.endswith(".gguf")):
        return False  # The template is inside the weights, which a plan must not download.
    from owed_runner.models.reasoning import chat_template  # It imports Jinja.

    launch = model.serving().launch
    template = chat_template.read(launch) if launch else None
    prompt = template and template.render(Request((Message("user", "Hello."),), {"tools": [_SAMPLE_TOOL]}))
    return bool(prompt and "sample_tool" not in prompt)
