"""The CPU actors that extract and grade, and the driver's pool of them."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray

from owed_cluster.actors.common import WITHOUT_GPUS, Packed, cause_of
from owed_cluster.actors.hub_settings import start_actor, with_hub_settings
from owed_cluster.nodes import cpu_node_selector, cpu_nodes
from owed_runner.grading.batch import GradeInput, grade_batch
from owed_runner.grading.checks import Check
from owed_runner.grading.graders.base import Ask
from owed_runner.grading.packages import package_fault
from owed_runner.grading.verdict import GradePayload, Verdict
from owed_runner.plugins.isolation import Processes

_WAIT_BEFORE_GROWING = 0.5
_TRIES = 3
log = logging.getLogger("owed")


class GradingActor:
    """Grades batches, and keeps its plug-ins' processes between them."""

    def __init__(self) -> None:
        self._processes = Processes()
        self._checks: dict[int, Check] = {}

    def grade(self, number: int, check: Check | None, items: Sequence[GradeInput]) -> list[Verdict | Ask]:
        """Grade a batch. A check carries its plug-ins' files, so it is sent once, and later named by its number."""
        if check is not None:
            self._checks[number] = check
        results = grade_batch(self._checks[number], items, self._processes)
        return results if self._checks[number].asks else Packed(Verdict, results)

    def lacks(self, packages: Mapping[str, str]) -> "_Lack | None":
        """The packages that this node lacks, or None. It takes no `Check`, since one might not load without them."""
        if not (fault := package_fault(packages)):
            return None
        return _Lack(ray.get_runtime_context().get_node_id(), f"the node {socket.gethostname()} {fault}")

    def close(self) -> None:
        self._processes.close()


@dataclass(frozen=True)
class _Lack:
    node: str
    why: str


_Remote = with_hub_settings(GradingActor, **WITHOUT_GPUS)


@dataclass(eq=False)
class _Actor:
    handle: Any
    checks_sent: set[int] = field(default_factory=set)
    has_worked: bool = False


class GradingActorPool:
    """Starts with one actor, and adds more, up to `most`, while batches have to wait.

    Nodes may have different images, so one that lacks a grader's packages gets no more actors.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._actors: set[_Actor] = set()
        self._idle: asyncio.Queue[_Actor] = asyncio.Queue()
        self._numbers: dict[Check, int] = {}
        self._unfit_nodes: set[str] = set()
        self._grow()

    async def grade(self, check: Check, items: Sequence[GradeInput]) -> Sequence[Verdict | Ask]:
        """Grade a batch, on another actor if one is lost."""
        for _ in range(_TRIES):
            if not isinstance(results := await self._try(check, items), str):
                return results
        if len(items) == 1 or isinstance(await self._try(check, []), str):
            return [Verdict(GradePayload(error=f"its CPU actor was lost {_TRIES} times: {results}"))] * len(items)
        # An empty batch works, so one of these answers kills the actor. Halving finds it, and the rest get grades.
        half = len(items) // 2
        return [*await self.grade(check, items[:half]), *await self.grade(check, items[half:])]

    def close(self) -> None:
        # Those that are idle remove their scratch folders first. Their plug-ins' processes die with them either way.
        idle = [self._idle.get_nowait() for _ in range(self._idle.qsize())]
        if closing := [actor.handle.close.remote() for actor in idle if actor.has_worked]:
            ray.wait(closing, num_returns=len(closing), timeout=2)
        for actor in self._actors:
            ray.kill(actor.handle)

    async def _try(self, check: Check, items: Sequence[GradeInput]) -> list[Verdict | Ask] | str:
        """The results, or why the actor was lost."""
        number, actor = self._numbers.setdefault(check, len(self._numbers)), await self._take()
        try:
            packages = {} if number in actor.checks_sent else dict(check.grader.packages)
            if packages and (lack := await actor.handle.lacks.remote(packages)):
                if self._leave_node(actor, lack):
                    return await self._try(check, items)
                self._idle.put_nowait(actor)
                return [Verdict(GradePayload(error=f"{lack.why}, and no other can grade. Install that."))] * len(items)
            pending = actor.handle.grade.remote(
                number, None if number in actor.checks_sent else check, Packed(GradeInput, items)
            )
            results: list[Verdict | Ask] = await pending
        except ray.exceptions.RayError as error:
            self._actors.discard(actor)
            ray.kill(actor.handle)
            return cause_of(error)
        actor.checks_sent.add(number)
        actor.has_worked = True
        self._idle.put_nowait(actor)
        return results

    def _leave_node(self, actor: _Actor, lack: _Lack) -> bool:
        """End an actor whose node can't grade, and start no more there. It stays if no other node is left to try."""
        if not {node.id for node in cpu_nodes()} - {lack.node, *self._unfit_nodes}:
            return False
        if lack.node not in self._unfit_nodes:
            log.warning("%s, so the other nodes do the grading.", lack.why)
        self._unfit_nodes.add(lack.node)
        self._actors.discard(actor)
        ray.kill(actor.handle)
        return True

    async def _take(self) -> _Actor:
        while True:
            if not self._actors:
                self._grow()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_BEFORE_GROWING):
                    return await self._idle.get()
            if len(self._actors) < self._most:
                self._grow()

    def _grow(self) -> None:
        actor = _Actor(start_actor(_Remote, label_selector=cpu_node_selector(self._unfit_nodes)))
        self._actors.add(actor)
        self._idle.put_nowait(actor)
