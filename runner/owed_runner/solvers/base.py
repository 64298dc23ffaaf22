"""What a solver is, and what an attempt gives it to work with."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.checkpoint.checkpoint import Index
from owed_runner.models.model import Model
from owed_runner.models.outcome import Outcome, Payload
from owed_runner.models.reply import Reply
from owed_runner.models.request import AnyRequest, Call
from owed_runner.plugins.code import Code
from owed_runner.plugins.worker import Role
from owed_runner.records import keys
from owed_runner.records.record import Status
from owed_runner.tasks.source import TaskSource
from owed_runner.tasks.table import Tasks

if TYPE_CHECKING:  # A plan makes solvers too, and needs none of what runs their trials.
    from owed_runner.agents.scheduler import AgentScheduler

_TEMPLATE = re.compile(r"\{\{-? *[A-Za-z_][^{}]{0,80}\}\}|\{%-? *[a-z]+ [^{}]{0,80}%\}")


class CallPattern(Enum):
    """When the calls to a model become known. That decides what a plan can count, and when a replica may stop."""

    UP_FRONT = auto()
    """There is one call a trial, and all are known at the start. A replica stops when none is left for it."""
    TURN_BY_TURN = auto()
    """A trial makes calls as it goes, so their number is unknown. Replicas stay up, and trials under way may finish."""
    STANDBY = auto()
    """Calls wait for other work, as a judge's do. An idle replica stays up, unless another model waits for its GPUs."""


@dataclass(frozen=True)
class SolverIdentity:
    """All that shapes a solver's answers, besides the tasks."""

    model: Mapping[str, Json]
    sampling: Mapping[str, Json]
    options: Mapping[str, Json]
    """Optional parts, such as a setup function. It is empty for a plain chat cell, so adding one moves no key."""

    @cached_property
    def key(self) -> bytes:
        """The part of an answer's key that all of a cell's trials share."""
        return keys.cell_key(self.model, self.sampling, self.options)


class KeyedTasks(NamedTuple):
    """The tasks of a cell whose answers are keyed by one identity."""

    identity: SolverIdentity
    tasks: keys.Positions | slice = slice(None)
    is_one_reply: bool = False
    """Whether each answer is one generated reply, whose token limit is in `identity.sampling` and in no other part of
    its key. Replies are then shared with the identities that differ only in that limit, and `OwedTrial.start` is set.
    """


class Plugin(NamedTuple):
    """A user's function that some work needs."""

    place: str
    """The key of the sweep that names it."""
    code: Code
    role: Role


class OwedTrial(NamedTuple):
    """A trial that needs an answer."""

    key: bytes
    task: int
    repeat: int
    timeout: float | None
    """The longest that any cell which shares this answer allows."""
    start: tuple[int, ...] = ()
    """As `Call.start`."""


class TrialsToBuy(NamedTuple):
    """The trials of one cell that a plan would buy, as columns."""

    tasks: Tasks
    positions: keys.Positions
    """The position of each trial's task."""
    repeats: keys.Positions
    answer_keys: keys.Keys


@dataclass(frozen=True)
class OwedTrials:
    """The trials of one cell that need answers, and the function that delivers those answers."""

    cell: str
    """The cell's name, for messages."""
    tasks: Tasks
    count: int
    batches: Iterator[list[OwedTrial]]
    """A batch's prompts share a prefix, so one replica should get them all. Each batch is made when it is needed."""
    deliver: Callable[[list[Outcome]], None]
    """Commits outcomes, under their trials' keys, and passes them on to the graders."""
    whole_reply: Callable[[], Reply | None] = lambda: None
    """Reads the cell's latest stored reply that was not cut off, if it has one."""


@dataclass(frozen=True)
class CallResult:
    """How one call ended, whether it was found in the checkpoint or bought."""

    payload: Payload
    bought: bool
    """Whether this attempt bought it."""
    status: Status = Status.OK
    limit: float = 0.0
    """As `Record.limit`."""


class ModelCalls(Protocol):
    """The only way to spend. `running/call_cache.py` implements it."""

    async def buy(
        self, server: str, calls: Iterator[list[Call]], count: int, deliver: Callable[[list[Outcome]], None]
    ) -> None:
        """Buy calls whose outcomes are themselves answers. It returns when all have ended, or the model has stopped."""

    async def ask_in_trial(
        self, server: str, request: AnyRequest, scope: Sequence[Json] | bytes, timeout: float | None
    ) -> CallResult | None:
        """Find or buy one of a trial's several calls. None if it was never made.

        `scope` tells equal requests apart. If it is bytes, it is the call's whole key, and must determine the request.
        """

    def restarted_at(self, trial: bytes) -> str | None:
        """The time of the trial's last discard. Put it in `scope`, so that discarded calls are not reused."""


class ProblemReports(Protocol):
    """Where a solver reports what went wrong. `running/context.py` implements it."""

    def redacted(self, text: str) -> str:
        """The text without any of the sweep's secrets, so that it can be stored."""

    def note(self, what: str, detail: str) -> None:
        """Tell the user. Only the first few notes with the same `what` are shown or logged."""

    def fail_fast(self, when: str) -> None:
        """Stop buying, if the attempt runs with `--fail-fast`."""

    def stop_model(self, server: str, why: str) -> None:
        """Start no more trials of this model in this attempt."""

    def has_stopped(self, server: str) -> bool: ...


@dataclass(frozen=True)
class SolverContext:
    """All that a solver can use during an attempt."""

    calls: ModelCalls
    agents: "AgentScheduler"
    problems: ProblemReports


