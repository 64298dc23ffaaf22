"""How soon and how full `owed` keeps its engines, and how many one driver can feed."""

import importlib
import json
import shutil
import sys
from collections.abc import Mapping
from typing import Any

from rig import HERE, Rig, meter
from timing import measure

_BARE_RAY = "import ray, sys, time; ray.init(include_dashboard=False); open('up', 'w').write(str(time.monotonic()))"


def start(rig: Rig) -> None:
    # A home with this file keeps a plain Ray from asking cloud metadata addresses.
    (rig.folder / "ray_bootstrap_config.yaml").write_text("{}")
    private = {"HOME": str(rig.folder), "RAY_USAGE_STATS_ENABLED": "0"}
    began = measure([sys.executable, "-c", _BARE_RAY], rig.folder, environment=private).began
    bare = float((rig.folder / "up").read_text()) - began
    with meter() as endpoint:
        rig.sweep([{"base_url": endpoint.url}], [rig.tasks(100)])
        began = rig.fresh_run().began
        ours = endpoint.expect(100)["first_at"] - began
    rig.row(
        "command to first request",
        f"{ours:.2f} s; a bare `ray.init` {bare:.2f} s",
        "at most 1.5 s more",
        ours <= bare + 1.5,
    )


def stopping(rig: Rig) -> None:
    """Two models that agree on every task are compared, so each look waits for the grades of both."""
    for stop_when, models in (({"margin": 0.002}, 1), ({"differs_from": "m0", "margin": 0.002}, 2)):
        with meter("--slots", 64 * models, "--latency-ms", 500) as endpoint:
            rig.sweep(
                [{"base_url": endpoint.url, "concurrency": 80}] * models, [rig.tasks(14_042)], stop_when=stop_when
            )
            rig.fresh_run()
            counters = endpoint.take()
        busy = counters["busy_slot_s"] / (64 * models) / counters["active_s"]
        work = f"64 slots × 500 ms a model, `stop_when` with {', '.join(stop_when)}"
        rig.row(work, f"busy {busy:.1%} over {counters['requests']:,.0f} requests", "at least 90%", busy >= 0.9)


def slots(rig: Rig) -> None:
    each = rig.count(1000)
    with meter("--slots", 256, "--latency-ms", 200) as endpoint:
        rig.sweep([{"base_url": endpoint.url, "concurrency": 320}], [rig.tasks(each, n * each) for n in range(20)])
        rig.fresh_run()
        counters = endpoint.expect(20 * each)
    busy = counters["busy_slot_s"] / 256 / counters["active_s"]
    rig.row(
        f"256 slots × 200 ms, {20 * each:,} trials in 20 benchmarks", f"busy {busy:.1%}", "at least 95%", busy >= 0.95
    )

    flags = ["--slots", 128, "--latency-ms", 10, "--spread", 100, "--speeds", "1,2"]
    rig.sweep(
        [_launched(rig, flags, replicas=2, concurrency=160)], [rig.tasks(2 * each, 2 * n * each) for n in range(20)]
    )
    rig.fresh_run()
    replicas = _counters(rig)
    ideal = (
        sum(each["busy_slot_s"] * each["speed"] for each in replicas) / 128 / sum(each["speed"] for each in replicas)
    )
    took = max(each["last_at"] for each in replicas) - min(each["first_at"] for each in replicas)
    work = f"{40 * each:,} replies of 10 ms to 1 s, one replica twice as fast as the other"
    rig.row(work, f"{took:.1f} s; ideal {ideal:.1f} s: {took / ideal - 1:+.1%}", "within 10%", took <= 1.1 * ideal)


def fleet(rig: Rig) -> None:
    sys.path.insert(0, str(HERE.parent / "tests"))
    trials = rig.count(60_000)
    rig.sweep(
        [_launched(rig, ["--slots", 64, "--latency-ms", 2000], replicas=32, gpus=1, concurrency=80)],
        [rig.tasks(trials)],
    )
    with importlib.import_module("support.ray_head").serve_ray(gpus=0) as cluster:
        for node in "abcd":
            cluster.add_node(node, gpus=8)
        cost = rig.owed("run", "--address", cluster.address, environment=cluster.environment)
    replicas = _counters(rig)
    busy = sum(each["busy_slot_s"] for each in replicas) / 64 / sum(each["active_s"] for each in replicas)
    measured = f"{len(replicas)} replicas were busy {busy:.1%}; the driver used {cost.cpu:.1f} s of CPU in {cost}"
    rig.row(f"32 replicas of 64 slots × 2 s on four nodes, {trials:,} trials", measured)


def _launched(rig: Rig, flags: list[object], **keys: int) -> Mapping[str, Any]:
    shutil.rmtree(rig.folder / "stats", ignore_errors=True)
    (rig.folder / "stats").mkdir()
    command = [sys.executable, HERE / "meter.py", "--port", "{port}", "--stats", rig.folder / "stats", *flags]
    return {"engine": "command", "command": list(map(str, command)), **keys}


def _counters(rig: Rig) -> list[dict[str, float]]:
    """Of the replicas that got any request."""
    every = [json.loads(path.read_text()) for path in (rig.folder / "stats").glob("*.json")]
    return [each for each in every if each["requests"]]
