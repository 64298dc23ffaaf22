"""Replicas whose weights come from the hub, and are downloaded before any GPU is taken.

Each node has its own cache, and it is Ray that decides where a replica gets its GPUs. So a replica downloads on the
node that it expects, in an actor that reserves nothing, and then asks for GPUs there. If it gets them on a node that
lacks the weights, such as one that an autoscaler has just added, it gives them back and downloads there first.
"""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, TypeAlias

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from owed_cluster.actors.common import WITHOUT_GPUS, actor_lost
from owed_cluster.actors.hub_settings import HubSettings, start_actor, with_hub_settings
from owed_cluster.actors.replica_handles import EngineReplica, Placement
from owed_cluster.nodes import gpus_by_node
from owed_loaders.errors import InputError
from owed_runner.models.download import download_files, missing_files
from owed_runner.models.serving import Download, Serving
from owed_runner.running.executor import LossCause, ModelUnusable, ReplicaLost, ReplicaUpdate
from owed_runner.sweep.environment import redact

_DOWNLOADS_ON_A_NODE = 2
"""With more at once, a sweep of many models would have no engine to start until nearly all had arrived."""
_DOWNLOADS_FOR_A_REPLICA = 2
"""After this many downloads, a replica keeps whichever GPUs it gets, and stops moving around a busy cluster."""
_LISTING_SECONDS = 60
_POLL_SECONDS = 0.5
log = logging.getLogger("owed")

_Copy: TypeAlias = tuple[str, Download]
"""One model's weights on one node."""


class DownloadActor:
    """Works on its node's cache. An error is returned as text, which Ray would otherwise wrap in a traceback."""

    def missing(self, download: Download) -> list[str] | str:
        try:
            return missing_files(download)
        except InputError as error:
            return redact(str(error), HubSettings.exported().secrets)

    def fetch(self, download: Download, names: Sequence[str]) -> str | None:
        try:
            download_files(download, names)
        except InputError as error:
            return redact(str(error), HubSettings.exported().secrets)
        return None


_Remote = with_hub_settings(DownloadActor, **WITHOUT_GPUS)


class NodeCaches:
    """What an attempt knows of the weights on each node. Replicas on one node share a download."""

    def __init__(self) -> None:
        self.claimed: Counter[_Copy] = Counter()
        """The GPUs that replicas will ask for once these weights are on this node."""
        self._missing: dict[_Copy, list[str]] = {}
        self._locks: defaultdict[_Copy, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._turns: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_DOWNLOADS_ON_A_NODE))

    def is_known_to_have(self, node: str, download: Download) -> bool:
        return self._missing.get((node, download)) == []

    async def lacks(self, node: str, download: Download) -> bool:
        """Whether there is anything to download. If the hub doesn't say, as offline, that is left to the engine."""
        copy = (node, download)
        if copy not in self._missing:
            try:
                found = await asyncio.wait_for(_call_on(node, "missing", download), _LISTING_SECONDS)
            except (TimeoutError, ray.exceptions.RayError):
                found = "its node did not say which files it has."
            if isinstance(found, str):
                log.debug("The weights of %s are left to its engine: %s", download.model, found)
            self._missing.setdefault(copy, [] if isinstance(found, str) else found)
        return bool(self._missing[copy])

    async def fetch(self, node: str, download: Download, seconds: float) -> ReplicaLost | ModelUnusable | None:
        """Download what `lacks` found missing, and give the failure if there is one."""
        copy = (node, download)
        async with self._locks[copy]:
            if not self._missing[copy]:
                return None
            try:
                async with self._turns[node], asyncio.timeout(seconds):
                    if why := await _call_on(node, "fetch", download, self._missing[copy]):
                        return ModelUnusable(why)
            except TimeoutError:
                return ModelUnusable(f"its weights were not downloaded in {seconds:g} s (startup_timeout).")
            except ray.exceptions.RayError as error:
                return ReplicaLost(LossCause.ACTOR_DIED, actor_lost(error))
            self._missing[copy] = []
            return None


