"""Large runs, wide runs and long answers."""

import subprocess
import time

from rig import IN_FLIGHT, Rig, meter
from timing import OWED

_GIB = 1024


def million(rig: Rig) -> None:
    small, large = rig.count(100_000), rig.count(1_000_000)
    with meter() as endpoint:
        rig.sweep([{"base_url": endpoint.url}], [rig.tasks(small)])
        base = rig.fresh_run()
        regrade = rig.owed("run", '--set=benchmarks.b0.graders=["numeric"]', "--set=benchmarks.b0.extract=last_number")
        rig.row(f"a regrade of {small:,} answers", str(regrade), "under 15 s", regrade.seconds < 15)

        rig.sweep([{"base_url": endpoint.url}], [rig.tasks(large)])
        run, plan = rig.fresh_run(), rig.owed("plan")
        endpoint.expect(small + large)
    ratio = run.seconds / large / (base.seconds / small)
    measured = f"{run} in {run.mebibytes:,.0f} MiB; a trial takes {ratio:.2f}× its time at {small:,}"
    rig.row(f"{large:,} trials", measured, "1.5 GiB, 1.2×", run.mebibytes < 1.5 * _GIB and ratio <= 1.2)
    rig.row("the driver's CPU for each further trial", f"{(run.cpu - base.cpu) / (large - small) * 1e6:.0f} µs")
    met = plan.seconds < 30 and plan.mebibytes < _GIB
    rig.row(f"a plan of {large:,} finished, distinct tasks", f"{plan} in {plan.mebibytes:,.0f} MiB", "30 s, 1 GiB", met)


def grid(rig: Rig) -> None:
    tasks = rig.count(10_000)
    with meter() as endpoint:
        rig.sweep([{"base_url": endpoint.url}] * 10, [rig.tasks(tasks)], repeats=10)
        rig.fresh_run()
        plan = rig.owed("plan")
        endpoint.expect(100 * tasks)
    work = f"a plan of {tasks:,} tasks × 10 models × 10 repeats, finished"
    rig.row(work, f"{plan} in {plan.mebibytes:,.0f} MiB", "5 s, 1 GiB", plan.seconds < 5 and plan.mebibytes < _GIB)


def wide(rig: Rig) -> None:
    each = rig.count(100)
    with meter() as endpoint:
        rig.sweep([{"base_url": endpoint.url}], [rig.tasks(1000 * each)])
        one = rig.fresh_run()
        rig.sweep([{"base_url": endpoint.url}] * 20, [rig.tasks(each, n * each) for n in range(50)])
        many = rig.fresh_run()
        endpoint.expect(2000 * each)
    ratio = many.seconds / one.seconds
    rig.row(
        f"20 models × 50 benchmarks × {each} tasks",
        f"{many}; one cell {one}: {ratio:.2f}×",
        "within 1.5×",
        ratio <= 1.5,
    )


def long_answers(rig: Rig) -> None:
    trials, peaks = rig.count(20_000), []
    for size in (0, 50_000):
        with meter("--reply-bytes", size) as endpoint:
            rig.sweep([{"base_url": endpoint.url}], [rig.tasks(trials)], extract="last_number", graders=["numeric"])
            peaks.append(rig.fresh_run().mebibytes)
            endpoint.expect(trials)
    measured = f"{peaks[1]:.0f} MiB; with short ones {peaks[0]:.0f} MiB: {peaks[1] / peaks[0]:.2f}×"
    rig.row(f"{trials:,} answers of 50 KB", measured, "within 1.3×", peaks[1] <= 1.3 * peaks[0])


def killed(rig: Rig) -> None:
    trials, per_second = rig.count(10_000), IN_FLIGHT / 0.05
    with meter("--latency-ms", 50) as endpoint:
        rig.sweep([{"base_url": endpoint.url}], [rig.tasks(trials)])
        bought = 0.0
        with subprocess.Popen([OWED, "run", "eval.toml"], cwd=rig.folder, stderr=subprocess.DEVNULL) as process:
            while bought < trials / 2 and process.poll() is None:
                time.sleep(0.05)
                bought += endpoint.take()["requests"]
            process.kill()
        rig.owed("run")
        twice, allowed = bought + endpoint.take()["requests"] - trials, IN_FLIGHT + per_second
    goal = f"at most {allowed:,.0f}: those in flight, and one second's"
    rig.row(
        f"`kill -9` halfway through {trials:,} trials of 50 ms", f"{twice:,.0f} bought twice", goal, twice <= allowed
    )