class Solver(ABC):
    """Turns the trials of one cell into answers.

    Creating a solver must call no model, since a plan creates solvers too.
    """

    name: str
    """What plans and reports show as the cell's model."""
    model: Model | None = None
    """The model of the sweep that is being tested, if there is one."""

    @property
    def server(self) -> str:
        """The name under which its concurrency is limited, and its usage and state are recorded."""
        return self.model.server if self.model else self.name

    @property
    @abstractmethod
    def identity(self) -> SolverIdentity: ...

    @property
    def keyed_tasks(self) -> Sequence[KeyedTasks]:
        """The identity in each task's keys. There are several if the tasks bring their own sampling."""
        return [KeyedTasks(self.identity)]

    @property
    def calls(self) -> Mapping[str, CallPattern]:
        """The engines and endpoints that it calls. The attempt starts no other for it."""
        return {}

    @property
    def calls_turn_by_turn(self) -> bool:
        """Whether a trial may make several calls, each of which is stored."""
        return CallPattern.TURN_BY_TURN in self.calls.values()

    @property
    def offers_tools(self) -> bool:
        """Whether its replies may hold tool calls."""
        return "tools" in self.identity.sampling

    def plugins(self) -> Sequence[Plugin]:
        """The users' functions that it runs. Each must load before anything is bought."""
        return ()

    def check(self) -> None:
        """Raises InputError if it can't answer as the sweep says."""
        return

    def warnings(self) -> Iterator[str]:
        """What a plan should warn of, if the cell is owed answers."""
        return iter(())

    def prompt_tokens(self, tasks: Tasks, owed: Iterable[int]) -> int | None:
        """An estimate of all the tokens that these tasks will take, if their text is a better guide than past usage."""
        return None

    def call_keys(self, task: int, repeat: int) -> Collection[bytes]:
        """The keys of a trial's stored calls, if it makes several and they are known before it runs."""
        return ()

    def count_calls(self, to_buy: TrialsToBuy, index: Index) -> int | None:
        """How many calls these trials will buy, or None if that depends on the replies."""
        return None if self.calls_turn_by_turn else len(to_buy.positions)

    def failed_call(self, outcome: Outcome) -> str | None:
        """The error of the call that makes this outcome count against the model, if any. It is called on delivery."""
        return outcome.payload.errors[-1] if outcome.status in (Status.FAILED, Status.TIMEOUT) else None

    @abstractmethod
    async def solve(self, trials: OwedTrials, context: SolverContext) -> None:
        """Deliver an outcome for each trial. One that gets none, as when the attempt is stopped, stays owed."""


class ModelSolver(Solver):
    """A solver that tests a model of the sweep on a benchmark."""

    model: Model

    def __init__(self, model: Model, source: TaskSource) -> None:
        self.name, self.model, self.source = model.name, model, source

    @property
    @abstractmethod
    def kind(self) -> str | None:
        """A word in its keys, so that it never takes another solver's answers for its own. A new solver must give one.

        The solvers of the first release give None, since stored keys have no such word. Their keys still differ: a
        likelihood's key covers the task's options, and an agent's covers its code.
        """

    @cached_property
    def sampling(self) -> Mapping[str, Json]:
        """The model's sampling, with the benchmark's laid over it."""
        return self.model.section.sampling | self.source.section.sampling if self.model.is_served else {}

    @property
    def raw(self) -> bool:
        """Whether prompts go as plain text to be completed, with no chat template."""
        return (self.source.section.api or self.model.section.api) == "completions"

    @cached_property
    def identity(self) -> SolverIdentity:
        return SolverIdentity(self.model.identity, self.sampling, self._options())

    @property
    def calls(self) -> Mapping[str, CallPattern]:
        return {self.server: CallPattern.UP_FRONT}

    def check(self) -> None:
        if self.raw and "chat_template_kwargs" in self.sampling:
            raise InputError('sampling sets "chat_template_kwargs", and completions use no chat template. Remove it.')
        self.model.check_sampling(self.sampling)

    def warnings_of_lost_media(self) -> Iterator[str]:
        fewshot = self.source.section.fewshot
        if (place := self.source.renderer.first_with_media) and (self.raw or (fewshot and fewshot.inline)):
            yield (
                f"{self.source.place} is sent as plain text, so the model will not see the image in {place}, nor any "
                "other. Images need the chat API, with no likelihood and no fewshot.inline."
            )

    def warnings(self) -> Iterator[str]:
        yield from self.warnings_of_lost_media()
        unset = ["temperature"] * ("temperature" not in self.sampling)
        unset += ["max_tokens"] * self.sampling.keys().isdisjoint({"max_tokens", "max_completion_tokens"})
        if unset and self.model.is_served:
            yield f"{self.model.origin} leaves {' and '.join(unset)} to the engine, whose default may change."
        for key, value in self.sampling.items():
            if found := _TEMPLATE.search(json.dumps(value, ensure_ascii=False)):
                advice = 'To give each task its own tools, set tools = "{{ tools }}" on the benchmark itself.'
                yield (
                    f"sampling.{key} holds {found[0]}, which is sent as it is: sampling takes no templates. "
                    + (advice if "tool" in key or "function" in key else "If that is not meant, write the value out.")
                )

    def _options(self) -> dict[str, Json]:
        """The optional parts of its identity. A solver with settings of its own adds them here."""
        options: dict[str, Json] = {
            "solver": self.kind,
            "api": "completions" if self.raw and self.model.is_served else None,
            "setup": self.source.setup.code.identity if self.source.setup else None,
        }
        return {key: value for key, value in options.items() if value is not None}
