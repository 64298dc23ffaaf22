"""How to reach or launch a model. This is all that a replica needs to know, and none of it is part of a key."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from owed_runner.models.context_length import UNSTATED
from owed_runner.plugins.files import File
from owed_runner.sweep.schema import PinSection


class Download(msgspec.Struct, frozen=True):
    """Weights to download from the hub before a replica takes its GPUs."""

    model: str
    commit: str
    formats: tuple[str, ...]
    """Patterns for the weights' files. The first that matches any file is used."""
    cache: str | None = None
    """The folder that the engine downloads to, if it is not the usual cache."""

    @property
    def repository(self) -> str:
        return self.model.partition(":")[0]


class Launch(msgspec.Struct, frozen=True):
    """An engine to start. `{port}` in the command stands for a free port."""

    engine: str
    command: tuple[str, ...]
    files: tuple[File, ...]
    """The files to copy into the folder that the engine starts in."""
    gpus: int
    startup_timeout: float
    environment: Mapping[str, str]
    weights: PinSection | None
    cpus: int = 0
    download: Download | None = None
    send_seed: bool = True
    """Whether a request that samples with no seed is given a fresh one."""
    likelihoods: bool = False
    """Whether the sweep asks this engine for log-likelihoods."""
    engine_args: tuple[str, ...] = ()
    """The part of the command that the sweep says changes answers."""
    gpu_type: str | None = None


@dataclass(frozen=True)
class Serving:
    """The settings of one replica, which has either an engine to `launch` or a `base_url` to call."""

    model: str
    """The name to put in a request."""
    concurrency: int
    max_infra_retries: int
    infra_backoff: float
    launch: Launch | None = None
    base_url: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The sweep's own headers, which replace any of the same name that the wire format sets."""
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The values that must not be stored, each mapped to the name of its environment variable."""
    requests_per_minute: float = 0
    """This replica's share of the limit, or 0 for none. The same goes for `tokens_per_minute`."""
    tokens_per_minute: float = 0
    infra_exceptions: tuple[str, ...] = ()
    final_errors: tuple[str, ...] = ()
    accept_finish_reasons: tuple[str, ...] = ()
    bills_prompt_tokens: bool = False
    """Whether each token that is sent has a price, also if the server has it cached."""
    stream: bool = False
    starts_in_reasoning: bool | None = None
    context_length: int = UNSTATED
    stall_timeout: float = 60
    fail_fast: bool = False
    secret_names: frozenset[str] = frozenset()
    """The variables that hold the whole sweep's secrets. The replica adds their values on its node to `secrets`."""
    served_by: str | None = None
    """The engine that the sweep says is behind `base_url`."""

    @property
    def engine_name(self) -> str | None:
        """The named engine that answers, if that is known. A `command` may be any program."""
        return self.launch.engine if self.launch and self.launch.engine != "command" else self.served_by

    @property
    def gpus(self) -> int:
        return self.launch.gpus if self.launch else 0

    @property
    def reserves(self) -> bool:
        """Whether a replica reserves GPUs or cores, which others must then wait for."""
        return bool(self.launch and (self.launch.gpus or self.launch.cpus))
