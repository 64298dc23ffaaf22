"""What the benchmarks share: tasks, sweeps, the meter, and the table that they fill."""

import contextlib
import json
import random
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomli_w

from meter import WORDS
from timing import OWED, Cost, measure

HERE = Path(__file__).resolve().parent
IN_FLIGHT = 64
GSM8K = HERE.parents[1] / "shared/data/gsm8k/test.jsonl"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Meter:
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    def read(self) -> dict[str, float]:
        """Its counters since they were last taken."""
        with _DIRECT.open(f"http://127.0.0.1:{self.port}/stats") as reply:
            counters: dict[str, float] = json.load(reply)
        return counters

    def take(self) -> dict[str, float]:
        """Read its counters, and set them to zero."""
        counters = self.read()
        _DIRECT.open(f"http://127.0.0.1:{self.port}/reset", b"").close()
        return counters

    def expect(self, requests: int) -> dict[str, float]:
        if (counters := self.take())["requests"] != requests:
            sys.exit(f"the meter counted {counters['requests']:,} requests, and not {requests:,}")
        return counters


@dataclass
class Rig:
    folder: Path
    scale: float
    times: int
    peers: Path | None
    vllm: list[str]
    released: Path | None
    chart: dict[str, float] = field(default_factory=dict)
    program: str = OWED
    """The path of the `owed` program that this rig's methods run."""

    def beside_peers(self) -> "Rig":
        """A copy that runs a plain install of `owed`, since each peer has its own too. It shares this rig's chart."""
        return replace(self, program=str(self.peers / "owed/bin/owed")) if self.peers else self

    def count(self, full: int) -> int:
        return max(1, int(full * self.scale))

    def row(self, work: str, measured: str, goal: str = "", met: bool | None = None) -> None:
        print(f"| {work} | {measured} | {goal}{', **missed**' * (met is False)} |", flush=True)

    def tasks(self, count: int, first: int = 0, real: bool = False, shots: bool = True) -> Path:
        """Sums. `real` puts a word problem before each, and `shots` eight solved ones before that."""
        path = self.folder / f"{'real' if real else 'sums'}-{first}-{count}{'' if shots else '-bare'}.jsonl"
        if not path.exists():
            solved = problems() if real else [("", "")]
            header = "".join(f"{question}\n{answer}\n\n" for question, answer in solved[:8]) if real and shots else ""
            with open(path, "w") as file:
                for n in range(first, first + count):
                    question = f"{header}{solved[n % len(solved)][0]}{' ' * 200 * real}What is {n}+{n + 1}?"
                    file.write(json.dumps({"question": question, "answer": str(2 * n + 1)}) + "\n")
        return path

    def shots(self) -> Path:
        path = self.folder / "shots.jsonl"
        rows = [{"question": question, "answer": answer} for question, answer in problems()[:8]]
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    def sweep(self, models: list[Mapping[str, Any]], sources: list[Path], store: str = "runs", **keys: Any) -> None:
        """Write eval.toml, which starts with no run."""
        common = {"sampling": {"temperature": 0, "max_tokens": 32}, "concurrency": IN_FLIGHT}
        benchmark = {"prompt": "{{ question }}", "target": "{{ answer }}", "graders": ["contains"], **keys}
        table = {
            "store": store,
            "models": {f"m{n}": {"model": f"m{n}", **common, **model} for n, model in enumerate(models)},
            "benchmarks": {f"b{n}": {"source": str(source), **benchmark} for n, source in enumerate(sources)},
        }
        (self.folder / "eval.toml").write_text(tomli_w.dumps(table))
        self.forget()

    def forget(self) -> None:
        shutil.rmtree(self.folder / "runs", ignore_errors=True)

    def owed(self, command: str, *flags: str, times: int = 1, environment: Mapping[str, str] = {}) -> Cost:
        return measure([self.program, command, "eval.toml", *flags], self.folder, times, environment=environment)

    def fresh_run(self, times: int = 1) -> Cost:
        return measure([self.program, "run", "eval.toml"], self.folder, times, self.forget)

    def bare_client(self, meter: Meter, tasks: Path, times: int = 1) -> Cost:
        return measure([sys.executable, HERE / "bare_client.py", meter.url, tasks, IN_FLIGHT], self.folder, times)


def problems() -> list[tuple[str, str]]:
    """GSM8K's, or where that is not at hand, made-up words of the same length."""
    if GSM8K.exists():
        return [(row["question"], row["answer"]) for row in map(json.loads, GSM8K.read_bytes().splitlines())]
    draw = random.Random(0)
    return [(" ".join(draw.choices(WORDS, k=50)), " ".join(draw.choices(WORDS, k=60))) for _ in range(1319)]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def meter(*flags: object, program: str = "meter.py", port: int = 0) -> Iterator[Meter]:
    port = port or free_port()
    with subprocess.Popen([sys.executable, HERE / program, "--port", str(port), *map(str, flags)]) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            yield Meter(port)
        finally:
            process.kill()
