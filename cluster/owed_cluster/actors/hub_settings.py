"""Passing the driver's Hugging Face token and endpoint to actors, whose nodes have environments of their own.

They travel as an argument of the actor. Ray would show a `runtime_env` in its dashboard and its logs.
"""

import os
from dataclasses import dataclass, field
from typing import Any, Self

import ray

_TOKEN, _OLDER_TOKEN, _ENDPOINT = "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_ENDPOINT"


@dataclass(frozen=True)
class HubSettings:
    """What one process's environment says about the hub. What it doesn't set is empty."""

    token: str = field(repr=False)
    endpoint: str = field(repr=False)

    @classmethod
    def exported(cls) -> Self:
        token = os.environ.get(_TOKEN) or os.environ.get(_OLDER_TOKEN, "")
        return cls(token.strip(), os.environ.get(_ENDPOINT, "").rstrip("/"))

    @property
    def secrets(self) -> dict[str, str]:
        """The token with its variable's name, for redacting."""
        return {self.token: _TOKEN} if self.token else {}

    def export(self) -> None:
        """Put them in this process's environment. A node keeps a mirror of its own, and its token for that mirror."""
        own = self.exported()
        logs_in_elsewhere = own.token and own.endpoint not in ("", self.endpoint)
        if self.token and not logs_in_elsewhere:
            os.environ[_TOKEN] = self.token
        if self.endpoint and not own.endpoint:
            os.environ[_ENDPOINT] = self.endpoint


def start_actor(remote_class: Any, *arguments: object, **options: object) -> Any:
    """Start an actor of a class that `with_hub_settings` made, with these options of Ray's."""
    return remote_class.options(**options).remote(HubSettings.exported(), *arguments)


def with_hub_settings(plain_class: Any, **options: Any) -> Any:
    """`ray.remote` for a class whose actors export the driver's settings before they do anything else."""

    def initialise(self: object, settings: HubSettings, *arguments: object) -> None:
        settings.export()
        plain_class.__init__(self, *arguments)

    return ray.remote(**options)(type(plain_class.__name__, (plain_class,), {"__init__": initialise}))
