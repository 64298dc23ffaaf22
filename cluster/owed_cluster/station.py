"""One actor that pumps for many endpoints. A process for each would cost more to start than most of them take."""

from collections.abc import Sequence

from owed_cluster.gpu_actor import GpuActor
from owed_runner.models.serving import Serving
from owed_runner.running.executor import News


class Station:
    def __init__(self) -> None:
        self._replicas: dict[int, GpuActor] = {}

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
