"""A task with its templates filled in, its digests, and readers for its JSON form."""

from operator import attrgetter
from typing import Any

import msgspec

from owed_runner.models.request import Message
from owed_runner.records import digests

_SHORT_BYTES = 500
_NEVER_SENT = {"target", "other_targets", "hidden", "gold", "error", "lm_eval", "options"}
"""The fields of `Rendered` that no model or agent is given, and that an answer's key therefore leaves out."""
_WITHOUT_FLOATS = frozenset({"continuations", "files", "tools", "later_turns"})
"""The fields that hold only text, and so can take the quick route to a digest."""


class LmEvalDocument(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """What the grader of an lm-eval benchmark must know of a task, besides its row."""

    subtask: str
    samples: tuple[int, ...]
    """How many replies the answer holds for each of its requests."""
    stops: tuple[str, ...]


class Rendered(msgspec.Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    """One rendered task. It is kept, and sent to workers, as a JSON array of these fields.

    An answer's key covers every field that is not in `_NEVER_SENT`. An empty field is left out of the key, so a new one
    moves no stored key as long as it goes last and is empty by default.
    """

    messages: tuple[Message, ...]
    target: str | None
    other_targets: tuple[str, ...] = ()
    continuations: tuple[str, ...] = ()
    """In likelihood mode, the texts whose likelihoods are compared."""
    files: dict[str, str] | None = None
    """The digest of each visible file, by its name in the trial's folder."""
    hidden: dict[str, str] | None = None
    """The same for the files that only graders get."""
    for_setup: dict[str, Any] | None = None
    """The columns of the row that `setup` gets."""
    gold: str | None = None
    """The reference reply. Only a validation renders it."""
    error: str | None = None
    """Why the task could not be rendered. Only a validation goes on with such a task."""
    contexts: tuple[tuple[Message, ...], ...] = ()
    """The messages before each of `continuations`, if they differ. `messages` is then the first of them."""
    lm_eval: LmEvalDocument | None = None
    options: tuple[str, ...] = ()
    """For extractors, if the model answers with an option's letter: the text of each, in the order of the letters."""
    tools: str = ""
    """The tools that the model may call, in OpenAI's form. It is JSON text, since their order shapes the prompt."""
    later_turns: tuple[str, ...] = ()
    """The user's turns that follow the reply to `messages`. Each gets a reply too."""

    @property
    def targets(self) -> tuple[str, ...]:
        return () if self.target is None else (self.target, *self.other_targets)

    @property
    def system(self) -> str | None:
        return self.messages[0].text if self.messages and self.messages[0].role == "system" else None

    @property
    def prompt(self) -> str:
        """The text of the last user message."""
        if self.later_turns:
            return self.later_turns[-1]
        for message in reversed(self.messages):
            if message.role == "user":
                return message.text
        return ""

    def request_digest(self, quick: digests.QuickDigest = digests.quick_digest) -> bytes:
        """The task's part of an answer's key: all that the model or agent is given.

        `quick` hashes content that is known to hold no float.
        """
        content: dict[str, Any] = {}
        if any(values := _optional_values(self)):
            content = {name: value for name, value in zip(_NAMES_IN_KEY, values, strict=True) if value}
        may_hold_floats = bool(content) and not _WITHOUT_FLOATS.issuperset(content)
        for each in self.messages:
            if each.tool_calls or type(each.content) is not str:
                may_hold_floats = True
        content["messages"] = self.messages
        return digests.digest(msgspec.to_builtins(content)) if may_hold_floats else quick(content)

    def target_digest(self) -> bytes:
        """The digest of what only graders see: the targets and the hidden files."""
        if self.other_targets or self.hidden:
            return digests.digest([self.targets, self.hidden or {}])
        return digests.text_digest(self.target)


_OPTIONAL_FIELDS = [name for name in Rendered.__struct_fields__ if name != "messages" and name not in _NEVER_SENT]
"""The fields that an answer's key covers besides the messages."""
_NAMES_IN_KEY = ["setup" if name == "for_setup" else name for name in _OPTIONAL_FIELDS]
"""Their names as they are hashed. Stored keys depend on these, and call `for_setup` "setup"."""
_optional_values = attrgetter(*_OPTIONAL_FIELDS)


class RawRendered(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """The messages of a `Rendered`, left as JSON for a caller that only passes them on."""

    messages: msgspec.Raw


read_raw_rendered = msgspec.json.Decoder(RawRendered).decode
read_rendered = msgspec.json.Decoder(Rendered).decode
_read_parts = msgspec.json.Decoder(list[msgspec.Raw]).decode


def without_messages(rendered: bytes) -> bytes:
    """Strip the messages from a task's JSON, for a reader that needs none of them.

    A short task is returned as it is, since stripping it saves too little.
    """
    return rendered if len(rendered) < _SHORT_BYTES else b"[[],%b]" % b",".join(_read_parts(rendered)[1:])
