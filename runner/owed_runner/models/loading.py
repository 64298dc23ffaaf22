"""Turns the sweep's `[models.…]` sections into models, checking each and resolving its weights.

One section can make several models. A glob in `model` makes a family, with a model for each checkpoint that it matches,
and `matrix` makes a model for each combination of sampling values.
"""

import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from owed_loaders.errors import InputError, suggest
from owed_runner.models import command_files, weights
from owed_runner.models.engines import ENGINES
from owed_runner.models.engines.base import PORT
from owed_runner.models.family import EarlierMembers, current_members, in_order, is_family, retired_members
from owed_runner.models.model import Model
from owed_runner.plugins.files import File
from owed_runner.records.digests import settings_digest
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.limits import MAX_MODELS, check_total, combinations
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import PinSection
from owed_runner.sweep.section import dotted, validated, within

_SECRET_IN_URL = re.compile(r"://[^/@:]*:(?!\$\{)[^/@]+@|[?&][\w-]*(key|token|secret|sig)=(?!\$\{)", re.IGNORECASE)
_SECRET_HEADER = re.compile(r"authorization|api[-_]?key|token|secret|cookie", re.IGNORECASE)
_WEIGHT_FILES = ("config.json", "*.safetensors", "*.gguf", "*.bin", "*.pt", "*.pth")


def load_models(
    sweep: Sweep,
    recorded: Sequence[PinSection],
    also_likelihoods: Sequence[str] = (),
    members: EarlierMembers | None = None,
) -> dict[str, Model]:
    """The sweep's models, by name. `recorded` holds the weights that earlier attempts resolved, latest first.

    `also_likelihoods` names the benchmarks that ask for log-likelihoods though their sections don't say so. With
    the run's earlier `members`, a family also has those that are retired.
    """
    models: dict[str, Model] = {}
    for name, section in sweep.section.models.items():
        with within(dotted(["models", name])):
            _check_section(section)
            likelihoods = _is_asked_for_likelihoods(name, sweep, also_likelihoods)
            for model in _models_of(name, sweep, recorded, len(models), likelihoods, members or EarlierMembers()):
                if model.name in models:
                    raise InputError(f'it makes a second model named "{model.name}". Rename one, or remove a value.')
                models[model.name] = model
    check_renames(list(models.values()))
    return models


def check_renames(models: Sequence[Model]) -> None:
    """Refuse a `renamed_from` that would let two sections take each other's answers, as after copying a section.

    Sections may share an identity if they sample the same endpoint differently, like the parts of a split matrix.
    """
    first_of_section = {model.origin: model for model in reversed(models) if model.section.base_url}
    for renamed, other in itertools.permutations(first_of_section.values(), 2):
        if not renamed.section.renamed_from or renamed.identity != other.identity:
            continue
        own, others = (
            {settings_digest(model.section.sampling) for model in models if model.origin == each.origin}
            for each in (renamed, other)
        )
        if renamed.section.base_url != other.section.base_url or own & others:
            raise InputError(
                f"{renamed.field('renamed_from')} makes it the same model as {dotted(['models', other.origin])}, so "
                f"each would take the other's answers. Only the section that was "
                f'"{renamed.section.renamed_from}" may have that name: remove renamed_from, or rename the other.'
            )


def _models_of(
    name: str, sweep: Sweep, recorded: Sequence[PinSection], earlier: int, likelihoods: bool, members: EarlierMembers
) -> Iterator[Model]:
    """The models of one section. `earlier` is the number of models that the sections before it made."""
    section, folder = sweep.section.models[name], sweep.folder
    section = section.model_copy(
        update={"infra_exceptions": [*sweep.section.infra_exceptions, *section.infra_exceptions]}
    )
    family = section.model if is_family(section, folder) else None
    paths, retired = {name: section.model}, {}
    if family:
        found = current_members(section, folder, sweep.section.pins, recorded, members)
        retired = {
            f"{name}/{label}": pin for label, pin in retired_members(name, section, folder, found, members).items()
        }
        paths = {f"{name}/{label}": path for label, path in found.items()}
        paths |= {server: pin.model for server, pin in retired.items()}
    if not sweep.bundle:
        total = earlier + (len(paths) - len(retired)) * combinations(section.matrix.values())
        check_total(total, MAX_MODELS, "models or more", "Take fewer checkpoints with latest, or shorten the matrix.")
    files = _files_of(section, folder) if section.engine else ()
    agent = None
    if section.agent:
        agent = sweep.load_code(section.agent.function, [*section.agent.depends_on, *section.depends_on])
    for server in in_order(paths) if retired else paths:
        member = section.model_copy(update={"model": paths[server]})
        pin = retired.get(server) or _weights_of(member, sweep, recorded)
        pin = pin and pin.model_copy(update={"family": family})
        is_timed = _is_timed(name, sweep)
        for label, combination in _combinations(member):
            own_name = f"{server}/{label}" if label else server
            yield Model(
                own_name, combination, name, server, folder, files, pin, agent, likelihoods, is_timed, server in retired
            )


