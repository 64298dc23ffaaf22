"""The `[slurm]` table of a sweep, which docs/slurm.md describes key by key."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from owed_runner.sweep.environment import SECRET_NAME
from owed_runner.sweep.section import Count, OrWrittenAs, Section, Text, one_or_a_list

_FLAG = re.compile(r"(--[a-z][a-z-]*)(?:(?:=| +)(.*))?|(-[A-Za-z])[= ]*(.+)?")
_LITERAL_ASSIGNMENT = re.compile(r"""(\w+)=["']?[^\s"'$`,;]""")
_LITERAL_PASSWORD = re.compile(r"://[^/@:\s]*:[^$/@\s][^/@\s]*@")
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}
RESERVED_FLAGS = {
    "-p --partition": "Set slurm.partition",
    "-A --account": "Set slurm.account",
    "-q --qos": "Set slurm.qos",
    "-t --time": "Set slurm.time",
    "-N --nodes -n --ntasks --ntasks-per-node --ntasks-per-gpu -G --gpus --gpus-per-node --gpus-per-task "
    "--gpus-per-socket": "The plan sizes the job. Set slurm.gpus_per_node, slurm.max_gpus or a model's gpu_type",
    "-J --job-name --comment -o --output -e --error --open-mode -M --clusters": "owed finds and follows its job by it",
    "--signal --no-requeue": "The job must be able to save and be requeued",
    "-a --array --wrap -W --wait --test-only -Q --quiet": "owed submits one batch script, and needs its id at once",
}
"""The flags that `sbatch` may not hold, with the advice for each."""


def split_flag(flag: str) -> tuple[str, str | None]:
    """The name and value of one of sbatch's flags, written as `--mem=64G`, `--mem 64G` or `-C a100`."""
    if not (flag.isprintable() and (match := _FLAG.fullmatch(flag.strip()))):
        raise ValueError('must be one flag with its value, like "--mem=64G"')
    return (match[1], match[2]) if match[1] else (match[3], match[4])


def _checked_flag(flag: str) -> str:
    name, value = split_flag(flag)
    if name == "--gres" and re.search(r"(^|,)(gres[:/])?gpu\b", value or ""):
        name = "--gpus"
    for names, advice in RESERVED_FLAGS.items():
        if name in names.split():
            raise ValueError(f"can't be {split_flag(flag)[0]}. {advice}")
    return flag


def _without_secret(line: str) -> str:
    named = [name for name in _LITERAL_ASSIGNMENT.findall(line) if SECRET_NAME.search(name)]
    if named or _LITERAL_PASSWORD.search(line):
        raise ValueError(
            f"holds {f'the value of {named[0]}' if named else 'a password'}, which the job's script would show. "
            "Export it before you submit, or have `setup` read it from a file"
        )
    return line


def minutes_in(value: str) -> int:
    """A time limit in whole minutes, from any form that sbatch takes, or from one like "12h"."""
    if match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd])", value):
        seconds = round(float(match[1]) * _SECONDS_IN[match[2]])
    elif match := re.fullmatch(r"(\d{1,9})-(\d+)(?::(\d+)(?::(\d+))?)?", value):
        seconds = sum(int(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
    elif match := re.fullmatch(r"(?:(\d{1,9}):(?=\d+:))?(\d+)(?::(\d+))?", value):
        seconds = sum(int(part or 0) * unit for part, unit in zip(match.groups(), (3600, 60, 1), strict=True))
    else:
        raise ValueError('must be like "04:00:00", "2-00:00:00" or "12h", or a number of minutes')
    return -(-seconds // 60)


def _parse_time(value: object) -> object:
    return minutes_in(value) if isinstance(value, str) else value


def _checked_name(name: str) -> str:
    if not name.isprintable():
        raise ValueError("must be one line of printable text")
    return name


Name = Annotated[Text, AfterValidator(_checked_name)]
ScriptText = Annotated[str, AfterValidator(_without_secret)]
Flags = list[Annotated[ScriptText, AfterValidator(_checked_flag)]]


class SlurmSection(Section):
    """Where `owed submit` queues a job on Slurm, and what the job asks for.

    The fields, in this order and with these defaults, are part of the settings digest that a submitted job carries.
    """

    partition: Name | None = None
    cpu_partition: Name | None = None
    account: Name | None = None
    qos: Name | None = None
    time: Annotated[int, BeforeValidator(_parse_time), Field(ge=1, lt=2**31), OrWrittenAs(str)] | None = None
    """In minutes, for each start."""

    gpus_per_node: Annotated[int, Field(ge=0, le=1024)] | None = None
    max_gpus: Annotated[int, Field(ge=0)] | None = None
    cpus: Count | None = None
    cpus_per_gpu: Count | None = None

    setup: Annotated[list[ScriptText], BeforeValidator(one_or_a_list), OrWrittenAs(str)] = []
    python: Name | None = None
    sbatch: Flags = []
    gpu_sbatch: Flags = []
    retries: Annotated[int, Field(ge=0, le=10_000)] = 2
