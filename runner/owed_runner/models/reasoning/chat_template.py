"""The chat template of an engine that owed launched, found and rendered as that engine does it.

It is read on the engine's node, once the engine is up, so its files are on the disk or in the Hugging Face cache.
"""

import functools
import json
import os
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from owed_loaders.errors import InputError
from owed_runner.models.engines import ENGINES, flags, gguf
from owed_runner.models.engines.base import GGUF_FILES
from owed_runner.models.request import Message, Request
from owed_runner.models.serving import Launch

_TRAINING_MARKS = re.compile(r"\{%-?\s*(?:end)?generation\s*-?%\}")
"""An extension of transformers, which renders as nothing."""
_TOKENIZER = "--tokenizer --tokenizer-path"
_SWITCHES = {"on": True, "off": False}


class ChatTemplate:
    """One engine's template, with the variables that its command line sets."""

    def __init__(self, source: str, variables: Mapping[str, Any]) -> None:
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = json.dumps
        jinja.filters["from_json"] = json.loads
        self._template = jinja.from_string(_TRAINING_MARKS.sub("", source), {"strftime_now": time.strftime})
        self._variables = {"bos_token": "", "eos_token": "", "add_generation_prompt": True, **variables}

    def render(self, request: Request) -> str | None:
        """The prompt that the model continues, or None if the template can't render this request."""
        sampling, variables = request.sampling, dict(self._variables)
        if effort := sampling.get("reasoning_effort"):
            variables |= {"reasoning_effort": effort, "enable_thinking": effort != "none"}
        variables |= {name: sampling[name] for name in ("tools", "add_generation_prompt") if name in sampling}
        try:
            variables |= sampling.get("chat_template_kwargs") or {}
            return self._template.render(variables, messages=[_as_engines_pass(each) for each in request.conversation])
        except Exception:  # A template is a program, and may raise anything.
            return None


def read(launch: Launch) -> ChatTemplate | None:
    """None if the engine has no template that can be read, as when its program builds the prompt."""
    try:
        source = _source(launch)
        return ChatTemplate(source, _variables(launch)) if source and "{" in source else None
    except (OSError, ValueError, TypeError, LookupError, InputError, TemplateError):
        return None


def start_token(launch: Launch) -> str | None:
    """The start token that the tokenizer's settings name, or else their end token."""
    settings = json.loads(_tokenizer_file(launch, "tokenizer_config.json") or "{}")
    token = settings.get("bos_token") or settings.get("eos_token")
    return (token["content"] if isinstance(token, dict) else token) or None


def generation_defaults(launch: Launch) -> dict[str, Any]:
    """The model's own generation settings. There are none if its file of them is missing or can't be read."""
    try:
        return dict(json.loads(_model_file(launch, "generation_config.json") or "{}"))
    except (OSError, ValueError, TypeError):
        return {}


def _as_engines_pass(message: Message) -> dict[str, Any]:
    """A message with its content as text, and the arguments of its tool calls parsed."""
    fields: dict[str, Any] = msgspec.to_builtins(message) | {"content": message.text}
    for call in fields.get("tool_calls", ()):
        if isinstance(arguments := call["function"]["arguments"], str):
            call["function"]["arguments"] = json.loads(arguments)
    return fields


def _value(launch: Launch, names: str) -> str | None:
    return next(iter(flags.values_in(launch.command, names) or ()), None)


def _variables(launch: Launch) -> dict[str, Any]:
    variables: dict[str, Any] = dict(ENGINES[launch.engine].template_variables)
    variables |= json.loads(_value(launch, "--default-chat-template-kwargs --chat-template-kwargs") or "{}")
    if (switch := _value(launch, "--reasoning -rea")) in _SWITCHES:
        variables["enable_thinking"] = _SWITCHES[str(switch)]
    if _value(launch, "--reasoning-budget") == "0":
        variables["enable_thinking"] = False
    return variables


def _source(launch: Launch) -> str | None:
    """The template's text. A flag may instead give the name of one that is built into the engine."""
    if given := _value(launch, "--chat-template --chat-template-file"):
        return given if "{" in given else _file_text(launch, given)
    if (weights := launch.weights) is None or "--no-jinja" in launch.command:
        return None
    is_gguf = ENGINES[launch.engine].weight_files == GGUF_FILES or weights.model.endswith(".gguf")
    if is_gguf and not _value(launch, _TOKENIZER):
        with open(gguf.locate(weights), "rb") as data:
            header = gguf.read_header(data)
        return header.chat_template if header else None
    return _of_tokenizer(functools.partial(_tokenizer_file, launch))


def _tokenizer_file(launch: Launch, name: str) -> str | None:
    if tokenizer := _value(launch, _TOKENIZER):
        revision = _value(launch, "--tokenizer-revision")
        return _file_text(launch, f"{tokenizer}/{name}") or _cached_text(launch, tokenizer, revision, name)
    return _model_file(launch, name)


def _model_file(launch: Launch, name: str) -> str | None:
    if (weights := launch.weights) is None:
        return None
    if weights.folder:
        return _file_text(launch, f"{weights.folder}/{name}")
    return _cached_text(launch, weights.model, weights.commit, name)


def _of_tokenizer(text_of: Callable[[str], str | None]) -> str | None:
    """The template among a tokenizer's files, in the order in which transformers looks."""
    if source := text_of("chat_template.jinja"):
        return source
    for name in ("chat_template.json", "tokenizer_config.json"):
        if found := dict(json.loads(text_of(name) or "{}")).get("chat_template"):
            return str(
                found if isinstance(found, str) else {each["name"]: each["template"] for each in found}["default"]
            )
    return None


def _file_text(launch: Launch, path: str) -> str | None:
    """A relative path names one of the files that the engine starts among."""
    if os.path.isabs(path):
        return Path(path).read_text("utf-8") if os.path.isfile(path) else None
    return next((file.data.decode() for file in launch.files if file.path == os.path.normpath(path)), None)


def _cached_text(launch: Launch, repository: str, revision: str | None, name: str) -> str | None:
    import huggingface_hub

    for cache in (None, _value(launch, "--download-dir")):
        if isinstance(path := huggingface_hub.try_to_load_from_cache(repository, name, cache, revision), str):
            return Path(path).read_text("utf-8")
    return None
