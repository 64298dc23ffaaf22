"""Takes a chat format's control tokens, such as `<|im_end|>`, out of an answer.

A server leaves them in when it keeps special tokens, or doesn't know that one ends the turn. They are known by their
shape, which no language or markup shares.
"""

import re
from collections.abc import Sequence

from owed_runner.models.reasoning.quoting import Quoting, marks_in

_NAME = r"[A-Za-z][\w:|▁ /-]{1,40}\w"
_SHAPES = {
    "<": re.compile(
        rf"<(?![^/|\uff5cA-Za-z])(?:\|(?:open|close)\|>\w+<\|sep\||[|\uff5c]/?{_NAME}[|\uff5c]|\|turn|turn\||/s"
        r"|SPECIAL_\d+|[BE]OS_TOKEN|(?:\w{1,20}:)?(?:(?:start|begin|end)_of_\w+|im_(?:start|end)|[be]os|eo[td]|pad))>"
    ),
    "[": re.compile(rf"\[(?:(?:\|{_NAME}\||EOS|END FINAL RESPONSE)\]|e~\[)"),
}
_ROLE = re.compile(r"(?:assistant|model)(?:\n+|(?=<))")
_ENDS_TURN = re.compile(
    r"(?i)(?<![a-z])(?:eo[stmd]|im_end|end.?of.?(?:text|turn|sentence|utterance))|<\|(?:end|return|user)\|>|</s>|<turn"
)
_STARTS_TURN = re.compile(r"(?i)im_start|start_(?:of_turn|header)|<\|(?:start\||system\||turn>)")
_WRAPS = re.compile(r"(?i)(?:begin|start|end)_(?:of_)?(?:box|solution|answer|response)\W+$")
"""Tokens that wrap a part of the answer, which are removed wherever they appear."""
_OTHER_ROLE = re.compile(r"\s*(?:<\|(?:user|system)\|>|(?:<[^<>]+>)+(?:user|system)\b)")
_NEEDS_AN_OBJECT = re.compile(r"\b(?:is|are|with|by|as|to|and|or|the|like|uses?|emits?|token|marker|tag):? \Z")
"""The end of a sentence that is not whole without the token that follows."""


def is_control_token(token: str) -> bool:
    return any(shapes.fullmatch(token) for shapes in _SHAPES.values())


def ends_turn(token: str) -> bool:
    return is_control_token(token) and bool(_ENDS_TURN.search(token))


def strip_control_tokens(text: str) -> str:
    """The answer without the tokens around it, and without whatever the model wrote after it had ended its turn."""
    tokens = _tokens_in(text)
    if not tokens or _OTHER_ROLE.match(text):  # It starts with another role's turn, so it is an example of a chat.
        return text
    quoting, start = Quoting(text), 0
    for token in tokens:
        if text[start : token.start()].strip() or quoting.sentence_goes_on(token.end()):
            break
        start = role.end() if (role := _ROLE.match(text, token.end())) else token.end()
    used, end = _until_end_of_turn(text, [token for token in tokens if token.start() >= start], quoting)
    while used and not text[used[-1].end() : end].strip():
        end = used.pop().start()

    pieces, kept_from = [], start
    for token in used:
        if _WRAPS.search(token[0]):
            pieces.append(text[kept_from : token.start()])
            kept_from = token.end()
    answer = "".join([*pieces, text[kept_from:end]])
    answer = answer.lstrip("\n") if start else answer
    return answer.rstrip() if end < len(text) else answer


def _tokens_in(text: str) -> list[re.Match[str]]:
    """Every token, in order. `</s>` doesn't count in a text that also has `<s>`, since that is HTML."""
    found = [token for bracket, shapes in _SHAPES.items() for token in marks_in(text, bracket, shapes)]
    if any(token[0] == "</s>" for token in found) and ("<s>" in text or "<s " in text):
        found = [token for token in found if token[0] != "</s>"]
    return sorted(found, key=re.Match.start)


def _until_end_of_turn(text: str, tokens: Sequence[re.Match[str]], quoting: Quoting) -> tuple[list[re.Match[str]], int]:
    """The tokens of the model's own turn that are not just mentioned, and where that turn ends."""
    used = []
    for token in tokens:
        start, end = token.span()
        if quoting.is_quoted(start, end) or (quoting.follows_open_fence(start) and end < len(text)):
            continue
        if _STARTS_TURN.search(token[0]) and text[end:].strip() not in ("", "user", "assistant", "model"):
            break  # The answer gives an example of a chat format.
        is_a_word = _NEEDS_AN_OBJECT.search(text, max(0, start - 10), start) or (
            quoting.sentence_goes_on(end) and quoting.is_in_sentence(start, end)
        )
        if _WRAPS.search(token[0]) or not is_a_word:
            used.append(token)
            # Text about tokenizers often has a bare `<eos>`, so that ends the answer only with no space before it.
            is_sure = "|" in token[0] or "_" in token[0] or not text[start - 1].isspace()
            if is_sure and (_ENDS_TURN.search(token[0]) or _STARTS_TURN.search(token[0])):
                return used, end
    return used, len(text)
