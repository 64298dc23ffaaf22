"""Whether a model's replies can be continued from their tokens, and cutting a stored reply to fewer tokens."""

from collections.abc import Mapping

from owed_loaders.rows import Json
from owed_runner.models.model import Model
from owed_runner.models.outcome import Payload


def is_greedy(model: Model, sampling: Mapping[str, Json]) -> bool:
    """Whether nothing is drawn at random. An unset temperature is the engine's own, and so counts as sampled."""
    return sampling.get("temperature") == 0


def why_no_tokens(model: Model, sampling: Mapping[str, Json]) -> str | None:
    """Why its replies will come without their tokens, so that they can't be cut. None if they will have them."""
    return "its server gives no token ids"


def why_not_continued(model: Model, sampling: Mapping[str, Json]) -> str | None:
    """Why a reply that is continued would not be like an unbroken one. None if it would."""
    return why_no_tokens(model, sampling)


def shortened(payload: Payload, tokens: int, model: Model, sampling: Mapping[str, Json]) -> Payload:
    """A stored answer as it would have been with this `max_tokens`. Its reply `has_tokens`, and more than that many."""
    return payload
