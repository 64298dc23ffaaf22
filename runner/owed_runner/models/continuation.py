"""Whether a model's replies can be continued from their tokens, and cutting a stored reply to fewer tokens.

These answers come from the sweep alone. A server may still turn out to give no token ids, so for a stored reply,
`Reply.has_tokens` decides.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from owed_loaders.rows import Json
from owed_runner.models import finish_reasons
from owed_runner.models.engines import token_rules, token_support
from owed_runner.models.model import Model
from owed_runner.models.outcome import Payload
from owed_runner.models.reasoning.from_tokens import rewritten
from owed_runner.models.request import stop_strings


def is_greedy(model: Model, sampling: Mapping[str, Json]) -> bool:
    """Whether nothing is drawn at random. An unset temperature is the engine's own, and so counts as sampled."""
    return token_rules.is_greedy(sampling, model.section.engine not in (None, "command"))


def why_no_tokens(model: Model, sampling: Mapping[str, Json]) -> str | None:
    """Why its replies will come without their tokens, so that they can't be cut. None if they will have them."""
    if model.engine and (why := model.engine.why_no_token_ids(model.located_section, sampling)):
        return why
    return support.why_no_tokens(sampling) if (support := _support(model)) else _why_unsupported(model)


def why_not_continued(model: Model, sampling: Mapping[str, Json]) -> str | None:
    """Why a reply that is continued would not be like an unbroken one. None if it would."""
    support = _support(model)
    return why_no_tokens(model, sampling) or (support.why_not_continued(sampling) if support else None)


def shortened(payload: Payload, tokens: int, model: Model, sampling: Mapping[str, Json]) -> Payload:
    """A stored answer as it would have been with this `max_tokens`. Its reply must store more tokens than that."""
    reply = payload.reply
    assert reply is not None
    assert reply.tokens is not None
    pieces = reply.tokens.pieces(reply.reasoning or "", reply.text).first(tokens)
    ids, splitting = reply.tokens.token_ids(pieces), reply.tokens.splitting
    cut_off = replace(reply, finish_reason=finish_reasons.LENGTH)
    if reply.context_needed:
        cut_off = replace(cut_off, context_needed=reply.prompt_tokens + tokens)
    return replace(payload, reply=rewritten(cut_off, pieces, ids, splitting, stop_strings(sampling)))


def _support(model: Model) -> token_rules.TokenSupport | None:
    return token_support(model.engine_name, model.section.engine_args if model.section.engine else None)


def _why_unsupported(model: Model) -> str:
    if model.section.base_url and not model.section.served_by:
        return "its server is not known to give token ids (served_by can name the engine behind a base_url)"
    return "its server gives no token ids"
