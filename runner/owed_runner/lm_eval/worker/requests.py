"""Turns the requests that lm-eval builds for a document into owed's.

lm-eval applies a model's chat template as it builds a request. Here the engine does that, since a benchmark is built
once for all models. So lm-eval is given `keep_messages` as its template, which leaves the messages in the text.
"""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from lm_eval.models.utils import normalize_gen_kwargs

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.models.request import AnyRequest, LikelihoodRequest, Message, Request, RollingRequest

_OPEN, _CLOSE = "\0messages:", ":messages\0"
_ONLY_WHEN_SAMPLING = ("top_p", "top_k", "min_p")


class _Prompt(NamedTuple):
    messages: tuple[Message, ...]
    is_chat: bool = False
    prefill: bool = False


def keep_messages(messages: Sequence[Mapping[str, str]], add_generation_prompt: bool = True) -> str:
    return f"{_OPEN}{json.dumps([messages, add_generation_prompt])}{_CLOSE}"


def requests_of(name: str, instances: Sequence[Any]) -> tuple[AnyRequest, ...]:
    """The requests for one document of the task `name`, from its instances in order."""
    requests: list[AnyRequest] = []
    for kind, run in itertools.groupby(instances, lambda each: each.request_type):
        arguments = [each.args for each in run]
        texts = [text for each in arguments for text in each[: 2 if kind == "loglikelihood" else 1]]
        if wrong := [text for text in texts if not isinstance(text, str)]:
            raise InputError(f"{name} asks about {wrong[0]!r:.60}, which is no text. Mend its templates.")
        if kind == "loglikelihood":
            requests.append(_likelihoods(name, arguments))
        elif kind == "loglikelihood_rolling":
            requests += [RollingRequest((Message("user", text),)) for text in texts]
        elif kind == "generate_until":
            requests += [_generation(_prompt(name, context), settings) for context, settings in arguments]
        else:
            raise InputError(f"{name} can't be run: it makes requests of the kind {kind}. Leave it out.")
    return tuple(requests)


def _likelihoods(name: str, pairs: Sequence[tuple[str, str]]) -> LikelihoodRequest:
    prompts = {context: _prompt(name, context) for context in dict.fromkeys(context for context, _ in pairs)}
    first = prompts[pairs[0][0]]
    if any(each[1:] != first[1:] for context, each in prompts.items() if context):
        raise _needs_templated_text(name)
    contexts = tuple(prompts[context].messages if context else () for context, _ in pairs) if len(prompts) > 1 else ()
    continuations = tuple(text for _, text in pairs)
    chat = {"chat": first.is_chat, "prefill": first.prefill, "drop_system_if_rejected": first.is_chat}
    return LikelihoodRequest(first.messages, continuations, contexts, (), **chat)


def _generation(prompt: _Prompt, settings: Mapping[str, Any]) -> Request:
    fields = dict(normalize_gen_kwargs(dict(settings)))
    stops, limit = [each for each in fields.pop("until") if each], fields.pop("max_gen_toks")
    temperature = float(fields.pop("temperature", 1.0)) * bool(fields.pop("do_sample"))
    unused = ("num_beams", *(() if temperature else _ONLY_WHEN_SAMPLING))
    sampling: dict[str, Json] = {key: value for key, value in fields.items() if key not in unused and value is not None}
    sampling |= {"temperature": temperature, "max_tokens": limit} | ({"stop": list(map(str, stops))} if stops else {})
    return Request(prompt.messages, sampling, not prompt.is_chat, prompt.prefill, verbatim=True, cut_to_fit=True)


def _prompt(name: str, context: str) -> _Prompt:
    if _OPEN not in context:
        return _Prompt((Message("user", context),))
    if not (context.startswith(_OPEN) and context.endswith(_CLOSE) and context.count(_OPEN) == 1):
        raise _needs_templated_text(name)
    messages, add_generation_prompt = json.loads(context[len(_OPEN) : -len(_CLOSE)])
    return _Prompt(msgspec.convert(messages, tuple[Message, ...]), True, not add_generation_prompt)


def _needs_templated_text(name: str) -> InputError:
    return InputError(
        f"{name} can't be run with apply_chat_template: its code edits the text that the template gives, and only the "
        "engine has that. Remove the key."
    )
