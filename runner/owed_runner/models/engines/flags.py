"""Reads the flags in `engine_args` and `infra_args`, and refuses those that don't belong there."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeAlias

import msgspec

from owed_loaders.errors import InputError
from owed_runner.sweep.model_section import ModelSection

# The reasons why a user may not set a flag, to end an error message.
ADDRESS = "owed chooses how the engine is reached. Remove it"
NAME = "owed chooses the served name. Remove it"
WEIGHTS = "the weights are those that model and revision name. Use those keys"
GPUS = "that follows from gpus. Use that key"

_FLAG = re.compile(r"(--?[A-Za-z][\w-]*)(?:\.([^=\s]*))?(?:=(.*))?", re.DOTALL)
_HUB_TOKEN = "--hf-token -hft"


class FlagUse(NamedTuple):
    """One use of a flag. `--a_b.key=1` and `--a-b.key 1` both have the flag `--a-b`."""

    flag: str
    key: str | None
    """The key after a dot, for a flag that takes a table."""
    words: list[str]


class FlagWarning(NamedTuple):
    """Why a flag doesn't belong in `infra_args`."""

    message: str
    is_certain: bool
    """Whether the flag is known to change answers, and not just unknown."""


ValueTest: TypeAlias = Callable[[FlagUse], bool]


def one_of(allowed: str) -> ValueTest:
    """Accepts a flag only with one of these values."""
    return lambda use: " ".join(use.words).lower() in allowed.split()


def only_keys(allowed: str) -> ValueTest:
    """Accepts a flag that takes a table, as JSON or by dotted keys, only if it sets no other keys than these."""

    def test(use: FlagUse) -> bool:
        try:
            table = {use.key.replace("-", "_"): None} if use.key else json.loads(" ".join(use.words))
        except (ValueError, RecursionError):
            return False
        return isinstance(table, dict) and table.keys() <= set(allowed.split())

    return test


class Flags(msgspec.Struct, frozen=True):
    """What owed knows of one engine's flags. Each string lists flags with spaces between, and may hold `*`."""

    owned: Mapping[str, str]
    """Flags that owed sets or depends on, which the user may not set, each with the reason."""
    harmless: str
    """Flags that change answers by no more than rounding does. `infra_args` is in no key, so it takes no others."""
    affect_answers: str
    """Flags, or `flag=value` pairs, that surely change answers, even if `harmless_flags` lists them."""
    harmless_with: Mapping[str, ValueTest] = {}
    """Flags that are harmless only with some values."""
    context: str = ""
    """Flags that `context_length` sets, which are refused if the section has that too."""
    abbreviates: bool = False
    """Whether the engine accepts a prefix of a flag, as argparse does."""

    def refuse_owned(self, section: ModelSection) -> None:
        owned = (
            {**self.owned, self.context: "context_length does too. Keep one"} if section.context_length else self.owned
        )
        for field, arguments in (("engine_args", section.engine_args), ("infra_args", section.infra_args)):
            for use in _parse(arguments):
                for flags, reason in owned.items():
                    if _matches(use.flag, flags, self.abbreviates):
                        raise InputError(f"{field} sets {use.flag}, but {reason}.")

    def warnings(self, section: ModelSection) -> Iterator[FlagWarning]:
        """The flags in `infra_args` that neither owed nor the section knows to be harmless."""
        if joined := next(filter(_joins_flag_and_value, section.infra_args), None):
            advice = "Give each flag and each value a string of its own."
            yield FlagWarning(f'infra_args has "{joined.split()[0]}" in one string with other text. {advice}', False)
        elif section.infra_args and not _FLAG.fullmatch(first := section.infra_args[0]):
            yield FlagWarning(f'infra_args starts with "{first}", which is no flag. Move it to engine_args.', False)
        if values_in(section.infra_args, _HUB_TOKEN):
            yield FlagWarning(
                "infra_args holds a token, which would be stored with the run. Export HF_TOKEN instead.", False
            )
        vouched_for = {use.flag for use in _parse(section.harmless_flags)}
        for use in _parse(section.infra_args):
            test = next((test for flags, test in self.harmless_with.items() if use.flag in flags.split()), None)
            if test(use) if test else self._is_harmless(use.flag):
                continue
            written = " ".join([".".join(filter(None, (use.flag, use.key))), *use.words]) if test else use.flag
            if self._affects_answers(use):
                yield FlagWarning(f"infra_args sets {written}, which changes answers. Move it to engine_args.", True)
            elif use.flag not in vouched_for:
                advice = (
                    "Move it to engine_args. Or, if it affects only speed, memory or logs, add "
                    f'harmless_flags = ["{use.flag}"], which keeps the stored answers.'
                )
                yield FlagWarning(f"infra_args sets {written}, which is not known to be harmless. {advice}", False)

    def first_unknown(self, also: str, also_with: Mapping[str, ValueTest], arguments: Sequence[str]) -> str | None:
        """The first flag that is neither harmless nor allowed by `also`, or with its value by `also_with`."""
        tests = {**self.harmless_with, **also_with}
        for use in _parse(arguments):
            test = next((test for flags, test in tests.items() if use.flag in flags.split()), None)
            if not (_matches(use.flag, also) or (test(use) if test else self._is_harmless(use.flag))):
                return use.flag
        return None

    def _affects_answers(self, use: FlagUse) -> bool:
        entries = (each.partition("=") for each in self.affect_answers.split())
        value = " ".join(use.words).lower()
        return any(_matches(use.flag, flag, self.abbreviates) and only in ("", value) for flag, _, only in entries)

    def _is_harmless(self, flag: str) -> bool:
        """An abbreviation counts only if it could not also stand for a flag that may change answers."""
        others = " ".join([self.affect_answers, *self.harmless_with])
        may_be_short = self.abbreviates and not _matches(flag, others, may_be_short=True)
        return _matches(flag, f"{self.harmless} {self.context}", may_be_short)


