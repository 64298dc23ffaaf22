"""A tuning run's own files: its terms, its choice, its report, and every prompt, reply and candidate."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import TypeVar

import msgspec

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_loaders.store import Store, is_url
from owed_runner.display.document import as_markdown
from owed_runner.lifecycle.recording import SUMMARY, as_json_file, put_file
from owed_runner.records import keys
from owed_runner.tuning.cells import Cells
from owed_runner.tuning.core.evaluator import Artifact, Prompt, ProposerReply
from owed_runner.tuning.core.history import History
from owed_runner.tuning.ledger import Ledger
from owed_runner.tuning.render import page_of, report_blocks
from owed_runner.tuning.report import FILE_NAMES, Tuning
from owed_runner.tuning.study import FORMAT, Study

T = TypeVar("T")
_TERMS, _CHOICE, _MARKDOWN, _PAGE = "tune.json", "choice.json", "report.md", "report.html"
_LEDGER = "ledger.json"
OWN_FILES = (_TERMS, _LEDGER, _CHOICE, _MARKDOWN, _PAGE, *FILE_NAMES.values())
_FIXED = ("kind", "seed", "executors", "sample", "abandon_after", "peek_every", "finalists")
_LIMITS = {"max_peeks", "max_rounds", "target", "patience", "max_calls"}
_TEXT = re.compile(r"rounds/.+\.(prompt|reply)\.txt|candidates/r\d+-\d+\.(py|md|malformed\.txt)")


class Terms(msgspec.Struct, frozen=True):
    """tune.json: what the tuning began with. Its scores hold only for as long as that stays the same."""

    format: int
    fixed: dict[str, str] = {}
    """Digests of what no later attempt may change."""
    split: dict[str, list[str]] = {}
    """Each example's id, or the start of its row's digest."""


class Choice(msgspec.Struct, frozen=True):
    """choice.json: the winner. It is stored before the first test call, so no edit can have a second one tested."""

    history: History
    under: str
    """A digest of the graders and limits that it was made under."""


def terms_of(study: Study, cells: Cells) -> Terms:
    inputs, tasks, parts = study.inputs, study.tasks, study.splits.tasks
    kept = [inputs[task] for own in parts.values() for task in own]
    fixed: dict[str, Json] = {
        "the examples": sorted(keys.combined(each.row, each.expected, each.identity).hex() for each in kept),
        "the split": {name: [inputs[task].identity.hex() for task in own] for name, own in parts.items()},
        "the model": [cells.trying(Artifact("", ""), parts["dev"][:1]).key.hex()],
        "the few-shot examples": sorted(tasks.digests.prompt[each.task].tobytes().hex() for each in kept),
        "the proposer": cells.proposing([Prompt("", "")]).key.hex(),
        "the description": study.description,
        **{f"tune.{key}": getattr(study.tune, key) for key in _FIXED},
    }
    names = {name: [str(tasks.id_of(task, tasks.row(task))) for task in own] for name, own in parts.items()}
    return Terms(study.format, {what: keys.digest(value).hex() for what, value in fixed.items()}, names)


def rules_of(study: Study) -> str:
    """A digest of the graders and limits, which may change between attempts."""
    graders: Json = [[check.digest.hex(), check.required] for check in study.benchmark.checks]
    return keys.digest([graders, study.tune.model_dump(include=_LIMITS)]).hex()


class TuningFolder:
    """Reads and writes the files that a tuning has beside those of every run."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._written: dict[str, int] = {}

    def format(self) -> int:
        """The format of this tuning, which stays the one that it began in."""
        return stored.format if (stored := self._terms()) else FORMAT

    def check(self, terms: Terms) -> None:
        """Raises InputError if these differ from the terms that the tuning began with."""
        if (stored := self._terms()) is None:
            return
        changed = [what for what, digest in stored.fixed.items() if terms.fixed.get(what) != digest]
        if "the examples" in changed:
            changed = ["the examples"]
        if changed:
            raise InputError(
                f"refused: {' and '.join(changed)} changed since {self._store.location} began, and its scores hold "
                "only for what it began with. Undo that, or start another run with -o. "
                f"`owed report {self._store.location}` shows it as it was."
            )

    def choice(self) -> Choice | None:
        return self._read(_CHOICE, Choice)

    def ledger(self) -> Ledger:
        return self._read(_LEDGER, Ledger) or Ledger()

    def report(self) -> Tuning | None:
        self._terms()
        found = self._read(SUMMARY, Tuning)
        return found and dataclasses.replace(found, run=self._store.location)

    def save_terms(self, terms: Terms) -> None:
        self._put(_TERMS, as_json_file(terms))

    def save_choice(self, choice: Choice) -> None:
        self._put(_CHOICE, as_json_file(choice))

    def save_ledger(self, ledger: Ledger) -> None:
        self._put(_LEDGER, as_json_file(ledger))

    def drop_other_texts(self, tuning: Tuning, exchanges: Mapping[Prompt, ProposerReply]) -> None:
        """Delete the text files of steps that the loop no longer takes. Their answers stay in the checkpoint."""
        wanted, stored = {name for name, _ in _texts(tuning, exchanges)}, list(self._store.sizes("candidates"))
        rounds: list[str] = []
        while names := self._store.sizes(folder := f"rounds/round-{len(rounds) + 1:02}"):
            stored += names
            rounds.append(folder)
        # Delete the last round first. The listing above stops at the first empty round, so a kill must leave no gap.
        for name in reversed(stored):
            if name not in wanted and _TEXT.fullmatch(name):
                self._store.delete(name)
                self._written.pop(name, None)
        for folder in () if is_url(self._store.location) else rounds:
            with contextlib.suppress(OSError):  # It is not empty.
                Path(self._store.location, folder).rmdir()

    def save_texts(self, tuning: Tuning, exchanges: Mapping[Prompt, ProposerReply]) -> None:
        for name, text in _texts(tuning, exchanges):
            self._put(name, text.encode())

    def save(self, tuning: Tuning, exchanges: Mapping[Prompt, ProposerReply], pages: bool) -> None:
        """Store the tuning's files. The summary is written last, since it is what makes a run final."""
        self.save_texts(tuning, exchanges)
        if pages:
            self._put(_MARKDOWN, f"{as_markdown(report_blocks(tuning))}\n".encode())
            self._put(_PAGE, page_of(tuning))
        self._put(SUMMARY, as_json_file(tuning))

    def _terms(self) -> Terms | None:
        terms = self._read(_TERMS, Terms)
        if terms and terms.format > FORMAT:
            where = f"{self._store.location}/{_TERMS}"
            raise InputError(f"{where} says format {terms.format}, and this owed reads up to {FORMAT}. Upgrade owed.")
        return terms

    def _read(self, name: str, shape: type[T]) -> T | None:
        try:
            return None if (data := self._store.get(name)) is None else msgspec.json.decode(data, type=shape)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InputError(
                f"{self._store.location}/{name} is damaged ({error}). Delete it and run `owed tune` with the same "
                "sweep, which makes it again. No answer is lost."
            ) from None

    def _put(self, name: str, data: bytes) -> None:
        if self._written.get(name) != hash(data):
            put_file(self._store, name, data)
            self._written[name] = hash(data)


def _texts(tuning: Tuning, exchanges: Mapping[Prompt, ProposerReply]) -> Iterator[tuple[str, str]]:
    for prompt, said in exchanges.items():
        yield f"rounds/{prompt.label}.prompt.txt", prompt.text
        yield f"rounds/{prompt.label}.reply.txt", f"(no reply: {said.failure})" if said.failure else said.text
    suffix = PurePosixPath(FILE_NAMES[tuning.kind]).suffix
    for each in tuning.candidates:
        yield f"candidates/{each.name}{'.malformed.txt' if each.status == 'malformed' else suffix}", each.text
        if tuning.artifact and each.name == tuning.winner:
            yield tuning.artifact, each.text
