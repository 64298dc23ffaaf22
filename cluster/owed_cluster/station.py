"""One actor that pumps for many endpoints. A process for each would cost more to start than most of them take."""

import gc
from collections.abc import Sequence

from owed_cluster.gpu_actor import GpuActor
from owed_runner.models.serving import Serving
from owed_runner.running.executor import News

_GARBAGE = 20_000
"""Objects between collections. A call makes many that end with it, and hardly any cycles."""


class Station:
    def __init__(self) -> None:
        self._replicas: dict[int, GpuActor] = {}
        gc.freeze()
        gc.set_threshold(_GARBAGE)

    async def open(self, number: int, serving: Serving) -> News:
        self._replicas[number] = GpuActor(serving)
        return News()

    async def call(self, number: int, method: str, arguments: Sequence[object]) -> News:
        if (replica := self._replicas.get(number)) is None:
            return News(lost="it was closed")
        if method == "close":
            del self._replicas[number]
        news: News = await getattr(replica, method)(*arguments)
        return news