def _is_asked_for_likelihoods(section_name: str, sweep: Sweep, also: Sequence[str]) -> bool:
    return any(
        f"{listed}/".startswith(f"{section_name}/")
        for name, benchmark in sweep.section.benchmarks.items()
        if benchmark.likelihood or name in also
        for listed in benchmark.models or [section_name]
    )


def _is_timed(section_name: str, sweep: Sweep) -> bool:
    """A judge's calls always have a timeout. A benchmark's and a proposer's have one if the sweep says so."""
    tune = sweep.section.tune
    timed: list[object] = [tune.proposer] if tune and tune.proposer_timeout else []
    for benchmark in sweep.section.benchmarks.values():
        if benchmark.timeout and benchmark.generates_text:
            timed += benchmark.models or [section_name]
        judges = [each for each in benchmark.graders or () if each.traits.calls_model]
        timed += [(each.model_extra or {}).get("model") for each in judges]
        timed += [benchmark.extract_fallback] if benchmark.extract_fallback else []
    return any(f"{listed}/".startswith(f"{section_name}/") for listed in timed)


def _combinations(section: ModelSection) -> Iterator[tuple[str, ModelSection]]:
    """Each combination of the section's `matrix`: its label, and the section with those sampling values."""
    if not section.matrix:
        yield "", section
        return
    shared = section.model_dump(exclude_unset=True)
    for values in itertools.product(*section.matrix.values()):
        chosen = dict(zip(section.matrix, values, strict=True))
        written = shared | {"sampling": section.sampling | chosen, "matrix": {}}
        label = ",".join(
            f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in chosen.items()
        )
        yield label, validated(ModelSection, written)


def _files_of(section: ModelSection, folder: Path) -> tuple[File, ...]:
    """The files that the engine's command line covers.

    The weights are fingerprinted and not copied, so an argument that names them is left out.
    """
    arguments = [each for each in (*(section.command or ()), *section.engine_args) if each != section.model]
    files = command_files.covered_files(arguments, section.depends_on, folder)
    if section.command and "/" in (program := section.command[0]):
        # A program in the sweep's folder is checked here. Any other may exist only on the nodes that run it.
        relative = os.path.relpath(folder / program, folder)
        file = next((file for file in files if file.path == relative), None)
        if file and not file.executable:
            raise InputError(f"command starts {program}, which is not executable. Run: chmod +x {program}")
        if program.startswith("./") and "/" not in relative and file is None:
            raise InputError(f"command starts {program}, which is not in {folder}. Correct its path.")
    return files


def _weights_of(section: ModelSection, sweep: Sweep, recorded: Sequence[PinSection]) -> PinSection | None:
    """The weights that an engine would load, if they can be known. A pin in the sweep itself comes first."""
    if section.engine is None:
        return None
    known = [
        pin
        for pin in (*sweep.section.pins, *recorded)
        if (pin.model, pin.revision) == (section.model, section.revision)
    ]
    if known and known[0] in sweep.section.pins:
        return known[0]
    if sweep.bundle:
        return None
    if ENGINES[section.engine].loads_weights or _names_weights(section.model, sweep.folder):
        return weights.resolve(section.model, section.revision, sweep.folder, recorded)
    return next((pin for pin in known if pin.fingerprint), None)


def _names_weights(model: str, folder: Path) -> bool:
    """Whether `model` is a path to weights.

    With a custom command it may be just a name, which by chance is also that of some folder.
    """
    path = folder / os.path.expanduser(model)
    if not os.path.isdir(path):
        return path.suffix == ".gguf" and os.path.isfile(path)
    return any(file.is_file() for pattern in (["*"] if "/" in model else _WEIGHT_FILES) for file in path.glob(pattern))


def _check_section(section: ModelSection) -> None:
    if section.engine and section.engine not in ENGINES:
        raise InputError(f'"{section.engine}" is not a known engine. {suggest(section.engine, ENGINES)}')
    if section.engine:
        ENGINES[section.engine].check(section)
    arguments = [*(section.command or ()), *section.engine_args, *section.infra_args]
    if section.command and not any(PORT in argument for argument in arguments):
        raise InputError(f'command must pass "{PORT}" to the program, which is how it learns where to listen.')
    for key in section.matrix.keys() & ModelSection.model_fields.keys():
        raise InputError(f"matrix takes sampling values, and {key} is not one. Write a section for each.")
    _check_for_secrets(section)


def _check_for_secrets(section: ModelSection) -> None:
    if section.base_url and _SECRET_IN_URL.search(section.base_url):
        raise InputError("base_url holds a secret, which would be stored with the run. Write ${NAME} in its place.")
    if section.api_key_env and not re.fullmatch(r"[A-Za-z_]\w*", section.api_key_env):
        raise InputError("api_key_env must be the name of an environment variable, and never the key itself.")
    for header, value in section.headers.items():
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", header):
            raise InputError(f"headers has {header!r}, which is no name for a header.")
        if _SECRET_HEADER.search(header) and "${" not in value:
            raise InputError(f"headers.{header} holds a secret, which would be stored. Write ${{NAME}} in its place.")
