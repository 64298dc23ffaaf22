"""The inference engines that owed can launch.

base.py defines `Engine`: how to build a command line, and how to translate sampling. vllm.py, sglang.py, llama_cpp.py
and transformers.py each fill one in, and `ENGINES` registers them. They share flags.py, which checks the user's own
arguments, and sampling_rules.py, which checks and normalises sampling. gguf.py finds and reads llama.cpp's model files.
token_rules.py says when a reply can be cut or continued. `Engine.as_launched` gives requests the seeds that keep
repeats independent. Nothing here starts a process: `owed_cluster.engine` does that.

A new engine needs only its file and its line in `ENGINES`. Three optional features name it once more: token ids and
log-likelihoods (`DIALECTS` in client/dialects.py), `served_by` (sweep/model_section.py), and being picked by
`owed eval` without `--engine` (quick_eval/model.py).
"""

from collections.abc import Sequence

from owed_runner.models.engines import llama_cpp, sglang, transformers, vllm
from owed_runner.models.engines.base import Engine, Invocation
from owed_runner.models.engines.token_rules import TokenSupport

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


def token_support(name: str | None, engine_args: Sequence[str] | None) -> TokenSupport | None:
    """What the named engine can do with token ids, if anything. `engine_args` is None for one behind a URL."""
    if name is None or (rules := ENGINES[name].tokens) is None:
        return None
    return TokenSupport(name, rules, engine_args is not None, rules.unknown_flag(engine_args or ()))
