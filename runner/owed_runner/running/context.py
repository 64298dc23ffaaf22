"""What the pools and replicas of one attempt share."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from owed_runner.checkpoint.writer import Writer
from owed_runner.running.budget import Budget
from owed_runner.running.executor import Executor
from owed_runner.running.progress import Progress
from owed_runner.running.stop import Stop


@dataclass
class AttemptContext:
    executor: Executor
    writer: Writer
    progress: Progress
    meter: Budget
    stop: Stop
    fail_fast: bool
    tasks: asyncio.TaskGroup
    open_log: Callable[[str], Callable[[str], None]]
    """From a model's name to the function that takes what one of its engines prints."""
    queued: Counter[str] = field(default_factory=Counter)
    """Replicas that wait for GPUs or cores, by model."""
    holding: int = 0
    """Replicas that have some."""
