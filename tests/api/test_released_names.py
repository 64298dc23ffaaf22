"""Whatever a release made public stays: names may be added, but never removed or renamed.

released_names.json lists the parts of each released function, class and command. To record a new release, run this file
with that release's Python, and save what it prints over the JSON file.
"""

import importlib
import inspect
import json
import sys
import typing
from pathlib import Path

import pytest
import typer

import owed
from owed.cli import app_with
from owed_runner.plugins.model_client import ModelClient

RELEASED = json.loads(Path(__file__).with_name("released_names.json").read_text())
# Names that annotations give as strings, and that their own modules lack at run time.
FORWARD_REFERENCES = {"Json": object, "Mapping": dict, "Sequence": list, "ModelClient": ModelClient}
# `Options.select` takes a resolved sweep, which no public function returns, so no caller depends on its name.
INTERNAL = {"select(1:matrix)"}


def is_ours(thing):
    return inspect.isclass(thing) and thing.__module__.startswith("owed")


def parameters(function):
    """Each parameter with its kind and default. A positional one has its position, and `**flags` lists its keys."""
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        if parameter.kind is parameter.VAR_KEYWORD:
            for keywords in typing.get_args(parameter.annotation):
                yield from (f"**{key}" for key in keywords.__annotations__)
        elif parameter.kind is parameter.KEYWORD_ONLY:
            yield f"{parameter.name}{default}"
        else:
            yield f"{position}:{parameter.name}{'/' * (parameter.kind is parameter.POSITIONAL_ONLY)}{default}"


def classes_in(hint):
    if is_ours(hint):
        yield hint
    for inner in typing.get_args(hint):
        yield from classes_in(inner)


def members(cls, outer=()):
    """A class's fields, properties and methods. A nested class's go by their path, since its own name is not public."""
    for name, hint in typing.get_type_hints(cls, localns=FORWARD_REFERENCES).items():
        if not name.startswith("_"):
            yield name
            for nested in classes_in(hint):
                if nested not in (cls, *outer):
                    yield from (f"{name}.{member}" for member in members(nested, (*outer, cls)))
    for base in filter(is_ours, cls.__mro__):
        for name, value in vars(base).items():
            if not name.startswith("_"):
                yield name
                if inspect.isfunction(value):
                    yield from (f"{name}({parameter})" for parameter in parameters(value) if parameter != "0:self")


def flags(command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield from (f"{position}:{argument.name}" for position, argument in enumerate(arguments))
    yield from (flag for option in command.params if option not in arguments for flag in option.opts)
    for name, subcommand in getattr(command, "commands", {}).items():
        yield name
        yield from (f"{name}.{flag}" for flag in flags(subcommand))


def parts_of(name):
    """The public parts of a dotted Python name, or of a command such as `owed run`."""
    if name.startswith("owed "):
        command = typer.main.get_command(app_with())
        return set(flags(command.commands[name.removeprefix("owed ")]))
    module, _, attribute = name.rpartition(".")
    thing = getattr(importlib.import_module(module), attribute)
    return set(members(thing) if is_ours(thing) else parameters(thing) if inspect.isfunction(thing) else ())


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_name_keeps_all_its_parts(name):
    assert set(RELEASED[name].split()) - parts_of(name) - INTERNAL == set()


def test_every_released_name_is_still_exported():
    for module in (owed, importlib.import_module("owed.api")):
        released = {name.rpartition(".")[2] for name in RELEASED if name.rpartition(".")[0] == module.__name__}
        assert released - set(module.__all__) == set()


def test_the_program_keeps_its_version_flag():
    assert "--version" in flags(typer.main.get_command(app_with()))


if __name__ == "__main__":
    commands = typer.main.get_command(app_with()).commands
    names = {*RELEASED, *(f"owed.{name}" for name in owed.__all__), *(f"owed {name}" for name in commands)}
    json.dump({name: " ".join(sorted(parts_of(name))) for name in sorted(names)}, sys.stdout, indent=2)
    print()