def values(section: ModelSection, flags: str) -> list[str] | None:
    """The words that follow the section's last use of any of these flags, or None if there is none."""
    return values_in([*section.engine_args, *section.infra_args], flags)


def values_in(arguments: Sequence[str], flags: str) -> list[str] | None:
    """The words that follow the last use of any of these flags, or None if there is none."""
    uses = [use.words for use in _parse(arguments) if use.flag in flags.split()]
    return uses[-1] if uses else None


def count(words: list[str] | None) -> int | None:
    """A flag's value, if it is a whole number above 0."""
    text = "".join(words or ())
    return (int(text) or None) if text.isdecimal() and len(text) < 10 else None


def tensor_parallel(section: ModelSection, gpus: int, *others: str) -> int:
    """The tensor-parallel size: `gpus` divided by the sizes of the other kinds of parallelism.

    Each of `others` lists the spellings of one such flag.
    """
    remaining = max(gpus, 1)
    for flags in others:
        if (words := values(section, flags)) is None:
            continue
        size = "".join(words)
        if not size.isdecimal() or not int(size) or remaining % int(size):
            raise InputError(f'{flags.split()[0]} is "{size}", which does not divide gpus = {gpus}. Correct one.')
        remaining //= int(size)
    return remaining


def adapter(section: ModelSection, flag: str) -> str | None:
    """The name of the LoRA adapter that a flag loads. A request that doesn't name it is answered by the base model."""
    if (words := values(section, flag)) is None:
        return None
    if len(words) != 1:
        raise InputError(f"{flag} must name one adapter, since a model gives one answer. Make a model for each.")
    if not words[0].startswith("{"):
        return words[0].partition("=")[0]
    try:
        entry = json.loads(words[0])
        return str(entry.get("name") or entry["lora_name"])
    except (ValueError, KeyError, RecursionError):
        raise InputError(f"{flag} gives its adapter no name. Write it as name=path.") from None


def _parse(arguments: Sequence[str]) -> Iterator[FlagUse]:
    starts = [(index, match) for index, word in enumerate(arguments) if (match := _FLAG.fullmatch(word))]
    ends = [*(index for index, _ in starts[1:]), len(arguments)]
    for (index, match), end in zip(starts, ends, strict=False):
        yield FlagUse(match[1].replace("_", "-"), match[2], [*filter(None, [match[3]]), *arguments[index + 1 : end]])


def _joins_flag_and_value(argument: str) -> bool:
    """Whether it is like "--dtype half", which would pass for the value of the flag before it."""
    words = argument.split()
    return bool(words and _FLAG.fullmatch(words[0]) and not _FLAG.fullmatch(argument))


def _matches(flag: str, flags: str, may_be_short: bool = False) -> bool:
    """Whether `flag` is one of `flags`, its `--no-` form, or, if allowed, an abbreviation."""
    positive = flag.replace("--no-", "--", 1)
    return any(
        fnmatchcase(flag, each)
        or fnmatchcase(positive, each)
        or (may_be_short and flag[1] == "-" and each.startswith(flag))
        for each in flags.split()
    )
