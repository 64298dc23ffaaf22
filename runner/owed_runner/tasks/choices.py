"""Multiple choice: gives a task's options their letters, shuffles them if asked, and finds the target among them."""

from collections.abc import Sequence

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.rows import Json, Located
from owed_runner.models.request import option_letter
from owed_runner.records import digests
from owed_runner.sweep.templates import Template, list_from, text_from

VARIABLES = ("choices", "letters", "lettered")
"""The variables that a prompt's templates get in addition to the row's columns."""
OWN_OPTION = "choice"
"""With a `continuation`, the templates are rendered once for each option, and get it under this name."""
_MOST_LETTERS = 26


class TaskOptions(msgspec.Struct, frozen=True):
    """One task's options, and the order in which the prompt shows them."""

    written: list[str]
    """The options in the row's order."""
    order: Sequence[int]
    """For each letter, the index of its option in `written`."""

    @property
    def shown(self) -> list[str]:
        return [self.written[index] for index in self.order]

    @property
    def letters(self) -> list[str]:
        return list(map(option_letter, range(len(self.order))))

    def variables(self) -> dict[str, Json]:
        lettered = "\n".join(f"{letter}. {text}" for letter, text in zip(self.letters, self.shown, strict=True))
        return dict(zip(VARIABLES, (self.shown, self.letters, lettered), strict=True))

    def letters_of(self, index: int) -> list[str]:
        """The letters that show `written[index]`, in order. An option that appears twice has two."""
        return [letter for letter, text in zip(self.letters, self.shown, strict=True) if text == self.written[index]]


class Choices(msgspec.Struct, frozen=True):
    """A benchmark's `choices` settings, which produce the options of each task."""

    templates: Sequence[Template]
    question_columns: Sequence[str]
    """The other columns that the prompt shows. They vary the shuffle when all tasks have the same options."""
    seed: int | None
    """None means that the options are not shuffled."""
    target_as: str | None
    place: str
    needs_letters: bool
    """Whether the model answers with a letter. Only then is the number of options limited."""

    def options_for(self, task: Located) -> TaskOptions:
        texts = self._written(task)
        if self.needs_letters and len(texts) > _MOST_LETTERS:
            raise InputError(
                f"{self.place}.choices gives {len(texts)} options on {task.place}, and the most is {_MOST_LETTERS}. "
                'With likelihood = "text" there can be more.'
            )
        if self.seed is None:
            return TaskOptions(texts, range(len(texts)))
        # The shuffle ignores the options' order in the row. That order often gives the target away (the right option
        # comes first), and the answer's key would then depend on the target.
        common = digests.digest([self.seed, sorted(texts), [str(task.row.get(name)) for name in self.question_columns]])
        ranks = [digests.combined(common, text.encode()) for text in texts]
        return TaskOptions(texts, sorted(range(len(texts)), key=ranks.__getitem__))

    def _written(self, task: Located) -> list[str]:
        """The options in the row's order.

        Where they come from several columns, a task with fewer options leaves the last cells empty, and those are none.
        A list in one column is taken whole, since it needs no padding.
        """
        if len(self.templates) == 1:
            (template,) = self.templates
            items = list_from(template, task, "options")
            while len(template.columns) > 1 and items and not str(items[-1]).strip():
                items = items[:-1]
            texts = [text_from(each, template, task) for each in items]
        else:
            texts = []
            for template in reversed(self.templates):
                text = template.render_task(task) if texts else _last_option(template, task)
                if texts or text.strip():
                    texts.insert(0, text)
        if not texts:
            raise InputError(f"{self.place}.choices are all empty on {task.place}. Mend that row, or leave it out.")
        return texts

    def right_letters(self, target: str, options: TaskOptions, task: Located) -> list[str]:
        """The letters of the option that `target` names. It is an error if it names none, or is ambiguous."""
        matches = _interpretations(target.strip(), options.written)
        if self.target_as:
            matches = {way: index for way, index in matches.items() if way == self.target_as}
        if len({options.written[index] for index in matches.values()}) == 1:
            return options.letters_of(next(iter(matches.values())))
        start = f'{self.place}.target gives "{target:.60}" on {task.place}'
        if matches:
            raise InputError(f"{start}, which could be an option's {' or its '.join(matches)}. Say which in target_as.")
        ways = self.target_as or "letter, index from 0, or text"
        count = len(options.written)
        empty = f" {self.templates[count].field} is empty or missing there." if count < len(self.templates) else ""
        raise InputError(f"{start}, which is not the {ways} of any of its {count} options.{empty}")


def _last_option(template: Template, task: Located) -> str:
    """Render an option that no other follows. Only here may its cell be null, or be missing from a short row."""
    try:
        return template.render_task(task)
    except InputError:
        if template.has_only_empty_cells(task.row):
            return ""
        raise


def _interpretations(target: str, texts: Sequence[str]) -> dict[str, int]:
    """The index of the option that `target` names, for each way to read it that names one."""
    letter, index, stripped = target.strip("()").upper(), target.removesuffix(".0"), [text.strip() for text in texts]
    matches = {
        "letter": ord(letter) - ord("A") if len(letter) == 1 and "A" <= letter <= "Z" else -1,
        "index": int(index) if index.isdecimal() and len(index) <= max(2, len(str(len(texts)))) else -1,
        "text": stripped.index(target) if target in stripped else -1,
    }
    return {way: at for way, at in matches.items() if 0 <= at < len(texts)}
