"""Long replies in flight on MinIO, with a `kill -9` halfway: what is generated twice, and what saving them costs."""

import json
import subprocess
import sys
import time
from collections import Counter

from on_s3 import counted_s3
from owed_loaders.store.s3 import connect
from rig import Meter, Rig, meter
from timing import OWED, measure

_SLOTS, _TOKENS, _TOKENS_A_SECOND = 256, 8000, 60
_SAMPLING = {"temperature": 0, "max_tokens": 2 * _TOKENS}


def partial_replies(rig: Rig) -> None:
    tokens, tasks = rig.count(_TOKENS), [rig.tasks(_SLOTS)]
    flags = ("--slots", _SLOTS, "--tokens", tokens, "--tokens-a-second", _TOKENS_A_SECOND)
    with meter(*flags, program="token_meter.py") as engine, counted_s3(rig) as counter:
        model = {"base_url": engine.url, "concurrency": _SLOTS, "sampling": _SAMPLING}
        rig.sweep([model], tasks, store="s3://bench/without-ids")
        measure([older := str(rig.released or OWED), "run", "eval.toml"], rig.folder)
        expected = _texts(rig, older)
        rig.sweep([model | {"served_by": "vllm", "stream": True}], tasks, store="s3://bench/with-ids")
        engine.take()
        counter.requests.clear()
        killed = _run_until(rig, engine, _SLOTS * tokens // 2)
        rig.owed("run")
        attempts = [killed, engine.take()]
        puts = sum(method == b"PUT" for method, _, _ in counter.requests)
        if _texts(rig, OWED) != expected:
            sys.exit("the continued replies differ from the unbroken ones")
        size, size_before = _size("with-ids/"), _size("without-ids/")

    total = sum(map(Counter, attempts), Counter[str]())
    twice = total["generated"] - _SLOTS * tokens
    seconds = twice / (total["generated"] / total["active_s"])
    work = f"`kill -9` halfway through {_SLOTS} replies of {tokens:,} tokens"
    rig.row(work, f"{twice:,.0f} tokens generated twice: {seconds:.1f} s", "at most 10 s", seconds <= 10)
    busy = total["busy_slot_s"] / _SLOTS / total["active_s"]
    rig.row("its slots", f"busy {busy:.1%}", "at least 95%", busy >= 0.95)
    rate = puts / total["active_s"]
    rig.row("its PUTs", f"{puts} in {total['active_s']:.0f} s: {rate:.2f} a second", "at most 3", rate <= 3)
    other = "the older owed" if rig.released else "without token ids"
    measured = f"{size / 1e6:.2f} MB; {other} {size_before / 1e6:.2f} MB: {size / size_before:.2f}×"
    rig.row("the finished run", measured, "at most 2.5×", size <= 2.5 * size_before)


def _run_until(rig: Rig, engine: Meter, tokens: int) -> dict[str, float]:
    """Kill the run once it has generated so many, and give the counters of all that it had asked for."""
    with subprocess.Popen([OWED, "run", "eval.toml"], cwd=rig.folder, stderr=subprocess.DEVNULL) as process:
        while engine.read()["generated"] < tokens:
            if process.poll() is not None:
                sys.exit("the run ended before it was killed")
            time.sleep(0.1)
        process.kill()
    generated = 0.0
    while generated != (generated := engine.read()["generated"]):
        time.sleep(0.5)
    return engine.take()


def _texts(rig: Rig, program: str) -> list[str]:
    rows = subprocess.run([program, "export", "eval.toml"], cwd=rig.folder, capture_output=True, check=True).stdout
    return [json.loads(row)["output"] for row in rows.splitlines()]


def _size(prefix: str) -> int:
    return sum(each["Size"] for each in connect().list_objects_v2(Bucket="bench", Prefix=prefix)["Contents"])
