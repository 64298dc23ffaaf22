"""Reasoning in a message of its own, as gpt-oss writes it.

With special tokens shown, a reply reads
`<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>4`. A server that drops them
leaves `analysisHm.assistantfinal4`. Other models address the message `to=self` in place of naming a channel.
"""

import re
from collections.abc import Sequence

from owed_runner.models.reasoning.quoting import Quoting, marks_in

TOKENS = frozenset({"<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|constrain|>"})
"""The special tokens of which headers are made."""
_ADDRESS = r"(?: ?to=[\w.-]+)?"
_CHANNEL = r"\|channel\|>\s*\w+[^<\n]{0,60}(?:<\|constrain\|>[^<\n]{0,20})?"
_HEADER = re.compile(
    rf"<(?:\|(?:end|eom|call)\|>\s*<)?(?:\|start\|>assistant{_ADDRESS}(?:<{_CHANNEL})?|{_CHANNEL})<\|message\|>"
)
_FIRST_HEADER = re.compile(rf"\s*(?:{_HEADER.pattern}|(?:to=[\w.-]+|analysis|final)<\|message\|>)")
_BARE_HEADER = re.compile(r"assistant(?:final|analysis|commentary(?: to=[\w.-]+)?)")
_FIRST_BARE_HEADER = re.compile(r"\s*(?:assistant)?analysis")
_RUNS_INTO_SENTENCE = re.compile(r"(?:[A-Z][a-z'\u2019]*|OK)[,:.!]? +[^\s=]|[\u3040-\u9fff]")
"""Tells `analysisWe need` from `analysis shows` and `analysisResult = 1`, in a reply that has no second header."""
_NOT_FOR_THE_USER = re.compile(r"analysis|to=(?!user|assistant)")


def starts_with_header(text: str) -> bool:
    return bool(_FIRST_HEADER.match(text) or _FIRST_BARE_HEADER.match(text))


def split(text: str) -> tuple[str, list[str]] | None:
    """The message for the user, and the other messages. None if the text has no channels."""
    if first := _FIRST_HEADER.match(text):
        return _messages(text, first, marks_in(text, "<", _HEADER))
    first = _FIRST_BARE_HEADER.match(text)
    if not first and (headers := _unmentioned(text, marks_in(text, "<", _HEADER))):
        return _messages(text, None, headers)
    start = text.find("assistant")
    headers = list(_BARE_HEADER.finditer(text, start)) if start >= 0 else []
    if first and _RUNS_INTO_SENTENCE.match(text, first.end()):
        return _messages(text, first, headers)
    if headers := _unmentioned(text, headers):
        return _messages(text, first, headers)
    return None


def _unmentioned(text: str, headers: Sequence[re.Match[str]]) -> list[re.Match[str]]:
    if not headers:
        return []
    quoting = Quoting(text)
    return [header for header in headers if not quoting.is_mentioned(*header.span())]


def _messages(text: str, first: re.Match[str] | None, later: Sequence[re.Match[str]]) -> tuple[str, list[str]]:
    """With no `first` header, the prompt opened the first message, and that is reasoning."""
    header, start = (first[0], first.end()) if first else ("analysis", 0)
    quoting, messages = Quoting(text), list[tuple[str, str]]()
    for following in later:
        is_mentioned = quoting.is_quoted if _NOT_FOR_THE_USER.search(header) else quoting.is_mentioned
        if following.start() >= start and not is_mentioned(*following.span()):
            messages.append((header, text[start : following.start()]))
            header, start = following[0], following.end()
            quoting.restart_at(start)
    messages.append((header, text[start:]))
    for_user = [at for at, (header, _) in enumerate(messages) if not _NOT_FOR_THE_USER.search(header)]
    # Commentary is the answer only if there is no final message.
    chosen = max(for_user, key=lambda at: ("commentary" not in messages[at][0], at), default=None)
    answer = "" if chosen is None else messages[chosen][1].lstrip()
    return answer, [body for at, (_, body) in enumerate(messages) if at != chosen]
