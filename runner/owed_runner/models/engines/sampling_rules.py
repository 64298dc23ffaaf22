"""The sampling keys that engines share: their synonyms, and the values that each may take.

A sweep writes sampling one way for every engine. Each engine refuses what it would ignore with `check`, and translates
the result of `normalise` into its own fields.
"""

from collections.abc import Callable, Collection, Mapping

from owed_loaders.errors import InputError, suggest
from owed_loaders.rows import Json
from owed_runner.sweep.model_section import ModelSection

COMMON = frozenset(
    {"max_tokens", "temperature", "do_sample", "top_k", "top_p", "min_p", "seed", "stop"}
    | {"repetition_penalty", "logit_bias", "chat_template_kwargs"}
)
"""The keys that every engine honours."""
PENALTIES = frozenset({"presence_penalty", "frequency_penalty"})

_SYNONYMS = {
    "max_completion_tokens": "max_tokens",
    "max_new_tokens": "max_tokens",
    "min_new_tokens": "min_tokens",
    "repeat_penalty": "repetition_penalty",
    "stop_strings": "stop",
}
_NO_OP_VALUES: dict[str, Json] = {"n": 1, "presence_penalty": 0, "frequency_penalty": 0, "logprobs": False}
"""Values that ask for nothing, so they are allowed even if the engine ignores their key."""

Rule = tuple[str, Callable[[Json], bool]]
"""What a value must be: a description for the error message, and a test."""


def _number(description: str, test: Callable[[float], bool]) -> Rule:
    return description, lambda value: isinstance(value, int | float) and not isinstance(value, bool) and test(value)


def _whole(description: str, test: Callable[[int], bool]) -> Rule:
    return description, lambda value: isinstance(value, int) and not isinstance(value, bool) and test(value)


def _is_stop(value: Json) -> bool:
    return all(isinstance(each, str) and each for each in (value if isinstance(value, list) else [value]))


def _is_bias(value: Json) -> bool:
    return isinstance(value, dict) and all(token.isdecimal() and NUMBER[1](bias) for token, bias in value.items())


NUMBER = _number("a number", lambda _: True)
WHOLE = _whole("a whole number", lambda _: True)
SWITCH: Rule = ("true or false", lambda value: isinstance(value, bool))
TEXT: Rule = ("a string", lambda value: isinstance(value, str))
TABLE: Rule = ("a table", lambda value: isinstance(value, dict))
LIST: Rule = ("a list", lambda value: isinstance(value, list))

# llama.cpp answers a value of the wrong type with its own default, and the engines differ on values out of range.
_RULES: dict[str, Rule] = {
    "max_tokens": _whole("a whole number, 1 or more", lambda count: count >= 1),
    "min_tokens": _whole("a whole number, 0 or more", lambda count: count >= 0),
    "temperature": _number("a number, 0 or more", lambda number: number >= 0),
    "top_k": _whole("a whole number, with 0 or -1 for off", lambda count: count >= -1),
    "top_p": _number("a number above 0, and at most 1", lambda number: 0 < number <= 1),
    "min_p": _number("a number from 0 to 1", lambda number: 0 <= number <= 1),
    "repetition_penalty": _number("a number above 0", lambda number: number > 0),
    **dict.fromkeys(PENALTIES, _number("a number from -2 to 2", lambda number: abs(number) <= 2)),
    "seed": WHOLE,
    "stop": ("a string or a list of strings, none of them empty", _is_stop),
    "logit_bias": ("a table from token ids to numbers", _is_bias),
    **dict.fromkeys(("chat_template_kwargs", "response_format"), TABLE),
    **dict.fromkeys(("do_sample", "ignore_eos", "logprobs"), SWITCH),
}


def normalise(sampling: Mapping[str, Json]) -> dict[str, Json]:
    """Give each setting one spelling: `stop` is a list, `top_k` is 0 when off, and greedy is a temperature of 0."""
    fields: dict[str, Json] = {_SYNONYMS.get(key, key): value for key, value in sampling.items() if value is not None}
    if fields.pop("do_sample", None) is False:
        fields["temperature"] = 0
    if isinstance(fields.get("stop"), str):
        fields["stop"] = [fields["stop"]]
    if fields.get("stop") == []:
        del fields["stop"]
    if fields.get("top_k") == -1:
        fields["top_k"] = 0
    if isinstance(seed := fields.get("seed"), int) and seed < 0:
        del fields["seed"]
    return fields


def check(
    section: ModelSection, sampling: Mapping[str, Json], honoured: Collection[str], rules: Mapping[str, Rule] = {}
) -> None:
    """Refuse sampling that has a key outside `honoured`, a wrong value, or settings that contradict each other.

    `rules` holds the engine's own rules, for keys that have none here or that the engine restricts further.
    """
    written: dict[str, str] = {}
    for key, value in sampling.items():
        canonical = _SYNONYMS.get(key, key)
        if value is None or (canonical not in honoured and _NO_OP_VALUES.get(key) == value):
            continue
        if canonical not in honoured:
            known = sorted({*honoured, *(word for word, same in _SYNONYMS.items() if same in honoured)})
            advice = "Remove it." if canonical in _RULES else suggest(key, known)
            raise InputError(f'sampling sets "{key}", which {section.engine} would ignore. {advice}')
        if (rule := rules.get(canonical) or _RULES.get(canonical)) and not rule[1](value):
            raise InputError(f'sampling sets "{key}" to {value!r}, but it must be {rule[0]}.')
        if sampling[first := written.setdefault(canonical, key)] != value:
            raise InputError(f'sampling sets both "{first}" and "{key}", which mean the same. Keep one.')
    _check_combination(section, sampling)


def _check_combination(section: ModelSection, sampling: Mapping[str, Json]) -> None:
    samples, temperature = sampling.get("do_sample"), sampling.get("temperature")
    if samples is not None and temperature is not None and samples != bool(temperature):
        raise InputError(
            f"sampling sets do_sample = {str(samples).lower()} and temperature = {temperature}, "
            "so one would be ignored. Remove do_sample: a temperature of 0 is greedy, and any other samples."
        )
    max_tokens = normalise(sampling).get("max_tokens")
    if isinstance(max_tokens, int) and section.context_length and max_tokens >= section.context_length:
        raise InputError(
            f"sampling allows {max_tokens} tokens, which leaves no room for a prompt in context_length = "
            f"{section.context_length}. Lower the one, or raise the other."
        )
