"""What all parts of a running attempt share, and where they report problems."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.checkpoint.lease import Lease
from owed_runner.checkpoint.writer import Writer
from owed_runner.running.budget import Budget
from owed_runner.running.executor import Executor
from owed_runner.running.progress import AttemptTotals, Progress
from owed_runner.running.stop import FAIL_FAST, Stop
from owed_runner.sweep.environment import redact, redact_answer

_SHOWN, _LOGGED = 1, 20
"""How many notes of one kind reach the terminal, and how many the log."""
log = logging.getLogger("owed")


class Problems:
    """Reports what goes wrong, without flooding the user: one fault can hit a million trials.

    It implements `ProblemReports` of `solvers/base.py`, which describes the methods.
    """

    def __init__(self, secrets: Mapping[str, str], totals: AttemptTotals, stop: Stop, fails_fast: bool) -> None:
        self._secrets, self._stopped, self._stop, self.fails_fast = secrets, totals.stopped, stop, fails_fast
        self._seen: Counter[str] = Counter()

    def redacted(self, text: str) -> str:
        return redact(text, self._secrets)

    def redacted_answer(self, text: str) -> str:
        return redact_answer(text, self._secrets)

    def note(self, what: str, detail: str) -> None:
        self._seen[what] += 1
        if self._seen[what] <= _LOGGED:
            log.log(logging.WARNING if self._seen[what] <= _SHOWN else logging.DEBUG, "%s: %s", what, detail)

    def fail_fast(self, when: str) -> None:
        if self.fails_fast:
            self._stop.after_calls_in_flight(f"{FAIL_FAST}, {when}")

    def stop_model(self, server: str, why: str) -> None:
        if server not in self._stopped:
            log.error("%s stopped: %s", server, why)
            self._stopped[server] = self.redacted(why)
        self.fail_fast(f"as {server} stopped")

    def has_stopped(self, server: str) -> bool:
        return server in self._stopped


@dataclass
class AttemptContext:
    """The services and the shared state of one attempt. Only the attempt's event loop uses it."""

    executor: Executor
    checkpoint: Checkpoint
    writer: Writer
    lease: Lease
    budget: Budget
    problems: Problems
    stop: Stop
    totals: AttemptTotals
    progress: Progress
    open_log: Callable[[str], Callable[[str], None]]
    """Given a name, it opens a log and gives the function that adds to it."""
    secret_names: frozenset[str]
    """The environment variables that the sweep takes secrets from."""
    tasks: asyncio.TaskGroup = field(default_factory=asyncio.TaskGroup)
    """If any of these fails, the attempt does."""
    waiting_for_gpus: Counter[str] = field(default_factory=Counter)
    """How many replicas wait for GPUs or cores, by model."""
    holding_gpus: int = 0
    """How many replicas hold GPUs or cores."""
    grade_batch_sizes: dict[bytes, int] = field(default_factory=dict)
    """The size of a grading batch, by check, so that a new cell starts at the size that earlier cells reached."""
    _agent_logs: dict[str, Callable[[str], None]] = field(default_factory=dict)

    @property
    def should_pause(self) -> bool:
        """Whether new work must wait, because the writer is behind or another driver may have taken over."""
        return self.writer.is_lagging or not self.lease.is_confirmed

    def may_start(self, name: str) -> bool:
        """Whether another trial of this model may start."""
        return not (self.stop.why or self.problems.has_stopped(name))

    def log_agent_output(self, name: str, text: str) -> None:
        if name not in self._agent_logs:
            self._agent_logs[name] = self.open_log(f"{name}-agent")
        self._agent_logs[name](self.problems.redacted(text))
