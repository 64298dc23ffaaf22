"""Few-shot examples: the first few, or a seeded draw for each task. A task is never its own example."""

import itertools
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from owed_loaders.errors import InputError
from owed_loaders.rows import Json, Located
from owed_runner.models.request import Message, as_text
from owed_runner.records import keys
from owed_runner.records.digests import quick_digest
from owed_runner.sweep.benchmark_section import FewShotSection


class Example(msgspec.Struct, frozen=True):
    question: Sequence[Message]
    answer: str
    group: str


class Examples:
    def __init__(self, section: FewShotSection, examples: Iterable[Example], place: str, by_position: bool) -> None:
        """`by_position` is false where the examples are the tasks themselves, whose order must not matter."""
        self._section, self._place = section, place
        pool = [(self._lot(example.question), example) for example in examples]
        if section.seed is not None or not by_position:
            pool.sort(key=lambda pair: (pair[0], pair[1].answer))
        self._groups: dict[str, dict[int, Example]] = {}
        for lot, example in pool:
            self._groups.setdefault(example.group, {}).setdefault(lot, example)
        self._lots = {name: np.array(list(group), np.uint64) for name, group in self._groups.items()}
        self._is_fixed = section.seed is None and by_position
        self._firsts = {name: set(itertools.islice(group, section.n)) for name, group in self._groups.items()}
        self._usual: dict[str, list[Message]] = {}
        """Without a seed, the header of every task in a group that is not itself among the first."""

    @property
    def identity(self) -> dict[str, Json]:
        """Fixed examples stand in every prompt, so they are part of the recipe."""
        settings = self._section.model_dump(include={"n", "seed", "answer", "same", "inline"}, exclude_defaults=True)
        if not self._is_fixed:
            return settings
        first = {name: list(itertools.islice(group.values(), self._section.n)) for name, group in self._groups.items()}
        return settings | {"examples": keys.digest(msgspec.to_builtins(first)).hex()[:8]}

    def before(self, question: Sequence[Message], group: str, task: Located) -> list[Message]:
        """The question, with its examples in front."""
        own = self._lot(question)
        if self._section.seed is not None or own in self._firsts.get(group, ()):
            header = self._header(own, group, task)
        elif group in self._usual:
            header = self._usual[group]
        else:
            header = self._usual[group] = self._header(own, group, task)
        if self._section.inline:
            return [Message("user", as_text([*header, question[0]])), *question[1:]]
        return [*header, *question]

    def contains_question(self, messages: Sequence[Message]) -> bool:
        """Whether a task's own question is among them."""
        lot = self._lot([each for each in messages if each.role not in ("system", "developer")])
        return any(lot in group for group in self._groups.values())

    def _header(self, own: int, group: str, task: Located) -> list[Message]:
        messages = [
            message
            for example in self._chosen(own, group, task)
            for message in (*example.question, Message("assistant", example.answer))
        ]
        return [Message("user", as_text(messages))] if self._section.inline else messages

    def _chosen(self, own: int, group: str, task: Located) -> list[Example]:
        count, lots = self._section.n, self._lots.get(group, np.zeros(0, np.uint64))
        if self._section.seed is not None and len(lots):
            # The best ranks win, so a new example changes only the tasks that now draw it.
            ranks = _mixed(lots ^ np.uint64(own))
            best = np.argpartition(ranks, min(count, len(lots) - 1))[: count + 1]
            lots = lots[best[np.argsort(ranks[best])]]
        chosen = [self._groups[group][lot] for lot in lots[: count + 1].tolist() if lot != own][:count]
        if len(chosen) < count:
            among = f' with the {self._section.same} "{group}"' if self._section.same else ""
            raise InputError(
                f"{self._place}.n is {count}, but {task.place} has only {len(chosen)} examples{among} besides itself. "
                "Lower it, or add examples."
            )
        return chosen

    def _lot(self, question: Sequence[Message]) -> int:
        words = " ".join(as_text(question).casefold().split())
        return int.from_bytes(quick_digest([self._section.seed, words])[:8])


def _mixed(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The finaliser of SplitMix64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: NDArray[np.uint64] = values ^ (values >> np.uint64(31))
    return mixed
