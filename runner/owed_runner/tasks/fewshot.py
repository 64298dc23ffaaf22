"""Picks a task's few-shot examples: the first few, or a seeded draw for each task. A task is never its own example."""

import itertools
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from owed_loaders.errors import InputError, listing
from owed_loaders.rows import Json, Located
from owed_runner.models.request import Message, as_text
from owed_runner.records import keys
from owed_runner.records.digests import quick_digest
from owed_runner.sweep.benchmark_section import FewShotSection
from owed_runner.tasks.lines import Lines

_LONG_QUESTION = 16 << 10
_read_messages = msgspec.json.Decoder(tuple[Message, ...]).decode


def group_name(subset: str, same: str) -> str:
    """The group of a task whose examples come from its own subset. `same` is its value in `fewshot.same`, if any."""
    return f"{subset}\0{same}"


class Example(msgspec.Struct, frozen=True):
    """One rendered example. `group` is its value in the column that `fewshot.same` names, or a `group_name`."""

    question: Sequence[Message]
    answer: str
    group: str


class _Pooled(msgspec.Struct, frozen=True):
    """An example in the pool. A long question is kept in a `Lines`, and stands here as its number in that."""

    question: Sequence[Message] | int
    answer: str
    group: str


class Examples:
    """A benchmark's pool of examples, by group. They are told apart by a hash of their question."""

    def __init__(self, section: FewShotSection, examples: Iterable[Example], place: str, by_position: bool) -> None:
        """`by_position` is false when the examples' order must not matter, as when they are the tasks themselves."""
        self._section, self._place = section, place
        self._long_questions = Lines()
        pool = [(self._hash(example.question), self._pooled(example)) for example in examples]
        if section.seed is not None or not by_position:
            pool.sort(key=lambda pair: (pair[0], pair[1].answer))
        self._groups: dict[str, dict[int, _Pooled]] = {}
        for question_hash, example in pool:
            self._groups.setdefault(example.group, {}).setdefault(question_hash, example)
        self._hashes = {name: np.array(list(group), np.uint64) for name, group in self._groups.items()}
        short: dict[str, list[tuple[int, _Pooled]]] = {}
        for pair in pool:
            if len(self._groups[pair[1].group]) < section.n:
                short.setdefault(pair[1].group, []).append(pair)
        self._padded = {name: _with_repeats(rows, section.n) for name, rows in short.items() if len(rows) >= section.n}
        """The groups that have `n` rows only if a repeated one counts, as MMLU's college_physics does."""
        self._is_fixed = section.seed is None and by_position
        self._leading = {name: set(itertools.islice(group, section.n)) for name, group in self._groups.items()}
        self._cached_headers: dict[str, list[Message]] = {}
        """Without a seed, all tasks of a group share one header, except those that are among its examples."""

    @property
    def identity(self) -> dict[str, Json]:
        """The examples' part of the recipe. Fixed examples appear in every prompt, so their digest is included."""
        settings = self._section.model_dump(include={"n", "seed", "answer", "same", "inline"}, exclude_defaults=True)
        if not self._is_fixed:
            return settings
        first = {
            name: [
                Example(self._question(each), each.answer, each.group)
                for each in itertools.islice(group.values(), self._section.n)
            ]
            for name, group in self._groups.items()
        }
        return settings | {"examples": keys.digest(msgspec.to_builtins(first)).hex()[:8]}

    @property
    def notices(self) -> list[str]:
        names = [name.strip("\0").split("\0")[0] for name in self._padded]
        among = f" of {listing(names, 5)}" if any(names) else ""
        return [f"the rows{among} repeat a question, which is shown again to make {self._section.n}."] if names else []

    def prepend(
        self, question: Sequence[Message], group: str, task: Located, drawn_for: Sequence[Message] | None = None
    ) -> list[Message]:
        """The question's messages, with examples in front. With `drawn_for`, they are drawn for that question."""
        own = self._hash(drawn_for or question)
        if self._section.seed is not None or own in self._leading.get(group, ()):
            header = self._header(own, group, task)
        elif group in self._cached_headers:
            header = self._cached_headers[group]
        else:
            header = self._cached_headers[group] = self._header(own, group, task)
        if self._section.inline:
            return [Message("user", as_text([*header, question[0]])), *question[1:]]
        return [*header, *question]

    def contains_question(self, messages: Sequence[Message]) -> bool:
        """Whether the question that these messages ask is one of the examples."""
        question_hash = self._hash([each for each in messages if each.role not in ("system", "developer")])
        return any(question_hash in group for group in self._groups.values())

    def _header(self, own: int, group: str, task: Located) -> list[Message]:
        """The examples for one task, as messages. `own` is the hash of the task's question."""
        messages = [
            message
            for example in self._choose(own, group, task)
            for message in (*self._question(example), Message("assistant", example.answer))
        ]
        return [Message("user", as_text(messages))] if self._section.inline else messages

    def _choose(self, own: int, group: str, task: Located) -> list[_Pooled]:
        count, hashes = self._section.n, self._hashes.get(group, np.zeros(0, np.uint64))
        if self._section.seed is not None and len(hashes):
            # Rendezvous hashing: the lowest ranks win, so adding an example changes only the tasks that draw it.
            ranks = _splitmix64(hashes ^ np.uint64(own))
            best = np.argpartition(ranks, min(count, len(hashes) - 1))[: count + 1]
            hashes = hashes[best[np.argsort(ranks[best])]]
        chosen = [self._groups[group][each] for each in hashes[: count + 1].tolist() if each != own][:count]
        if group in self._padded and own not in self._groups[group]:
            return self._padded[group]
        if len(chosen) < count:
            subset, _, same = group.partition("\0") if self._section.goes_by_subset else ("", "", group)
            among = f' in the subset "{subset}"' if subset else ""
            among += f' with the {self._section.same} "{same}"' if self._section.same else ""
            raise InputError(
                f"{self._place}.n is {count}, but {task.place} has only {len(chosen)} examples{among} besides itself. "
                + ("Lower it, add examples, or leave that subset out." if subset else "Lower it, or add examples.")
            )
        return chosen

    def _pooled(self, example: Example) -> _Pooled:
        if sum(len(each.text) for each in example.question) < _LONG_QUESTION:
            return _Pooled(example.question, example.answer, example.group)
        self._long_questions.append(example.question)
        return _Pooled(len(self._long_questions) - 1, example.answer, example.group)

    def _question(self, example: _Pooled) -> Sequence[Message]:
        question = example.question
        return _read_messages(self._long_questions[question]) if isinstance(question, int) else question

    def _hash(self, question: Sequence[Message]) -> int:
        """Hash a question with the seed, ignoring letter case and spacing."""
        words = " ".join(as_text(question).casefold().split())
        return int.from_bytes(quick_digest([self._section.seed, words])[:8])


def _with_repeats(rows: Sequence[tuple[int, _Pooled]], count: int) -> list[_Pooled]:
    """Each distinct example and the earliest repeats, `count` in all, in the rows' order."""
    first: dict[int, int] = {}
    is_repeat = [first.setdefault(question_hash, at) != at for at, (question_hash, _) in enumerate(rows)]
    return [rows[at][1] for at in sorted(sorted(range(len(rows)), key=is_repeat.__getitem__)[:count])]


def _splitmix64(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Scramble each value with the finaliser of SplitMix64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: NDArray[np.uint64] = values ^ (values >> np.uint64(31))
    return mixed
