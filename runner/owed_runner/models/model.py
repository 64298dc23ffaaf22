"""A model of the sweep: its identity, which is in its keys, and its infrastructure, which is not."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from owed_loaders.errors import InputError, suggest
from owed_loaders.rows import Json
from owed_runner.models import command_files, weights
from owed_runner.models.engines import ENGINES
from owed_runner.models.engines.base import MODEL, PORT, Engine
from owed_runner.models.serving import Launch, Serving
from owed_runner.plugins.files import File, digests
from owed_runner.sweep import environment
from owed_runner.sweep.file import Sweep
from owed_runner.sweep.schema import ModelSection, PinSection
from owed_runner.sweep.validation import dotted, within

_CONCURRENCY = 64
_PASSED_ON = ("OMP_NUM_THREADS",)
"""Ray sets these in its workers, so an engine gets the driver's values."""
_SECRET_IN_URL = re.compile(r"://[^/@:]*:(?!\$\{)[^/@]+@|[?&][\w-]*(key|token|secret|sig)=(?!\$\{)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    section: ModelSection
    folder: Path
    files: tuple[File, ...] = ()
    weights: PinSection | None = None

    @property
    def engine(self) -> Engine | None:
        return ENGINES[self.section.engine] if self.section.engine else None

    @property
    def gpus(self) -> int:
        if self.engine is None:
            return 0
        return self.engine.gpus if self.section.gpus is None else self.section.gpus

    @property
    def concurrency(self) -> int:
        own = self.engine.concurrency if self.engine else None
        return self.section.concurrency or (own(self.section) if own else _CONCURRENCY)

    def replicas_for(self, calls: int) -> int:
        return min(self.section.replicas, -(-calls // self.concurrency))

    @cached_property
    def identity(self) -> dict[str, Json]:
        section, pin = self.section, self.weights
        parts: dict[str, Json] = {
            "model": None if pin and pin.fingerprint else section.model,
            "revision": section.revision,
            "weights": (pin.commit or pin.fingerprint) if pin else None,
            "engine": section.engine,
            "command": command_files.portable(section.command or (), self.folder),
            "engine_args": command_files.portable(section.engine_args, self.folder),
            "files": digests(self.files),
            # Two servers may both call their model "default".
            "name": self.name if section.base_url else None,
        }
        return {key: value for key, value in parts.items() if value}

    def infrastructure(self) -> dict[str, Json]:
        written = self.section.model_dump(include={"replicas", "infra_args", "max_infra_retries", "infra_backoff"})
        return {**written, "gpus": self.gpus, "concurrency": self.concurrency, "base_url": self._storable_url()}

    def secrets(self) -> dict[str, str]:
        """The names of the environment's values that this model uses, by value."""
        names = [*environment.referenced(self.section.base_url or ""), self.section.api_key_env or ""]
        return {os.environ[name].strip(): name for name in names if os.environ.get(name)}

    def check_sampling(self, sampling: Mapping[str, Json]) -> None:
        if self.engine and (ignored := sorted(self.engine.ignores(self.section) & sampling.keys())):
            raise InputError(f'sampling sets "{ignored[0]}", which {self.section.engine} would ignore. Remove it.')

    def base_url(self) -> str | None:
        if self.section.base_url is None:
            return None
        with within(dotted(["models", self.name, "base_url"])):
            url = environment.expand(self.section.base_url).strip()
            if not _is_http(url):
                raise InputError(f'"{self.section.base_url}" must be a URL like "https://host/v1".')
        return url

    def api_key(self) -> str | None:
        if (name := self.section.api_key_env) is None:
            return None
        key, field = os.environ.get(name, "").strip(), dotted(["models", self.name, "api_key_env"])
        if not key:
            raise InputError(f"{field} names {name}, which is not set in the environment. Export it, and run again.")
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{field} names {name}, which holds characters that no key has. Set it again.")
        return key

    def serving(self) -> Serving:
        """Reads the environment, so it is for a model that is owed calls."""
        section, launch, served_name = self.section, None, self.section.model
        if self.engine and section.engine:
            arguments = {
                key: self._runnable(getattr(section, key) or ()) for key in ("command", "engine_args", "infra_args")
            }
            settled = section.model_copy(update={**arguments, "executable": self.executable})
            invocation = self.engine.invocation(settled, self.weights, self.gpus)
            served_name = invocation.served_name
            launch = Launch(
                section.engine,
                (*invocation.command, *settled.engine_args, *settled.infra_args),
                self.files + self.infra_files,
                self.gpus,
                section.startup_timeout,
                dict(self.engine.environment) | {key: os.environ[key] for key in _PASSED_ON if key in os.environ},
                self.weights,
            )
        retries = (section.max_infra_retries, section.infra_backoff)
        return Serving(served_name, self.concurrency, *retries, launch, self.base_url(), self.api_key(), self.secrets())

    @property
    def executable(self) -> list[str]:
        """With a relative program made absolute, since it belongs to an environment and is not copied."""
        return [
            os.path.normpath(self.folder / os.path.expanduser(word)) if "/" in word and not position else word
            for position, word in enumerate(self.section.executable)
        ]

    def _runnable(self, arguments: Sequence[str]) -> list[str]:
        model = self.weights.folder if self.weights and self.weights.folder else self.section.model
        return [each.replace(MODEL, model) for each in command_files.runnable(arguments, self.folder)]

    @cached_property
    def infra_files(self) -> tuple[File, ...]:
        """Files that `infra_args` name: needed at the start, and in no key."""
        return command_files.covered_files(self.section.infra_args, (), self.folder)

    def _storable_url(self) -> str | None:
        """As written. What the environment fills in may be secret, so a short hash of it shows a change."""
        written = self.section.base_url
        if written is None or not (names := environment.referenced(written)):
            return written
        if not all(os.environ.get(name) for name in names):
            return None
        return f"{written} (#{hashlib.sha256(environment.expand(written).encode()).hexdigest()[:4]})"


def load_model(name: str, sweep: Sweep, recorded: Sequence[PinSection]) -> Model:
    section, folder = sweep.section.models[name], sweep.folder
    with within(dotted(["models", name])):
        _check(section)
        if section.engine is None:
            return Model(name, section, folder)
        files = command_files.covered_files(
            [*(section.command or ()), *section.engine_args], section.depends_on, folder
        )
        if section.command and "/" in (program := section.command[0]):
            _check_program(program, folder, files)
        if not ENGINES[section.engine].loads_weights:
            return Model(name, section, folder, files)
        carried = (pin for pin in sweep.section.pins if (pin.model, pin.revision) == (section.model, section.revision))
        pin = next(carried, None) or weights.resolve(section.model, section.revision, folder, recorded)
        return Model(name, section, folder, files, pin)


def _check(section: ModelSection) -> None:
    if section.engine and section.engine not in ENGINES:
        raise InputError(f'"{section.engine}" is not a known engine. {suggest(section.engine, ENGINES)}')
    arguments = [*(section.command or ()), *section.engine_args, *section.infra_args]
    if section.command and not any(PORT in argument for argument in arguments):
        raise InputError(f'command must pass "{PORT}" to the program, which is how it learns where to listen.')
    if section.base_url and _SECRET_IN_URL.search(section.base_url):
        raise InputError("base_url holds a secret, which would be stored with the run. Write ${NAME} in its place.")
    if section.api_key_env and not re.fullmatch(r"[A-Za-z_]\w*", section.api_key_env):
        raise InputError("api_key_env must be the name of an environment variable, and never the key itself.")


def _check_program(program: str, folder: Path, files: Sequence[File]) -> None:
    """A program in the sweep's folder is checked here. Any other may exist only on the nodes that run it."""
    relative = os.path.relpath(folder / program, folder)
    file = next((file for file in files if file.path == relative), None)
    if file and not file.executable:
        raise InputError(f"command starts {program}, which is not executable. Run: chmod +x {program}")
    if program.startswith("./") and "/" not in relative and file is None:
        raise InputError(f"command starts {program}, which is not in {folder}. Correct its path.")


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
