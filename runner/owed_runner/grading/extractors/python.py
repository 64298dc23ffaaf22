"""A user's function: `extract(output: str) -> str | None`."""

from collections.abc import Sequence
from typing import cast

import msgspec

from owed_loaders.rows import Json
from owed_runner.models.reply import Reply
from owed_runner.plugins.code import Code
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import PluginFailure


class PythonExtractor(msgspec.Struct, frozen=True):
    code: Code

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": "python", **self.code.identity}

    def extract(
        self, replies: Sequence[Reply], processes: Processes, timeout: float
    ) -> Sequence[str | PluginFailure | None]:
        outputs = [reply.text for reply in replies]
        return cast("list[str | PluginFailure | None]", processes.of(self.code, "extractor").map(outputs, timeout))
