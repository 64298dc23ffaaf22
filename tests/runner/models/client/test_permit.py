import asyncio
from types import SimpleNamespace

from owed_runner.models.client import permit


def test_a_lapsed_permit_holds_requests_back_until_the_second_renewal(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(permit, "time", SimpleNamespace(time=lambda: now[0]))

    async def goes_through():
        held, seen = permit.SendPermit(), []
        held.renew()
        now[0] = 35
        waiting = asyncio.create_task(held.wait())
        for _ in range(3):
            await asyncio.sleep(0)
            seen.append(waiting.done())
            held.renew()
        return seen

    assert asyncio.run(goes_through()) == [False, False, True]
