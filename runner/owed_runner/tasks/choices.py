"""A multiple-choice task's options: lettered, perhaps shuffled, and matched with its target."""

from collections.abc import Sequence
from string import ascii_uppercase as LETTERS

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.rows import Json, Located
from owed_runner.records import digests
from owed_runner.sweep.templates import Template, list_from, text_from

NAMES = ("choices", "letters", "lettered")
"""What the templates of a prompt see besides the row."""


class TaskOptions(msgspec.Struct, frozen=True):
    written: list[str]
    """In the row's order."""
    order: Sequence[int]
    """For each letter, its place in `written`."""

    @property
    def shown(self) -> list[str]:
        return [self.written[place] for place in self.order]

    @property
    def letters(self) -> list[str]:
        return list(LETTERS[: len(self.order)])

    def variables(self) -> dict[str, Json]:
        lettered = "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, self.shown, strict=False))
        return dict(zip(NAMES, (self.shown, self.letters, lettered), strict=True))

    def letters_of(self, place: int) -> list[str]:
        """An option that stands twice is right under both letters, of which the first comes first."""
        return [letter for letter, text in zip(LETTERS, self.shown, strict=False) if text == self.written[place]]


class Choices(msgspec.Struct, frozen=True):
    templates: Sequence[Template]
    question: Sequence[str]
    """The other columns that the prompt shows. They vary the order where all tasks have the same options."""
    seed: int | None
    target_as: str | None
    place: str

    def of(self, task: Located) -> TaskOptions:
        first = self.templates[0]
        if len(self.templates) == 1:
            texts = [text_from(each, first, task) for each in list_from(first, task, "options")]
        else:
            texts = [template.render_task(task) for template in self.templates]
        if len(texts) > len(LETTERS):
            raise InputError(f"{self.place}.choices gives {len(texts)} options on {task.place}, and the most is 26.")
        if self.seed is None:
            return TaskOptions(texts, range(len(texts)))
        # The order comes from the texts alone. One that came from the row's would give away, and key on, the target.
        common = digests.digest([self.seed, sorted(texts), [str(task.row.get(name)) for name in self.question]])
        lots = [digests.combined(common, text.encode()) for text in texts]
        return TaskOptions(texts, sorted(range(len(texts)), key=lots.__getitem__))

    def right_letters(self, target: str, options: TaskOptions, task: Located) -> list[str]:
        readings = _readings(target.strip(), options.written)
        if self.target_as:
            readings = {way: place for way, place in readings.items() if way == self.target_as}
        if len({options.written[place] for place in readings.values()}) == 1:
            return options.letters_of(next(iter(readings.values())))
        start = f'{self.place}.target gives "{target:.60}" on {task.place}'
        if readings:
            raise InputError(
                f"{start}, which could be an option's {' or its '.join(readings)}. Say which in target_as."
            )
        ways = self.target_as or "letter, index from 0, or text"
        raise InputError(f"{start}, which is not the {ways} of any of its {len(options.written)} options.")


def _readings(target: str, texts: Sequence[str]) -> dict[str, int]:
    letter, index, stripped = target.strip("()").upper(), target.removesuffix(".0"), [text.strip() for text in texts]
    readings = {
        "letter": LETTERS.find(letter) if len(letter) == 1 else -1,
        "index": int(index) if index.isdecimal() and len(index) < 3 else -1,
        "text": stripped.index(target) if target in stripped else -1,
    }
    return {way: place for way, place in readings.items() if 0 <= place < len(texts)}
