"""Reads the flags in `engine_args` and `infra_args`, and refuses those that don't belong there."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

import msgspec

from owed_loaders.errors import InputError
from owed_runner.sweep.model_section import ModelSection

# The reasons why a user may not set a flag, to end an error message.
ADDRESS = "owed chooses how the engine is reached. Remove it"
NAME = "owed chooses the served name. Remove it"
WEIGHTS = "the weights are those that model and revision name. Use those keys"
GPUS = "that follows from gpus. Use that key"

_FLAG = re.compile(r"(--?[A-Za-z][\w-]*)(?:\.[^=\s]*)?(?:=(.*))?", re.DOTALL)


class Flags(msgspec.Struct, frozen=True):
    """The flags of one engine that need checking. Each string lists flags with spaces between, and may hold `*`."""

    owned: Mapping[str, str]
    """Flags that owed sets or depends on, which the user may not set, each with the reason."""
    affect_answers: str
    """Flags that change what the model says. They are refused in `infra_args`, which is in no key."""
    context: str = ""
    """Flags that `context_length` sets, which are refused if the section has that too."""
    abbreviates: bool = False
    """Whether the engine accepts a prefix of a flag, as argparse does."""

    def check(self, section: ModelSection) -> None:
        owned = (
            {**self.owned, self.context: "context_length does too. Keep one"} if section.context_length else self.owned
        )
        for field, arguments in (("engine_args", section.engine_args), ("infra_args", section.infra_args)):
            for flag, _ in _parse(arguments):
                # A whole flag, such as --tokenizer, is never short for a longer one.
                may_be_short = self.abbreviates and flag not in self.affect_answers.split()
                for flags, reason in owned.items():
                    if _matches(flag, flags, may_be_short):
                        raise InputError(f"{field} sets {flag}, but {reason}.")
                if field == "infra_args" and _matches(flag, self.affect_answers, may_be_short):
                    raise InputError(
                        f"infra_args sets {flag}, which changes answers, and infra_args is in no key. "
                        "Move it to engine_args."
                    )


def values(section: ModelSection, flags: str) -> list[str] | None:
    """The words that follow the last use of any of these flags, or None if there is none."""
    uses = [words for flag, words in _parse([*section.engine_args, *section.infra_args]) if flag in flags.split()]
    return uses[-1] if uses else None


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
    except (ValueError, KeyError):
        raise InputError(f"{flag} gives its adapter no name. Write it as name=path.") from None


def _parse(arguments: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each flag with its values. `--a_b=1` and `--a-b.key 1` both count as `--a-b`."""
    starts = [(index, match) for index, word in enumerate(arguments) if (match := _FLAG.fullmatch(word))]
    ends = [*(index for index, _ in starts[1:]), len(arguments)]
    for (index, match), end in zip(starts, ends, strict=False):
        yield match[1].replace("_", "-"), [*filter(None, [match[2]]), *arguments[index + 1 : end]]


def _matches(flag: str, flags: str, may_be_short: bool) -> bool:
    """Whether `flag` is one of `flags`, its `--no-` form, or, if allowed, an abbreviation."""
    positive = flag.replace("--no-", "--", 1)
    return any(
        fnmatchcase(flag, each)
        or fnmatchcase(positive, each)
        or (may_be_short and flag[1] == "-" and each.startswith(flag))
        for each in flags.split()
    )
