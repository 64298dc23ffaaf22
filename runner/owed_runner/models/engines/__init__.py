"""The engines that owed can launch."""

from owed_runner.models.engines import command, transformers
from owed_runner.models.engines.base import Engine

ENGINES: dict[str, Engine] = {
    "command": command.ENGINE,
    "transformers": transformers.ENGINE,
}
