"""The limit: an aiohttp client that sends each question and keeps nothing.

bare_client.py URL TASKS.jsonl IN_FLIGHT [SAMPLING_AS_JSON]
"""

import asyncio
import json
import sys

import aiohttp
import uvloop


async def send_all(url: str, path: str, in_flight: int, sampling: dict[str, object]) -> None:
    async def send_each() -> None:
        for line in lines:
            messages = [{"role": "user", "content": json.loads(line)["question"]}]
            request = {"model": "m", "messages": messages, **sampling}
            async with session.post(f"{url}/chat/completions", json=request, raise_for_status=True) as response:
                await response.json()

    with open(path, "rb") as lines:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(send_each() for _ in range(in_flight)))


if __name__ == "__main__":
    uvloop.run(send_all(sys.argv[1], sys.argv[2], int(sys.argv[3]), json.loads("".join(sys.argv[4:]) or "{}")))
