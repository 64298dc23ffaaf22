"""The process that imports an agent, or a setup, once, and then forks for each trial.

A fork costs milliseconds, keeps one trial's globals from the next, and can be killed whatever it is doing.
"""

import contextlib
import dataclasses
import functools
import gc
import inspect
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
from owed_runner.plugins.tripwire import Tripwire
from owed_runner.plugins.worker import as_grade
from owed_runner.processes.supervisor import supervise

ForkRole: TypeAlias = Literal["solve", "prepare", "validate"]


@dataclass(frozen=True)
class Returned:
    value: object


@dataclass(frozen=True)
class Raised:
    why: str
    classes: tuple[str, ...] = ()
    every_time: bool = False
    """It lacks a file or a module, which says nothing of the task or the model."""


def serve(link: str, duty: ForkRole, reference: str, copy: str, *python_path: str) -> None:
    parent, root = socket.socket(fileno=int(link)), Path(copy)
    sys.path[:0] = map(os.path.abspath, python_path)
    tripwire = Tripwire()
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
            work = functools.partial(_work, function, duty, own, root, tripwire)
            supervise(work, own, leash, folder)
        for descriptor in descriptors:
            os.close(descriptor)


def _work(
    function: Callable[[object], object], duty: ForkRole, descriptor: int, root: Path, tripwire: Tripwire
) -> None:
    os.set_inheritable(descriptor, False)
    link = Connection(descriptor)
    _reseed()
    argument, has_model = link.recv()
    client, me = ModelClient(link), os.getpid()
    if has_model and isinstance(argument, Job):
        argument = dataclasses.replace(argument, model=client)
    try:
        ending: Returned | Raised = Returned(_RESULTS[duty](settled(function(argument))))
    except BaseException as error:
        traceback.print_exc()
        ending = _raised(error, root, getattr(argument, "workdir", root))
    if advice := tripwire.advice():
        ending = ending if isinstance(ending, Raised) and ending.every_time else Raised(advice, every_time=True)
    if os.getpid() == me:  # Not a fork of its own that has run on.
        client.send(ending)
        # It is killed when its trial is over. Until then, what a setup has started goes on serving.
        while True:
            time.sleep(3600)


def _raised(error: BaseException, root: Path, workdir: Path) -> Raised:
    name = error.filename if isinstance(error, FileNotFoundError) else None
    if isinstance(name, str) and not os.path.isabs(name) and (workdir / name).exists():
        return Raised(f'{name} is one of the task\'s files, so open it as job.workdir / "{name}"', every_time=True)
    return Raised(
        describe(error, root), class_names(error), isinstance(error, _Unawaited) or bool(what_is_missing(error, root))
    )


class _Unawaited(Unusable):
    """A slip in the agent's code, and no answer of the model's."""


def _reseed() -> None:
    """Python's own generator is reseeded by the fork. These would give every trial the same numbers."""
    for module in ("numpy.random", "torch"):
        with contextlib.suppress(KeyError, AttributeError):
            sys.modules[module].seed()


def _as_answer(result: object) -> str:
    if inspect.iscoroutine(result):
        raise _Unawaited("it returned a coroutine. Put await before the call that made it")
    if isinstance(result, Response):
        result = result.text
    if isinstance(result, dict | list):
        result = json.dumps(result, ensure_ascii=False)
    if result is not None and not isinstance(result, str | numbers.Number):
        raise Unusable(f"an agent must return text, not {type(result).__name__}")
    return "" if result is None else str(result).encode(errors="replace").decode()


_RESULTS: dict[ForkRole, Callable[[object], object]] = {
    "solve": _as_answer,
    "prepare": lambda _: None,
    "validate": as_grade,
}
