"""Finds an identity's variants: the identities that differ from it only in their token limit.

The token limit is in every answer's key. So to use a reply that was bought under another limit, the planner must know
that limit, and look up the keys that it gives.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from owed_loaders.rows import Json
from owed_runner.checkpoint.attempts import Description
from owed_runner.checkpoint.run import Run
from owed_runner.models import continuation
from owed_runner.models.engines import ENGINES
from owed_runner.models.model import Model
from owed_runner.models.request import TOKEN_LIMITS
from owed_runner.records import keys
from owed_runner.records.keys import Keys, Positions
from owed_runner.solvers.base import Solver, SolverIdentity


def limits_in(sampling: Mapping[str, Json]) -> Description:
    """The part of a sampling that limits a reply's tokens."""
    return {name: sampling[name] for name in TOKEN_LIMITS if name in sampling}


def distinct_limits(identities: Iterable[SolverIdentity]) -> list[Description]:
    return _distinct(limits_in(each.sampling) for each in identities)


def _distinct(limits: Iterable[Description]) -> list[Description]:
    return list({repr(each): each for each in limits}.values())


def limit_of(identity: SolverIdentity) -> float | None:
    """The identity's token limit, or infinity if it sets none. None if its limits disagree, or are not token counts."""
    first, *others = limits_in(identity.sampling).values() or [math.inf]
    is_count = first == math.inf or (type(first) is int and first > 0)
    return first if is_count and all(each == first for each in others) else None


def with_limits(identity: SolverIdentity, limits: Description) -> SolverIdentity:
    rest = {name: value for name, value in identity.sampling.items() if name not in TOKEN_LIMITS}
    return dataclasses.replace(identity, sampling=rest | limits)


@dataclass(frozen=True, eq=False)
class ReplyGroup:
    """The trials of a cell that share one identity, and whose answers are each one generated reply."""

    model: Model
    identity: SolverIdentity
    limit: float
    all_tasks: Keys
    """The keys of all the cell's tasks."""
    tasks: Positions | slice
    repeats: int
    has_tools: bool = False
    """Whether the requests offer tools, which their tasks may bring."""

    @cached_property
    def trials(self) -> Positions:
        """The positions of the group's trials in the cell."""
        return (np.arange(len(self.all_tasks))[self.tasks, None] * self.repeats + np.arange(self.repeats)).ravel()

    @cached_property
    def trials_digest(self) -> bytes:
        """Two groups with the same digest have the same keys under any one identity."""
        return keys.combined(self.all_tasks[self.tasks].tobytes(), b"%d" % self.repeats)

    def keys_under(self, identity: SolverIdentity) -> Keys:
        """The keys that the trials have under this identity."""
        return keys.answer_keys(identity.key, self.all_tasks[self.tasks], self.repeats)

    @cached_property
    def key_without_limit(self) -> bytes:
        """The identity's key with the token limit left out, which all its variants share."""
        return with_limits(self.identity, {}).key

    @cached_property
    def is_greedy(self) -> bool:
        return continuation.is_greedy(self.model, self.identity.sampling)

    @cached_property
    def why_no_tokens(self) -> str | None:
        return continuation.why_no_tokens(self.model, self._fields)

    @cached_property
    def why_not_continued(self) -> str | None:
        return continuation.why_not_continued(self.model, self._fields)

    @property
    def _fields(self) -> Mapping[str, Json]:
        """The fields of the group's requests that decide whether replies have token ids."""
        return {"tools": True, **self.identity.sampling} if self.has_tools else self.identity.sampling

    @property
    def has_no_default_limit(self) -> bool:
        """Whether a request that sets no limit is known to have none. Elsewhere the server picks one, such as 16."""
        engine = ENGINES.get(self.model.engine_name or "")
        return engine is not None and engine.unbounded_in_chat and self.identity.options.get("api") != "completions"

    @property
    def too_long_holds_for_any_limit(self) -> bool:
        """Whether a prompt that failed as too long would fail under every token limit.

        With a known engine, the client retries with as many tokens as the context has room for, so only the prompt can
        be at fault. Another server's error may not say whether the prompt or the limit was too large.
        """
        return self.why_no_tokens is None

    @property
    def is_limit_known(self) -> bool:
        return self.limit < math.inf or self.has_no_default_limit


def reply_groups(solver: Solver, tasks: Keys, repeats: int) -> list[ReplyGroup]:
    """The groups of a cell's trials that can share replies with other token limits."""
    return [
        ReplyGroup(solver.model, each.identity, limit, tasks, each.tasks, repeats, solver.offers_tools)
        for each in solver.keyed_tasks
        if each.is_one_reply and solver.model and (limit := limit_of(each.identity))
    ]


class RecordedIdentities:
    """The identities that have had an attempt, in a run or in those that it reuses."""

    def __init__(self, run: Run) -> None:
        self._keys: set[str] = set()
        limits: list[Description] = []
        for each in (run, *run.reused):
            self._keys |= each.token_limits.keys()
            limits += each.token_limits.values()
            cells = each.attempts.cells
            self._keys.update(
                [entry.key for entry in cells], *(entry.other_keys for entry in cells if entry.other_keys)
            )
            samplings = (part for entry in cells for part in (entry.recipe.get("sampling"), *entry.other_limits))
            limits += [limits_in(part or {}) for part in {id(part): part for part in samplings}.values()]
        self._limits = _distinct(limits)
        self._found: dict[bytes, list[SolverIdentity]] = {}

    def variants_of(self, group: ReplyGroup) -> list[SolverIdentity]:
        identity = group.identity
        if identity.key not in self._found:
            own = limits_in(identity.sampling)
            others = [with_limits(identity, each) for each in self._limits if each != own]
            recorded = {each.key: each for each in others if each.key.hex() in self._keys and limit_of(each)}
            self._found[identity.key] = [recorded[key] for key in sorted(recorded)]
        return self._found[identity.key]
