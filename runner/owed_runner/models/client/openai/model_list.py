"""Where OpenAI's protocol lies on a server, and the list of models that it serves there."""

import msgspec

PREFIX = "/v1"
"""The path from a server's root to the protocol's routes."""
ROUTE = "v1/models"
"""From the server's root."""


class ListedModel(msgspec.Struct):
    id: str = ""
    owned_by: str | None = None
    max_model_len: int | None = None
    """The context length, which vLLM and SGLang add."""


class ModelList(msgspec.Struct):
    data: list[ListedModel]
