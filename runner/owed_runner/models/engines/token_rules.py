"""Under which settings an engine's replies can be cut after any token, and continued from their token ids.

Only settings that are known to be harmless are listed, so an unknown setting wastes tokens, but changes no score.
"""

from collections.abc import Callable, Mapping, Sequence

import msgspec

from owed_loaders.rows import Json
from owed_runner.models.engines import sampling_rules

CONTINUED_EVERYWHERE = frozenset(
    {"max_tokens", "max_completion_tokens", "temperature", "top_k", "top_p", "min_p", "seed", "stop"}
    | {"logit_bias", "chat_template_kwargs", "user"}
)
"""With these, the next token depends only on the tokens before it, and not on where the prompt ended."""
_NO_OP_VALUES: dict[str, Json] = {
    **dict.fromkeys(("n", "repetition_penalty", "repeat_penalty", "encoder_repetition_penalty"), 1),
    **dict.fromkeys(("min_new_tokens", "encoder_no_repeat_ngram_size"), 0),
    **dict.fromkeys(("presence_penalty", "frequency_penalty", "min_tokens", "dry_multiplier", "mirostat"), 0),
    "logprobs": False,
    "response_format": {"type": "text"},
}
_RANDOM_AT_TEMPERATURE_ZERO = ("dynatemp_range", "xtc_probability", "generation_config")
"""Sampling that can draw at random even with a temperature of 0."""


class TokenRules(msgspec.Struct, frozen=True):
    """What one engine allows."""

    continued: frozenset[str]
    """The keys of sampling with which a continued reply is like an unbroken one."""
    only_cut: frozenset[str] = frozenset()
    """Further keys with which a reply's first tokens don't depend on `max_tokens`."""
    unknown_flag: Callable[[Sequence[str]], str | None] = lambda _: None
    """Finds a flag in `engine_args` that may make a reply depend on where its prompt ended, or change its text."""
    harmful_defaults: frozenset[str] = frozenset()
    """The model's own generation settings that the engine applies, and that count only the tokens it generates.

    A continued reply's earlier tokens are sent as prompt, so these settings would make the reply differ.
    """


class TokenSupport(msgspec.Struct, frozen=True):
    """One engine's rules, as they apply to one model."""

    engine: str
    rules: TokenRules
    is_launched: bool
    """Whether owed launches it. If not, sampling is sent as written, so owed's synonyms mean nothing to the server."""
    unknown_flag: str | None = None

    def why_no_tokens(self, sampling: Mapping[str, Json]) -> str | None:
        if flag := self.unknown_flag:
            return f"its engine_args have {flag}, which is not known to leave a cut or continued reply as it would be"
        if unknown := self._keys(sampling) - self.rules.continued - self.rules.only_cut:
            return f'its sampling sets "{min(unknown)}", with which a reply of {self.engine} can\'t be cut or continued'
        return None

    def why_not_continued(self, sampling: Mapping[str, Json]) -> str | None:
        if why := self.why_no_tokens(sampling):
            return why
        if keys := self._keys(sampling) - self.rules.continued:
            return f'its sampling sets "{min(keys)}", which {self.engine} would apply differently to a continued reply'
        if "seed" in sampling_rules.normalise(sampling) and not is_greedy(sampling, self.is_launched):
            return 'its sampling sets "seed", whose random numbers a continued reply would use a second time'
        return None

    def harmful_default(self, defaults: Mapping[str, Json], sampling: Mapping[str, Json]) -> str | None:
        """One of the model's own settings that is in force, and that would make a continued reply differ."""
        in_force = _in_effect({key: value for key, value in defaults.items() if sampling.get(key) is None})
        return min(in_force & self.rules.harmful_defaults, default=None)

    def _keys(self, sampling: Mapping[str, Json]) -> set[str]:
        return _in_effect(sampling_rules.normalise(sampling) if self.is_launched else sampling)


def is_greedy(sampling: Mapping[str, Json], is_translated: bool) -> bool:
    """`is_translated` says whether owed translates the sampling, as it does for a named engine that it launches."""
    fields = sampling_rules.normalise(sampling) if is_translated else sampling
    return fields.get("temperature") == 0 and not any(fields.get(key) for key in _RANDOM_AT_TEMPERATURE_ZERO)


def _in_effect(fields: Mapping[str, Json]) -> set[str]:
    return {key for key, value in fields.items() if value is not None and value != _NO_OP_VALUES.get(key)}
