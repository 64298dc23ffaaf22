"""The engines that owed can launch."""

from owed_runner.models.engines import command, llama_cpp, sglang, transformers, vllm
from owed_runner.models.engines.base import Engine

ENGINES: dict[str, Engine] = {
    "command": command.ENGINE,
    "llama.cpp": llama_cpp.ENGINE,
    "sglang": sglang.ENGINE,
    "transformers": transformers.ENGINE,
    "vllm": vllm.ENGINE,
}
