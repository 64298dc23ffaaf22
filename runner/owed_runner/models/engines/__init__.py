"""The inference engines that owed can launch.

base.py defines `Engine`: how to build a command line, and how to translate sampling. vllm.py, sglang.py, llama_cpp.py
and transformers.py each fill one in, and `ENGINES` registers them. They share flags.py, which checks the user's own
arguments, and sampling_rules.py, which checks and normalises sampling. gguf.py finds and reads llama.cpp's model files.
`Engine.as_launched` gives requests the seeds that keep repeats independent. Nothing here starts a process:
`owed_cluster.engine` does that.
"""

from owed_runner.models.engines import llama_cpp, sglang, transformers, vllm
from owed_runner.models.engines.base import Engine, Invocation

_COMMAND = Engine(
    invocation=lambda section, _weights, _gpus: Invocation(list(section.command or ()), section.model),
    loads_weights=False,
)
"""Any program that serves the OpenAI protocol on the port that it is given."""

ENGINES: dict[str, Engine] = {
    "command": _COMMAND,
    "llama.cpp": llama_cpp.ENGINE,
    "sglang": sglang.ENGINE,
    "transformers": transformers.ENGINE,
    "vllm": vllm.ENGINE,
}
