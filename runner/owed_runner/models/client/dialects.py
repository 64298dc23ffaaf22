"""Which classes call each engine's own routes, for token ids and for log-likelihoods.

These are not fields of `Engine`, because the planner imports the engines, and must not load the HTTP client with them.
An engine that is not listed here is called through OpenAI's protocol alone.
"""

from typing import NamedTuple

from owed_runner.models.client.likelihood.api import LikelihoodApi
from owed_runner.models.client.likelihood.sglang import SglangLikelihoodApi
from owed_runner.models.client.likelihood.transformers import TransformersLikelihoodApi
from owed_runner.models.client.likelihood.vllm import VllmLikelihoodApi
from owed_runner.models.client.tokens.api import SglangTokenApi, TokenApi, TransformersTokenApi, VllmTokenApi
from owed_runner.models.client.tokens.llama_cpp import LlamaCppTokenApi


class Dialect(NamedTuple):
    """What one engine adds to OpenAI's protocol."""

    tokens: type[TokenApi]
    likelihoods: type[LikelihoodApi] | None = None


DIALECTS: dict[str, Dialect] = {
    "llama.cpp": Dialect(LlamaCppTokenApi),
    "sglang": Dialect(SglangTokenApi, SglangLikelihoodApi),
    "transformers": Dialect(TransformersTokenApi, TransformersLikelihoodApi),
    "vllm": Dialect(VllmTokenApi, VllmLikelihoodApi),
}
"""By the engine's name in `ENGINES`. An engine that sets `Engine.tokens` must be listed."""
