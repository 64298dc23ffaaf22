"""The `choice` extractor: the letter of the one option that a reply chooses.

Start at decision.py. It makes the reply plain text, gathers candidates, and weighs them against each other by their
rank (candidates.py). evidence.py finds those in sentences, and lines.py those in the reply's layout. Both ask
mentions.py which option a phrase names, by its letter or its text. sentences.py splits the text, and vocabulary.py has
the words of each language.
"""

from collections.abc import Sequence

import msgspec

from owed_loaders.rows import Json
from owed_runner.grading.deadline import map_with_timeout
from owed_runner.grading.extractors.base import Extracted
from owed_runner.models.reply import Reply
from owed_runner.plugins.isolation import Processes
from owed_runner.tasks.rendered import Rendered

READS_OPTIONS = "reads_options"
"""The part of the extractor's identity that version 1 lacks."""


class ChoiceExtractor(msgspec.Struct, frozen=True):
    """Reads each reply against its task's options. Raise `version` when any result changes."""

    options: dict[str, Json] = {}
    """The benchmark's settings that make a row's options. They can change while its prompt and target don't."""
    kind: str = "choice"
    version: int = 2
    code: None = None

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": self.kind, "version": self.version, **({READS_OPTIONS: self.options} if self.options else {})}

    def extract(
        self, replies: Sequence[Reply], tasks: Sequence[Rendered], processes: Processes, timeout: float
    ) -> Sequence[Extracted]:
        # Its patterns take a while to put together, and a plan needs none of them.
        from owed_runner.grading.extractors.choice.decision import chosen_letter

        readings = ((reply.text, task.options, reply.truncated) for reply, task in zip(replies, tasks, strict=True))
        return map_with_timeout(lambda reading: chosen_letter(*reading), readings, timeout)
