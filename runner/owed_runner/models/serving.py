"""How to reach or launch a model: all that a replica needs, and no part of any key."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from owed_runner.plugins.files import File
from owed_runner.sweep.schema import PinSection


class Launch(msgspec.Struct, frozen=True):
    """An engine to start. `{port}` in the command stands for a free port."""

    engine: str
    command: tuple[str, ...]
    files: tuple[File, ...]
    gpus: int
    startup_timeout: float
    environment: Mapping[str, str]
    weights: PinSection | None
    cpus: int = 0


@dataclass(frozen=True)
class Serving:
    model: str
    """The name to put in a request."""
    concurrency: int
    max_infra_retries: int
    infra_backoff: float
    launch: Launch | None = None
    base_url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The names of values that must not be stored, by value."""
    requests_per_minute: float = 0
    tokens_per_minute: float = 0
    infra_exceptions: tuple[str, ...] = ()
    stall_timeout: float = 60
    fail_fast: bool = False

    @property
    def gpus(self) -> int:
        return self.launch.gpus if self.launch else 0

    @property
    def reserves(self) -> bool:
        """Whether a replica takes something that others must queue for."""
        return bool(self.launch and (self.launch.gpus or self.launch.cpus))
