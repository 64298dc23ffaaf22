"""Reading the flags in `engine_args` and `infra_args`, and refusing those that don't belong there."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

import msgspec

from owed_loaders.errors import InputError
from owed_runner.sweep.model_section import ModelSection

ADDRESS = "owed chooses how the engine is reached. Remove it"
NAME = "owed chooses the served name. Remove it"
WEIGHTS = "the weights are those that model and revision name. Use those keys"
GPUS = "that follows from gpus. Use that key"

_FLAG = re.compile(r"(--?[A-Za-z][\w-]*)(?:\.[^=\s]*)?(?:=(.*))?", re.DOTALL)


class Flags(msgspec.Struct, frozen=True):
    """Flags are written with spaces between them, and may hold `*`."""

    owned: Mapping[str, str]
    """Those that owed sets or depends on, each with the reason."""
    answers: str
    """Those that change what the model says."""
    context: str = ""
    """Those that `context_length` sets."""
    abbreviates: bool = False
    """Whether the engine takes the start of a flag for all of it, as argparse does."""

    def check(self, section: ModelSection) -> None:
        owned = (
            {**self.owned, self.context: "context_length does too. Keep one"} if section.context_length else self.owned
        )
        for field, arguments in (("engine_args", section.engine_args), ("infra_args", section.infra_args)):
            for flag, _ in _parsed(arguments):
                # A whole flag, such as --tokenizer, is never short for a longer one.
                short = self.abbreviates and flag not in self.answers.split()
                for flags, reason in owned.items():
                    if _among(flag, flags, short):
                        raise InputError(f"{field} sets {flag}, but {reason}.")
                if field == "infra_args" and _among(flag, self.answers, short):
                    raise InputError(
                        f"infra_args sets {flag}, which changes answers, and infra_args is in no key. "
                        "Move it to engine_args."
                    )


def values(section: ModelSection, flags: str) -> list[str] | None:
    """The words that follow the last use of any of these flags, or None if there is none."""
    uses = [words for flag, words in _parsed([*section.engine_args, *section.infra_args]) if flag in flags.split()]
    return uses[-1] if uses else None


def tensor_parallel(section: ModelSection, gpus: int, *others: str) -> int:
    """The GPUs that are left to one copy of one stage, given the flags of the other kinds of parallelism."""
    left = max(gpus, 1)
    for flags in others:
        if (words := values(section, flags)) is None:
            continue
        size = "".join(words)
        if not size.isdecimal() or not int(size) or left % int(size):
            raise InputError(f'{flags.split()[0]} is "{size}", which does not divide gpus = {gpus}. Correct one.')
        left //= int(size)
    return left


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


def _parsed(arguments: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each flag with its values. `--a_b=1` and `--a-b.key 1` are both `--a-b`."""
    starts = [(index, match) for index, word in enumerate(arguments) if (match := _FLAG.fullmatch(word))]
    ends = [*(index for index, _ in starts[1:]), len(arguments)]
    for (index, match), end in zip(starts, ends, strict=False):
        yield match[1].replace("_", "-"), [*filter(None, [match[2]]), *arguments[index + 1 : end]]


def _among(flag: str, flags: str, short: bool) -> bool:
    positive = flag.replace("--no-", "--", 1)
    return any(
        fnmatchcase(flag, each) or fnmatchcase(positive, each) or (short and flag[1] == "-" and each.startswith(flag))
        for each in flags.split()
    )
