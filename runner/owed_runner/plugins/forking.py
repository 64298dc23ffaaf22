"""The process that imports an agent, or a setup, once, and then forks for each trial.

A fork costs milliseconds, keeps one trial's globals from the next, and can be killed whatever it is doing.
"""

import contextlib
import dataclasses
import gc
import json
import numbers
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal, TypeAlias

from owed_runner.plugins.api import Job
from owed_runner.plugins.loading import Unusable, class_names, describe, load, settled, what_is_missing
from owed_runner.plugins.model_client import ModelClient, Response
from owed_runner.plugins.supervisor import supervise
from owed_runner.plugins.worker import as_grade

Duty: TypeAlias = Literal["solve", "prepare", "validate"]


@dataclass(frozen=True)
class Returned:
    value: object


@dataclass(frozen=True)
class Raised:
    why: str
    classes: tuple[str, ...] = ()
    every_time: bool = False
    """It lacks a file or a module, which says nothing of the task or the model."""


def serve(link: str, duty: Duty, reference: str, copy: str, *python_path: str) -> None:
    parent, root = socket.socket(fileno=int(link)), Path(copy)
    sys.path[:0] = map(os.path.abspath, python_path)
    with Connection(os.dup(parent.fileno())) as messages:
        try:
            function = load(reference, root)
        except BaseException as error:
            messages.send(Raised(f"it doesn't load: {describe(error, root)}", every_time=True))
            return
        messages.send(None)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()  # Or each fork's first collection would copy every page.
    while descriptors := socket.recv_fds(parent, 1, 3)[1]:
        if not os.fork():
            parent.close()
            own, leash, folder = descriptors
            supervise(lambda own=own: _work(function, duty, Connection(own), root), own, leash, folder)  # type: ignore[misc]
        for descriptor in descriptors:
            os.close(descriptor)


def _work(function: Callable[[object], object], duty: Duty, link: Connection, root: Path) -> None:
    os.set_inheritable(link.fileno(), False)
    _reseed()
    argument, has_model = link.recv()
    client, me = ModelClient(link), os.getpid()
    if has_model and isinstance(argument, Job):
        argument = dataclasses.replace(argument, model=client)
    try:
        ending: Returned | Raised = Returned(_RESULTS[duty](settled(function(argument))))
    except BaseException as error:
        traceback.print_exc()
        ending = Raised(describe(error, root), class_names(error), bool(what_is_missing(error, root)))
    if os.getpid() == me:  # Not a fork of its own that has run on.
        client.send(ending)
        # It is killed when its trial is over. Until then, what a setup has started goes on serving.
        while True:
            time.sleep(3600)


def _reseed() -> None:
    """Python's own generator is reseeded by the fork. These would give every trial the same numbers."""
    for module in ("numpy.random", "torch"):
        with contextlib.suppress(KeyError, AttributeError):
            sys.modules[module].seed()


def _as_answer(result: object) -> str:
    if isinstance(result, Response):
        result = result.text
    if isinstance(result, dict | list):
        result = json.dumps(result, ensure_ascii=False)
    if result is not None and not isinstance(result, str | numbers.Number):
        raise Unusable(f"an agent must return text, not {type(result).__name__}")
    return "" if result is None else str(result).encode(errors="replace").decode()


_RESULTS: dict[Duty, Callable[[object], object]] = {
    "solve": _as_answer,
    "prepare": lambda _: None,
    "validate": as_grade,
}
