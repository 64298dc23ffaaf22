"""One model of the sweep: its identity, which is part of its keys, and its infrastructure, which is not."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.models import command_files
from owed_runner.models.context_length import stated_in
from owed_runner.models.download import download_for
from owed_runner.models.engines import ENGINES
from owed_runner.models.engines.base import MODEL, Engine
from owed_runner.models.serving import Launch, Serving
from owed_runner.plugins.code import Code
from owed_runner.plugins.files import File, digests
from owed_runner.sweep import environment
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import PinSection
from owed_runner.sweep.section import dotted, within

_DEFAULT_CONCURRENCY = 64
_INHERITED_VARIABLES = ("OMP_NUM_THREADS",)
"""Ray overrides these in its workers, so an engine is given the driver's values."""
_INFRASTRUCTURE_KEYS = {
    *("replicas", "infra_args", "executable", "context_length", "served_by"),
    *("max_infra_retries", "infra_backoff"),
}


@dataclass(frozen=True, eq=False)
class Model:
    """A model that can be evaluated or asked to judge. loading.py makes one or several from each section."""

    name: str
    section: ModelSection
    """Its section, with one checkpoint in place of a glob, and one combination in place of a matrix."""
    origin: str
    """The name of its section in the sweep."""
    server: str
    """The name of its engine or endpoint. The combinations of a matrix share one."""
    folder: Path
    """The sweep's folder."""
    files: tuple[File, ...] = ()
    """The files that its command line and `depends_on` name, which are part of its identity."""
    weights: PinSection | None = None
    agent: Code | None = None
    likelihoods: bool = False
    """Whether a benchmark of the sweep asks its server for likelihoods."""
    is_timed: bool = False
    """Whether any of the replies that the sweep asks its server for has a timeout."""
    is_retired: bool = False
    """Whether it is a family's earlier checkpoint, whose stored answers are shown, and which is never called."""

    @property
    def is_served(self) -> bool:
        """Whether it has an engine or an endpoint. Only an agent can have neither."""
        return bool(self.section.engine or self.section.base_url)

    @property
    def names(self) -> tuple[str, str, str]:
        """The names that select it: its own, its server's and its section's."""
        return self.name, self.server, self.origin

    def matches_name(self, name: str) -> bool:
        """Whether `name` selects this model. The name of a family or a matrix selects all its models."""
        return name in self.names

    def field(self, key: str) -> str:
        """The dotted path of one of its keys in the sweep, for messages."""
        return dotted(["models", self.origin, key])

    @property
    def engine(self) -> Engine | None:
        return ENGINES[self.section.engine] if self.section.engine else None

    @property
    def engine_name(self) -> str | None:
        """The named engine that it launches, or that `served_by` declares."""
        return self.section.served_by or (None if self.section.engine == "command" else self.section.engine)

    @property
    def streams(self) -> bool:
        return self.engine_name is not None if self.section.stream is None else self.section.stream

    @property
    def gpus(self) -> int:
        """The GPUs that each replica takes."""
        if self.engine is None:
            return 0
        return self.engine.gpus if self.section.gpus is None else self.section.gpus

    @property
    def gpu_type(self) -> str | None:
        return self.section.gpu_type if self.gpus else None

    @property
    def concurrency(self) -> int:
        """The calls that each replica has in flight at once."""
        least = self.engine.likelihood_concurrency if self.engine and self.likelihoods else 0
        return self.section.concurrency or max(least, self._default_concurrency)

    @cached_property
    def _default_concurrency(self) -> int:
        engine = self.engine
        rule = engine and ((self.is_timed and engine.timed_concurrency) or engine.concurrency)
        return rule(self.located_section) if rule else _DEFAULT_CONCURRENCY

    @property
    def located_section(self) -> ModelSection:
        """Its section, with an `executable` that works from any folder."""
        return self.section.model_copy(update={"executable": self.executable})

    @property
    def context_length(self) -> int:
        return stated_in(self.section.context_length, self.section.infra_args)

    @property
    def base_concurrency(self) -> int:
        """How many calls make a replica worth starting, and how many of an agent's trials run at once per replica.

        An engine's hundreds of slots don't raise it: trials are processes, and a few hundred long replies still finish
        sooner on several replicas than on one.
        """
        return self.section.concurrency or min(self._default_concurrency, _DEFAULT_CONCURRENCY)

    @property
    def costs_money(self) -> bool:
        return bool(self.section.base_url or self.gpus)

    def replicas_for(self, calls: int) -> int:
        """How many replicas to start for this many calls: no more than they can keep busy."""
        return min(self.section.replicas, -(-calls // self.base_concurrency))

    def slots_for(self, calls: int, replicas: int) -> int:
        """How many of these calls one of the replicas should have in flight, so that it leaves the others a share."""
        return min(self.concurrency, max(self.base_concurrency, -(-calls // replicas)))

    @cached_property
    def identity(self) -> dict[str, Json]:
        """All about the model that shapes its answers, sampling aside. It is hashed into its keys."""
        section, pin = self.section, self.weights
        parts: dict[str, Json] = {
            "model": None if pin and pin.fingerprint else section.model,
            "revision": section.revision,
            "weights": (pin.commit or pin.fingerprint) if pin else None,
            "engine": section.engine,
            "command": self.portable(section.command or ()),
            "engine_args": self.portable(section.engine_args),
            "files": digests(self.files),
            "agent": self.agent.identity if self.agent else None,
            # Two servers may both call their model "default".
            "name": (section.renamed_from or self.server) if section.base_url else None,
        }
        return {key: value for key, value in parts.items() if value}

    def portable(self, arguments: Sequence[str]) -> list[str]:
        """Rewrite arguments so that they don't depend on where the sweep's folder or the weights are."""
        paths = (self.section.model, self.weights.folder) if self.weights and self.weights.folder else ()
        return command_files.portable([MODEL if each in paths else each for each in arguments], self.folder)

    @cached_property
    def infrastructure(self) -> dict[str, Json]:
        """The settings that are recorded with an attempt, and are in no key."""
        written = self.section.pick(_INFRASTRUCTURE_KEYS)
        return {**written, "gpus": self.gpus, "concurrency": self.concurrency, "base_url": self._storable_url()}

    def secrets(self) -> dict[str, str]:
        """The values that it takes from the environment, each mapped to its variable's name, for redacting."""
        return {os.environ[name].strip(): name for name in self.section.secret_names if os.environ.get(name)}

    def check_sampling(self, sampling: Mapping[str, Json]) -> None:
        if self.engine:
            self.engine.check_sampling(self.section, sampling)

    def check_prices(self) -> None:
        """Refuse `--max-cost` unless the model's GPUs or tokens have a price, which may be 0.

        An empty table means that all is free.
        """
        prices, needed = self.section.prices, {"gpu_hour"} if self.gpus else {"prompt", "completion"}
        written = prices.model_fields_set if prices else None
        if self.costs_money and (written is None or (written and written.isdisjoint(needed))):
            used, example = ("GPUs", "gpu_hour = 2.5") if self.gpus else ("tokens", "prompt = 0.4, completion = 1.6")
            raise InputError(
                f"--max-cost needs {self.field('prices')}. Add prices = {{ {example} }}, or 0 if its {used} are free."
            )

    def base_url(self) -> str | None:
        """The endpoint's URL with environment variables filled in, or None if it has no endpoint."""
        if self.section.base_url is None:
            return None
        with within(self.field("base_url")):
            url = environment.expand(self.section.base_url).strip()
            if not _is_http(url):
                raise InputError(f'"{self.section.base_url}" must be a URL like "https://host/v1".')
        return url

    def credentials(self) -> tuple[str | None, dict[str, str]]:
        """Its API key and its own headers, from the environment. Raises InputError if one is missing or unusable."""
        with within(self.field("headers")):
            headers = {name: environment.expand(value).strip() for name, value in self.section.headers.items()}
        name = self.section.api_key_env
        if not (key := os.environ.get(name or "", "").strip() or None) and name is not None:
            where = self.field("api_key_env")
            raise InputError(f"{where} names {name}, which is not set in the environment. Export it, and run again.")
        for header, value in ({"Authorization": key or ""} | headers).items():
            if not (value.isascii() and value.isprintable()):
                where = self.field("headers" if header in headers else "api_key_env")
                raise InputError(f"{where} gives {header} characters that a header can't hold. Set it again.")
        return key, headers

    def serving(self) -> Serving:
        """How to reach or launch it. This reads the environment, so call it only for a model that is owed calls."""
        served_name, launch = self._launch() if self.engine else (self.section.model, None)
        section = self.section
        return Serving(
            served_name,
            self.concurrency,
            section.max_infra_retries,
            section.infra_backoff,
            launch,
            self.base_url(),
            *self.credentials(),
            self.secrets(),
            # Replicas don't talk to each other, so each gets an equal share.
            requests_per_minute=(section.requests_per_minute or 0) / section.replicas,
            tokens_per_minute=(section.tokens_per_minute or 0) / section.replicas,
            infra_exceptions=tuple(section.infra_exceptions),
            final_errors=tuple(section.final_errors),
            accept_finish_reasons=tuple(section.accept_finish_reasons),
            bills_prompt_tokens=bool(section.base_url and section.prices and section.prices.prompt),
            stream=self.streams,
            context_length=self.context_length,
            starts_in_reasoning=section.starts_in_reasoning,
            stall_timeout=section.stall_timeout,
            served_by=section.served_by,
        )

    @property
    def executable(self) -> list[str]:
        """Its `executable`, with a relative program made absolute.

        The program belongs to an environment, so it is not copied with the covered files.
        """
        return [
            os.path.normpath(self.folder / os.path.expanduser(word)) if "/" in word and not position else word
            for position, word in enumerate(self.section.executable)
        ]

    @cached_property
    def untracked_files(self) -> list[str]:
        """The files that its command line seems to read, but that are not part of its identity."""
        arguments = [*(self.section.command or ()), *self.section.engine_args]
        weights = filter(None, [self.section.model, self.weights.folder if self.weights else None])
        return command_files.untracked_files(arguments, self.files, weights, self.folder)

    @cached_property
    def infra_files(self) -> tuple[File, ...]:
        """The files that `infra_args` name. The engine needs them to start, but they are in no key."""
        return command_files.covered_files(self.section.infra_args, (), self.folder)

    def _launch(self) -> tuple[str, Launch]:
        """The name that the engine serves the model under, and how to start the engine."""
        assert self.engine is not None
        section, path = self.section, (self.weights and self.weights.folder) or self.section.model
        arguments = {
            key: [each.replace(MODEL, path) for each in command_files.runnable(self.portable(written), self.folder)]
            for key in ("command", "engine_args", "infra_args")
            if (written := getattr(section, key))
        }
        resolved = section.model_copy(
            update={**arguments, "executable": self.executable, "concurrency": self.concurrency}
        )
        invocation = self.engine.invocation(resolved, self.weights, self.gpus)
        command = (*invocation.command, *resolved.engine_args, *resolved.infra_args)
        variables = dict(self.engine.environment)
        if self.engine.batch_size_variable:
            variables[self.engine.batch_size_variable] = str(self.base_concurrency)
        return invocation.served_name, Launch(
            str(section.engine),
            command,
            self.files + self.infra_files,
            self.gpus,
            section.startup_timeout,
            variables | {key: os.environ[key] for key in _INHERITED_VARIABLES if key in os.environ},
            self.weights,
            # Reserving a core makes a family on the CPU take turns, and not load every checkpoint at once.
            cpus=int(self.engine.loads_weights and not self.gpus),
            download=download_for(resolved, self.engine, self.weights) if self.gpus else None,
            send_seed=section.send_seed and not self.engine.seeds_at_launch(command),
            likelihoods=self.likelihoods,
            engine_args=tuple(section.engine_args),
            gpu_type=self.gpu_type,
        )

    def _storable_url(self) -> str | None:
        """`base_url` as written. What the environment fills in may be secret, so only a short hash shows a change."""
        written = self.section.base_url
        if written is None or not (names := environment.referenced(written)):
            return written
        if not all(os.environ.get(name) for name in names):
            return None
        return f"{written} (#{hashlib.sha256(environment.expand(written).encode()).hexdigest()[:4]})"


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
