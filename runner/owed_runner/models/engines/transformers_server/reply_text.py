"""From a reply's tokens, as they come, to its text and its stop strings. It needs no torch."""

from collections.abc import Sequence
from typing import Any

_BROKEN = "\N{REPLACEMENT CHARACTER}"
_CONTEXT = 6
"""A token's text may depend on the tokens before it: for a space between them, or for the bytes of a character."""
_CLEANED_UP = 4
"""A tokenizer's clean-up of spaces can change this many characters at the end of a text, as in " n't"."""


class Decoder:
    """Gives text in pieces that add up to what `tokenizer.decode` gives for all the tokens at once."""

    def __init__(self, tokenizer: Any, skips_special: bool, before: Sequence[int] = ()) -> None:
        """`before` holds the tokens that precede the reply, whose own text is left out."""
        self._tokenizer, self._skips_special = tokenizer, skips_special
        self._window = list(before[-_CONTEXT:])
        self._given = len(self._decode().rstrip(_BROKEN))
        """How much of the window's text has been given."""
        self._cleans_up = bool(
            getattr(tokenizer, "clean_up_tokenization_spaces", False)
        ) and " ." not in tokenizer.decode(tokenizer.encode("a .", add_special_tokens=False))

    def add(self, token: int) -> str:
        self._window.append(token)
        text = self._decode()
        piece = self._take(text[:-_CLEANED_UP] if self._cleans_up else text.rstrip(_BROKEN))
        if len(self._window) > 4 * _CONTEXT and self._given == len(text):
            # A window with no text, or that starts inside a character, would decode what follows it differently.
            shorter = self._tokenizer.decode(self._window[-_CONTEXT:], skip_special_tokens=self._skips_special)
            if shorter.strip() and _BROKEN not in shorter:
                self._window, self._given = self._window[-_CONTEXT:], len(shorter)
        return piece

    def finish(self) -> str:
        """What was held back, such as the first bytes of a character."""
        return self._take(self._decode())

    def _take(self, text: str) -> str:
        piece, self._given = text[self._given :], max(self._given, len(text))
        return piece

    def _decode(self) -> str:
        return str(self._tokenizer.decode(self._window, skip_special_tokens=self._skips_special))


class StopFilter:
    """Passes a text on up to its first stop string. It holds back only an ending that may be the start of one."""

    def __init__(self, stops: Sequence[str], keeps_stop: bool = False) -> None:
        self._stops, self._keeps_stop = stops, keeps_stop
        self._held = ""
        self.found: str | None = None

    def add(self, piece: str) -> str:
        if self.found:
            return ""
        text, self._held = self._held + piece, ""
        if matches := [(text.index(stop), stop) for stop in self._stops if stop in text]:
            start, self.found = min(matches)
            return text[: start + len(self.found) * self._keeps_stop]
        first = max(0, len(text) - max(map(len, self._stops), default=0))
        starts = (at for at in range(first, len(text)) if any(stop.startswith(text[at:]) for stop in self._stops))
        start = next(starts, len(text))
        self._held = text[start:]
        return text[:start]

    def finish(self) -> str:
        held, self._held = self._held, ""
        return held