async def _call_on(node: str, method: str, *arguments: object) -> Any:
    """Call a new actor on this node. It is killed afterwards, which also ends a download that is no longer wanted."""
    actor = start_actor(_Remote, scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False))
    try:
        return await getattr(actor, method).remote(*arguments)
    finally:
        ray.kill(actor)


class HubReplica(EngineReplica):
    """A replica with an engine whose weights are downloaded first."""

    def __init__(self, serving: Serving, placement: Placement, caches: NodeCaches) -> None:
        super().__init__(serving, placement)
        assert serving.launch
        assert serving.launch.download
        self._caches, self._download, self._seconds = caches, serving.launch.download, serving.launch.startup_timeout
        self._claimed: str | None = None
        self._offered: str | None = None
        """The node whose GPUs it last gave back."""
        self._must_fetch = False
        self._downloads = 0

    async def download(self) -> ReplicaUpdate:
        if self._must_fetch and self._claimed:
            self._must_fetch, self._downloads = False, self._downloads + 1
            return ReplicaUpdate(failure=await self._caches.fetch(self._claimed, self._download, self._seconds))
        self._claim(node := self._expected_node())
        self._book(node)
        self._must_fetch = bool(node and await self._caches.lacks(node, self._download))
        return ReplicaUpdate(pending=self._must_fetch)

    async def place(self) -> ReplicaUpdate:
        # Avoid the GPUs that the model's other replicas are downloading for, or this one would only release them.
        # Asking for others instead also tells an autoscaler that more nodes are wanted.
        preferred = self._claimed
        self._claim(None)
        self._ask_for_gpus(preferred, avoided := self._claimed_by_others())
        placing = asyncio.ensure_future(self._placed())
        try:
            while not (await asyncio.wait([placing], timeout=_POLL_SECONDS))[0]:
                if avoided and avoided - self._claimed_by_others():
                    return self._ask_again(offered=None)
        finally:
            placing.cancel()
        update, node = placing.result(), self._node
        may_move = node and not update.failure and self._downloads < _DOWNLOADS_FOR_A_REPLICA
        if may_move and await self._caches.lacks(str(node), self._download):
            return self._ask_again(offered=node)
        return update

    def _ask_again(self, offered: str | None) -> ReplicaUpdate:
        self.release_gpus()
        self._offered = offered
        return ReplicaUpdate(pending=True)

    def release_gpus(self) -> None:
        self._claim(None)
        super().release_gpus()

    def _expected_node(self) -> str | None:
        """The node where the replica will probably get its GPUs: one with room, or else the least booked."""
        taken = self._claimed_by_others()
        allowed = gpus_by_node(self._serving)
        nodes = {node: gpus for node, gpus in allowed.items() if gpus >= self._gpus and node not in taken}
        if self._offered in nodes:
            return self._offered
        stocked = {node: gpus for node, gpus in nodes.items() if self._caches.is_known_to_have(node, self._download)}
        return (
            self._placement.tightest(self._serving, stocked)
            or self._placement.tightest(self._serving, nodes)
            or max(stocked or nodes, key=lambda node: nodes[node] - self._placement.booked[node], default=None)
        )

    def _claimed_by_others(self) -> frozenset[str]:
        """The nodes on which other replicas with these weights are downloading, and will leave it no room."""
        claims = {node: gpus for (node, each), gpus in self._caches.claimed.items() if gpus and each == self._download}
        totals = gpus_by_node(self._serving) if claims else {}
        return frozenset(node for node, gpus in claims.items() if gpus + self._gpus > totals.get(node, 0))

    def _claim(self, node: str | None) -> None:
        if self._claimed:
            self._caches.claimed[self._claimed, self._download] -= self._gpus
        if node:
            self._caches.claimed[node, self._download] += self._gpus
        self._claimed = node
