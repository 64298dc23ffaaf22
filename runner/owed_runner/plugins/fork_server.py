"""The subprocess that imports an agent, or a hook such as setup, once, and then forks for each trial.

A fork costs milliseconds, keeps one trial's globals from the next, and can be killed whatever it is doing. Each fork
becomes a supervisor (processes/supervisor.py), whose child calls the function. forks.py is the owner's side.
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
from owed_runner.plugins.loading import (
    ContractError,
    UnlistedFileDetector,
    await_if_needed,
    class_names,
    describe_error,
    load_function,
    missing_file_advice,
)
from owed_runner.plugins.model_client import ModelClient, Response
from owed_runner.plugins.worker import as_grade
from owed_runner.processes.supervisor import supervise

ForkRole: TypeAlias = Literal["solve", "prepare", "validate"]
"""What the function is: an agent, a setup or teardown, or a check of an answer."""


@dataclass(frozen=True)
class Returned:
    """The function returned this value."""

    value: object


@dataclass(frozen=True)
class Raised:
    """The function raised an exception, broke its contract, or could not be loaded."""

    why: str
    classes: tuple[str, ...] = ()
    """The names of the exception's class and its bases."""
    every_time: bool = False
    """The cause is in the code, such as a missing file or module, and says nothing about the task or the model."""


def serve(socket_fd: str, role: ForkRole, reference: str, copy: str, *python_path: str) -> None:
    """The process's entry point. It reports whether the function loads, and then forks for each request."""
    parent, root = socket.socket(fileno=int(socket_fd)), Path(copy)
    sys.path[:0] = map(os.path.abspath, python_path)
    unlisted = UnlistedFileDetector()
    with Connection(os.dup(parent.fileno())) as messages:
        try:
            function = load_function(reference, root)
        except BaseException as error:
            messages.send(Raised(f"it doesn't load: {describe_error(error, root)}", every_time=True))
            return
        messages.send(None)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()  # Or each fork's first collection would copy every page.
    while descriptors := socket.recv_fds(parent, 1, 3)[1]:
        if not os.fork():
            parent.close()
            work_fd, control_fd, folder_fd = descriptors
            work = functools.partial(_run_call, function, role, work_fd, root, unlisted)
            supervise(work, work_fd, control_fd, folder_fd)
        for descriptor in descriptors:
            os.close(descriptor)


def _run_call(
    function: Callable[[object], object], role: ForkRole, descriptor: int, root: Path, unlisted: UnlistedFileDetector
) -> None:
    """In the trial's own process: receive the argument, call the function, and send the outcome."""
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    _reseed()
    argument, has_model = connection.recv()
    client, me = ModelClient(connection), os.getpid()
    if has_model and isinstance(argument, Job):
        argument = dataclasses.replace(argument, model=client)
    try:
        outcome: Returned | Raised = Returned(_CONVERTERS[role](await_if_needed(function(argument))))
    except BaseException as error:
        traceback.print_exc()
        outcome = _raised(error, root, getattr(argument, "workdir", root))
    if advice := unlisted.advice():
        outcome = outcome if isinstance(outcome, Raised) and outcome.every_time else Raised(advice, every_time=True)
    if os.getpid() == me:  # A fork that the function made may return here too, and must not answer.
        client.send(outcome)
        # The supervisor kills this process when the trial is over. Until then, what a setup started keeps running.
        while True:
            time.sleep(3600)


def _raised(error: BaseException, root: Path, workdir: Path) -> Raised:
    name = error.filename if isinstance(error, FileNotFoundError) else None
    if isinstance(name, str) and not os.path.isabs(name) and (workdir / name).exists():
        return Raised(f'{name} is one of the task\'s files, so open it as job.workdir / "{name}"', every_time=True)
    return Raised(
        describe_error(error, root),
        class_names(error),
        isinstance(error, _NotAwaited) or bool(missing_file_advice(error, root)),
    )


class _NotAwaited(ContractError):
    """The agent returned a coroutine. That is a mistake in its code, and not an answer of the model's."""


def _reseed() -> None:
    """Reseed NumPy and torch, which would give every trial the same numbers. A fork reseeds Python's own generator."""
    for module in ("numpy.random", "torch"):
        with contextlib.suppress(KeyError, AttributeError):
            sys.modules[module].seed()


def _as_answer(result: object) -> str:
    if inspect.iscoroutine(result):
        raise _NotAwaited("it returned a coroutine. Put await before the call that made it")
    if isinstance(result, Response):
        result = result.text
    if isinstance(result, dict | list):
        result = json.dumps(result, ensure_ascii=False)
    if result is not None and not isinstance(result, str | numbers.Number):
        raise ContractError(f"an agent must return text, not {type(result).__name__}")
    return "" if result is None else str(result).encode(errors="replace").decode()


_CONVERTERS: dict[ForkRole, Callable[[object], object]] = {
    "solve": _as_answer,
    "prepare": lambda _: None,
    "validate": as_grade,
}
