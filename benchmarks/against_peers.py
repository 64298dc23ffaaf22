"""`owed` beside the bare client and the other harnesses, on one endpoint with no latency."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

from rig import HERE, IN_FLIGHT, Meter, Rig, meter
from timing import OWED, Cost, measure, median

PEERS = {"lm-eval": "lm-eval", "nemo-evaluator": "nemo", "inspect-ai": "inspect"}
_TURNS = 11
_PATIENCE = 11
"""A peer is stopped once it has taken this many times as long as `owed`, where its finished run is not needed."""


def short(rig: Rig) -> None:
    rig = rig.beside_peers()
    small, large = rig.count(10_000), rig.count(100_000)
    with meter() as endpoint:
        peers = _small(rig, endpoint, small, stop_slow_peers=False)
        endpoint.expect(small * len(peers))
        _again(rig, endpoint, rig.tasks(small), list(peers))
        _large(rig, endpoint, f"{large:,} trials", rig.tasks(large), large, peers)


def overhead(rig: Rig) -> None:
    """The main rows of `short` in a third of its time, since no peer runs to the end unless it is close."""
    rig = rig.beside_peers()
    small, large = rig.count(10_000), rig.count(100_000)
    with meter() as endpoint:
        _small(rig, endpoint, small, stop_slow_peers=True)
        _large(rig, endpoint, f"{large:,} trials", rig.tasks(large), large, {})


def real_length(rig: Rig) -> None:
    rig = rig.beside_peers()
    small, large = rig.count(10_000), rig.count(100_000)
    with meter("--reply-bytes", 2000) as endpoint:
        tasks = rig.tasks(small, real=True)
        ours, bare = _ours_and_bare(rig, endpoint, tasks, small, 1)
        plan = rig.owed("plan", times=3)
        peers = {name: _peer(rig, name, endpoint, tasks, _PATIENCE * ours.seconds) for name in PEERS if rig.peers}
        _compare(rig, f"{small:,} trials of real length", ours, bare, peers, least=4)
        rig.row("a plan of that finished run", str(plan), "under 1 s", plan.seconds < 1)
        fewshot = {"n": 8, "source": str(rig.shots()), "inline": True}
        rig.sweep([{"base_url": endpoint.url}], [rig.tasks(small, real=True, shots=False)], fewshot=fewshot)
        run, plan = rig.fresh_run(), rig.owed("plan", times=3)
        rig.row("the same with its shots under `fewshot`", f"{run}; a plan {plan}", "under 1 s", plan.seconds < 1)
        _large(rig, endpoint, f"{large:,} trials of real length", rig.tasks(large, real=True), large, peers)


def _small(rig: Rig, endpoint: Meter, count: int, stop_slow_peers: bool) -> dict[str, Cost]:
    """Print the rows for `count` short trials, fill in the chart, and return what each peer took."""
    tasks = rig.tasks(count)
    ours, bare = _ours_and_bare(rig, endpoint, tasks, count, rig.times)
    # This environment has all the extras and tools, and each of Ray's processes imports some of them.
    with_extras = replace(rig, program=OWED).fresh_run(rig.times)
    endpoint.expect(rig.times * count)
    plan = rig.owed("plan", times=5)
    endpoint.expect(0)
    most = _PATIENCE * ours.seconds if stop_slow_peers else None
    peers = {name: _peer(rig, name, endpoint, tasks, most) for name in PEERS if rig.peers}
    _compare(rig, f"{count:,} trials", ours, bare, peers, least=4)
    _compare(rig, "the same in the development environment", with_extras, bare, peers, least=4)
    rig.row("a plan of that finished run", str(plan), "under 1 s", plan.seconds < 1)
    costs = {"bare client": bare, "owed": ours, **peers}
    rig.chart.update({name: cost.seconds for name, cost in costs.items() if cost.finished})
    return peers


def _again(rig: Rig, endpoint: Meter, tasks: Path, peers: list[str]) -> None:
    """`owed` and the fastest peer take turns, since they are closer than the machine's drift."""
    theirs = {name: _peer(rig, name, endpoint, tasks, again=True) for name in peers}
    rivals = sorted(theirs, key=lambda name: theirs[name].seconds)[:1]
    turns = [
        (rig.owed("run"), *(_peer(rig, name, endpoint, tasks, again=True) for name in rivals)) for _ in range(_TURNS)
    ]
    ours, *medians = map(median, zip(*turns, strict=True))
    theirs |= zip(rivals, medians, strict=True)
    endpoint.expect(0)
    fastest = all(ours.seconds < cost.seconds for cost in theirs.values()) if theirs else None
    rig.row("that finished run, run again", f"{ours}{_listed(theirs)}", "faster than every peer", fastest)


def _large(rig: Rig, endpoint: Meter, work: str, tasks: Path, count: int, on_small: dict[str, Cost]) -> None:
    ours, bare = _ours_and_bare(rig, endpoint, tasks, count, rig.times)
    # One that took half as long again as another on the small run can't be the fastest here.
    least = min((cost.seconds for cost in on_small.values()), default=0)
    near = [name for name, cost in on_small.items() if cost.seconds < 1.5 * least]
    peers = {name: _peer(rig, name, endpoint, tasks, _PATIENCE * ours.seconds) for name in near}
    _compare(rig, work, ours, bare, peers, least=10, most=1.5)


def _ours_and_bare(rig: Rig, endpoint: Meter, tasks: Path, count: int, times: int) -> tuple[Cost, Cost]:
    """The two take turns, so that a machine whose speed drifts favours neither."""
    rig.sweep([{"base_url": endpoint.url}], [tasks])
    endpoint.take()
    turns = [(rig.fresh_run(), rig.bare_client(endpoint, tasks, 1)) for _ in range(times)]
    ours, bare = map(median, zip(*turns, strict=True))
    endpoint.expect(2 * times * count)
    return ours, bare


def _peer(rig: Rig, name: str, endpoint: Meter, tasks: Path, most: float | None = None, again: bool = False) -> Cost:
    if not again:
        shutil.rmtree(rig.folder / name, ignore_errors=True)
    command = [
        sys.executable,
        HERE / "peers.py",
        "run",
        rig.peers,
        PEERS[name],
        "--data",
        tasks,
        "--port",
        endpoint.port,
    ]
    cost = measure([*command, "--concurrency", IN_FLIGHT, "--work", rig.folder / name], rig.folder, most=most)
    began = float((rig.folder / name / "began").read_text())
    return replace(cost, seconds=cost.seconds - (began - cost.began), began=began)


def _compare(rig: Rig, work: str, ours: Cost, bare: Cost, peers: dict[str, Cost], least: int, most: float = 0) -> None:
    ratio = ours.seconds / bare.seconds
    beside = f"{ours} in {ours.mebibytes:.0f} MiB; the bare client {bare}: {ratio:.2f}×"
    rig.row(work, beside, f"at most {most}× the bare client" if most else "", ratio <= most if most else None)
    if peers:
        best = min(peers.values(), key=lambda cost: cost.seconds)
        lead = best.seconds / ours.seconds
        rig.row(
            "the same, by the peers",
            f"{'over ' * (not best.finished)}{lead:.1f}× as fast{_listed(peers)}",
            f"at least {least}×",
            lead >= least,
        )


def _listed(peers: dict[str, Cost]) -> str:
    return "".join(f"; {name} {cost}" for name, cost in peers.items())
