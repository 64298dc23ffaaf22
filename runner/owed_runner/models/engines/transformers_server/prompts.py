"""From a request's prompt or messages to the tokens that the model reads.

Beside vLLM's fields, a request can have two of owed's. Both ask for what lm-eval does:

- `drop_system_if_rejected`: a template that raises an error is tried again without the system messages.
- `verbatim`: the same retry, and special tokens are added to any text that doesn't start with the BOS token.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

_UNKNOWN_CONTEXT = 2048
"""What lm-eval takes for a model whose settings give no context length."""


def context_length(engine: Any) -> int:
    return engine.generation_state.context_length(engine.model_config) or _UNKNOWN_CONTEXT


def apply_template(
    processor: Any, messages: Sequence[Any], body: Mapping[str, Any], variables: Mapping[str, Any], **options: Any
) -> Any:
    """Apply the chat template as the request says. `variables` are the server's own, which the request's replace."""
    continues = bool(body.get("continue_final_message"))
    ending = {"add_generation_prompt": body.get("add_generation_prompt", not continues)}
    ending |= {"continue_final_message": True} if continues else {}
    options = {**variables, **(body.get("chat_template_kwargs") or {}), **ending, **options}
    try:
        try:
            return processor.apply_chat_template(messages, **options)
        except jinja2.TemplateError:
            if not (body.get("drop_system_if_rejected") or body.get("verbatim")):
                raise
            return processor.apply_chat_template([each for each in messages if each["role"] != "system"], **options)
    except Exception as error:  # A template is a program, and may raise anything.
        raise ValueError(f"The chat template can't be applied: {error}") from None


class Prompts:
    """Tokenises as transformers' own handlers do, unless a request asks otherwise."""

    def __init__(self, engine: Any, chat_handler: Any) -> None:
        self._engine, self._variables = engine, chat_handler.chat_template_kwargs
        self._convert_messages = chat_handler.get_processor_inputs_from_messages
        self._convert_tools = chat_handler._normalize_tools
        self._tokenizer = getattr(engine.processor, "tokenizer", engine.processor)
        self._vocabulary = getattr(engine.model_config.get_text_config(), "vocab_size", 0) or len(self._tokenizer)

    def whole(self, body: Mapping[str, Any]) -> list[int]:
        if "messages" in body:
            return self._of_chat(body)
        prompt = body.get("prompt", "")
        return self._of_text(prompt, body) if isinstance(prompt, str) else self.checked(prompt)

    def truncated(self, body: Mapping[str, Any]) -> list[int]:
        """The prompt's last `truncate_prompt_tokens` tokens, where -1 stands for the context length."""
        tokens, most = self.whole(body), body.get("truncate_prompt_tokens")
        if most is None:
            return tokens
        if not isinstance(most, int) or (most < 1 and most != -1):
            raise ValueError("truncate_prompt_tokens must be 1 or more, or -1.")
        most = context_length(self._engine) if most == -1 else most
        return tokens[:most] if body.get("truncation_side") == "right" else tokens[-most:]

    def checked(self, tokens: Any) -> list[int]:
        """Refuse ids outside the vocabulary, since on a GPU one such id breaks the model's process for good."""
        known = range(self._vocabulary)
        if not (isinstance(tokens, list) and all(type(each) is int and each in known for each in tokens)):
            raise ValueError(f"Token ids must be one list of whole numbers from 0 to {self._vocabulary - 1}.")
        return tokens

    def _of_text(self, text: str, body: Mapping[str, Any]) -> list[int]:
        start = self._tokenizer.bos_token
        adds = body.get("add_special_tokens", not (body.get("verbatim") and start and text.startswith(start)))
        return list(self._tokenizer.encode(text, add_special_tokens=adds, verbose=False))

    def _of_chat(self, body: Mapping[str, Any]) -> list[int]:
        processor, tools = self._engine.processor, self._convert_tools(body.get("tools"))
        messages = self._convert_messages(body["messages"], self._engine.modality)
        if body.get("add_special_tokens") or body.get("verbatim"):
            text = apply_template(processor, messages, body, self._variables, tools=tools, tokenize=False)
            return self._of_text(text, body)
        options = {"tools": tools, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
        return list(apply_template(processor, messages, body, self._variables, **options)["input_ids"][0].tolist())
