"""Logs a run's scores to an experiment tracker, for `owed export --to`.

`curves.py` turns a summary into a curve for each family and each other model. `sync.py` holds each curve against what
the tracker already has, and decides what to add or replace. It speaks to a `Tracker` (base.py), and `mlflow_tracker.py`
and `wandb_tracker.py` each implement one with that system's own client. A new one also needs a line in `TRACKERS`.
"""

import contextlib
import importlib
import importlib.util
from collections.abc import Callable
from typing import TypeAlias

from owed_loaders.errors import InputError, suggest
from owed_runner.results.trackers.base import Tracker

Connect: TypeAlias = Callable[[str], contextlib.AbstractContextManager[Tracker]]
"""Opens a tracker, given the name for its experiment or project unless the environment names one."""

TRACKERS = {"mlflow": "mlflow_tracker", "wandb": "wandb_tracker"}
"""Each tracker's module, which has a `connect`. The key also names the client's package, and owed's extra for it."""


def connector_for(name: str) -> Connect:
    """An unknown tracker, or one whose client is not installed, is refused at once."""
    if name not in TRACKERS:
        raise InputError(f"--to {name}: there is no such tracker. {suggest(name, TRACKERS)}")
    # The client's folder of logs has the client's name, and would pass for a namespace package.
    if (found := importlib.util.find_spec(name)) is None or found.origin is None:
        raise InputError(f"--to {name} needs the package {name}. Install it with: pip install 'owed[{name}]'")
    connect: Connect = importlib.import_module(f"{__name__}.{TRACKERS[name]}").connect
    return connect
