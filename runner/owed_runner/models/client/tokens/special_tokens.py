"""Which tokens a server leaves out of a reply's text, since /detokenize spells them all out.

The best evidence is the text that the server sent. Tokens that were bought earlier come without that text, so we go by
how the server treated the same token in other replies, or else by how the token is written.
"""

import re
from collections.abc import Collection, Iterable

from owed_runner.models.reasoning import channels, control_tokens, tags

_MAY_BE_SPECIAL = re.compile(r"[<\[◁].+[>\]\[▷]")
_ALSO_SPECIAL = re.compile(r"(?i)[<\[](?:s|unk|pad|mask|cls|sep|/?inst)[>\]]")
_CHANNEL_OF_THOUGHT = "<|channel>"


def candidates(pieces: Iterable[str]) -> set[str]:
    """The tokens that are written like special ones."""
    return {piece for piece in set(pieces) if _MAY_BE_SPECIAL.fullmatch(piece)}


def reasoning_marks(tokens: Collection[str]) -> set[str]:
    """Those of the tokens that separate reasoning from an answer."""
    marks = {token for token in tokens if token == _CHANNEL_OF_THOUGHT or tags.is_mark(token)}
    return marks | (channels.TOKENS.intersection(tokens) if "<|channel|>" in tokens else set())


def looks_special(token: str) -> bool:
    return control_tokens.is_control_token(token) or bool(_ALSO_SPECIAL.fullmatch(token))


def looks_like_end(token: str, others: Collection[str]) -> bool:
    """Whether it seems to be an end-of-text token. Among channels, <|end|> ends only one message."""
    return control_tokens.ends_turn(token) and token not in reasoning_marks({token, *others})
