"""How a wide sweep's commands fare as its attempts add up. It prints a Markdown table.

The sweep is 200 models × 30 benchmarks × 2 tasks. Its first and its last attempt are real. The 98 between them would
take a quarter of an hour, so only their entries are stored, by the code that an attempt stores its entry with. For the
other owed they are copies of its second entry, which is what its attempts that change nothing would store.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tomli_w
from msgspec.structs import replace

from owed_loaders.store import open_store
from owed_runner.checkpoint.attempts import Attempts, CellEntry
from rig import HERE, meter
from timing import OWED, Cost, measure

MODELS, BENCHMARKS, TASKS, ATTEMPTS = 200, 30, 2, 100
_MIB = 1 << 20


def unchanged(cells: Sequence[CellEntry], left: int) -> list[CellEntry]:
    """Like the next three, it gives the cells of the attempt that has `left` more after it."""
    return list(cells)


def new_model(cells: Sequence[CellEntry], left: int) -> list[CellEntry]:
    return list(cells[: len(cells) - left * BENCHMARKS])


def new_tasks(cells: Sequence[CellEntry], left: int) -> list[CellEntry]:
    """The benchmarks take turns to be edited."""
    edits = {f"b{number}": (left + number) // BENCHMARKS for number in range(BENCHMARKS)}
    return [replace(each, tasks=f"{edits[each.benchmark]:032}") if edits[each.benchmark] else each for each in cells]


def other_half(cells: Sequence[CellEntry], left: int) -> list[CellEntry]:
    return [each for position, each in enumerate(cells) if position // BENCHMARKS % 2 == left % 2]


HISTORIES: dict[str, Callable[[Sequence[CellEntry], int], list[CellEntry]]] = {
    "change nothing": unchanged,
    "each add a model": new_model,
    "each edit a benchmark's tasks": new_tasks,
    "select each half of the models in turn": other_half,
}


class Sweep:
    """The sweep in a folder of its own, with its runs beside it."""

    def __init__(self, folder: Path, models: dict[str, object], times: int) -> None:
        self.folder, self.times = folder, times
        folder.mkdir(parents=True, exist_ok=True)
        benchmarks = {}
        for number in range(BENCHMARKS):
            rows = [{"question": f"What is {number}+{n}?", "answer": str(number + n)} for n in range(TASKS)]
            (folder / f"b{number}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            keys = {"prompt": "{{ question }}", "target": "{{ answer }}", "graders": ["contains"]}
            benchmarks[f"b{number}"] = {"source": f"b{number}.jsonl", **keys}
        (folder / "eval.toml").write_text(tomli_w.dumps({"models": models, "benchmarks": benchmarks}))

    def cost(self, command: str, run: str, *flags: str, program: object = OWED) -> Cost:
        target = ["eval.toml", "-o", run] if command in ("plan", "run") else [run]
        return measure([program, command, *target, *flags], self.folder)

    def plans(self, run: str, *flags: str) -> tuple[Cost, Cost]:
        """Of `one` and of this run. They take turns, so that a machine whose speed drifts treats both alike."""
        pairs = [[self.cost("plan", each, *flags) for each in ("one", run)] for _ in range(self.times)]
        base, own = sorted(pairs, key=lambda pair: pair[1].cpu / pair[0].cpu)[len(pairs) // 2]
        return base, own

    def attempt(self, run: str, program: object = OWED) -> Cost:
        return self.cost("run", run, program=program)

    def first_attempt(self, run: str, program: object = OWED) -> None:
        if not (self.folder / run).exists():
            self.attempt(run, program)

    def copy(self, run: str, to: str) -> Path:
        shutil.rmtree(self.folder / to, ignore_errors=True)
        return Path(shutil.copytree(self.folder / run, self.folder / to))

    def with_history(self, cells_of: Callable[[Sequence[CellEntry], int], list[CellEntry]]) -> str:
        """A run with the answers of `one`, and a hundred attempts."""
        with ProcessPoolExecutor(1) as process:  # A command's peak memory counts that of the process that starts it.
            process.submit(_store_history, self.copy("one", "many"), cells_of).result()
        self.attempt("many")
        return "many"

    def entry_mebibytes(self, run: str) -> float:
        return sum(path.stat().st_size for path in (self.folder / run).glob("attempt*/*")) / _MIB


def _store_history(run: Path, cells_of: Callable[[Sequence[CellEntry], int], list[CellEntry]]) -> None:
    """Replace the run's entries by those of all the attempts but the last."""
    attempts = Attempts(store := open_store(str(run)))
    attempts.refresh()
    first = attempts.entries[-1]
    for name in ("attempts", "attempt_parts"):
        shutil.rmtree(run / name)
    attempts, whole = Attempts(store), [replace(each, to_infer=0, to_grade=0) for each in first.cells]
    for left in range(ATTEMPTS - 1, 0, -1):
        cells, usage = cells_of(whole, left), first.usage if left == ATTEMPTS - 1 else {}
        names = first.sweep_cells[: len(cells)] if cells_of is new_model else first.sweep_cells
        attempts.begin(replace(first, cells=cells, sweep_cells=names, usage=usage, launched=[]), after=0)


def shown(cost: Cost, base: Cost | None = None, of: str = "") -> str:
    ratio = f", {cost.cpu / base.cpu:.2f}× {of}" if base else ""
    return f"{cost.cpu:.2f} s of CPU in {cost.mebibytes:,.0f} MiB{ratio}"


def one_attempt(sweep: Sweep, other: Path | None) -> Iterator[tuple[str, str]]:
    sweep.first_attempt("one")
    if other:
        sweep.first_attempt("other", other)
    for command in ("plan", "report", "status", "run"):
        pairs = []
        for _ in range(sweep.times):
            sweep.copy("one", "again")
            own = sweep.cost(command, "again")
            if other:
                sweep.copy("other", "again")
            pairs.append((own, sweep.cost(command, "again", program=other) if other else None))
        own, theirs = sorted(pairs, key=lambda pair: pair[0].cpu / (pair[1].cpu if pair[1] else 1))[len(pairs) // 2]
        yield f"`{command}` after 1 attempt", shown(own, theirs, f"the other's {shown(theirs)}" if theirs else "")


def many_attempts(sweep: Sweep, other: Path | None) -> Iterator[tuple[str, str]]:
    sweep.first_attempt("one")
    for name, cells_of in HISTORIES.items():
        run = sweep.with_history(cells_of)
        base, own = sweep.plans(run)
        stored = f"; the entries take {sweep.entry_mebibytes(run):.2f} MiB"
        yield f"`plan` after {ATTEMPTS} attempts that {name}", shown(own, base, "that after 1") + stored


def upgrade(sweep: Sweep, other: Path | None) -> Iterator[tuple[str, str]]:
    """A hundred attempts of the other owed, which change nothing, and then one of this."""
    if not other:
        return
    sweep.first_attempt("one")
    sweep.first_attempt("other", other)
    run = sweep.copy("other", "upgraded")
    sweep.attempt("upgraded", other)
    second = (run / "attempts/000002.json").read_text()
    for number in range(3, ATTEMPTS + 1):
        (run / f"attempts/{number:06}.json").write_text(second.replace('"number": 2,', f'"number": {number},', 1))
    theirs, stored = sweep.cost("plan", "upgraded", program=other), sweep.entry_mebibytes("upgraded")
    yield f"the other's `plan` after {ATTEMPTS} of its attempts", f"{shown(theirs)}; the entries take {stored:.0f} MiB"
    yield "`plan` of that run", shown(sweep.cost("plan", "upgraded"), theirs, "the other's")
    sweep.attempt("upgraded")
    base, own = sweep.plans("upgraded")
    yield "the same after one new attempt", shown(own, base, "that after 1")
    shutil.rmtree(run)


def family(sweep: Sweep, other: Path | None) -> Iterator[tuple[str, str]]:
    """Its first attempt starts an engine for each checkpoint, which takes minutes."""
    for step in range(MODELS):
        (checkpoint := sweep.folder / f"checkpoints/step{step}").mkdir(parents=True, exist_ok=True)
        (checkpoint / "config.json").write_text(json.dumps({"step": step}))
    sweep.first_attempt("one")
    run = sweep.with_history(new_model)
    for name, flags in (("a family", ()), ("a family with `latest = 3`", ("--set", "models.m.latest=3"))):
        base, own = sweep.plans(run, *flags)
        yield f"`plan` of {name} after 1 attempt", shown(base)
        yield f"the same after {ATTEMPTS} that each add a checkpoint", shown(own, base, "that after 1")


PARTS = {each.__name__: each for each in (one_attempt, many_attempts, upgrade, family)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PARTS))
    parser.add_argument("--released", type=Path, help="the program of an older owed to compare with")
    parser.add_argument("--folder", type=Path, help="where to keep the first attempts, so that they are made once")
    parser.add_argument("--port", type=int, default=0, help="the meter's, which must stay the same for one --folder")
    parser.add_argument("--times", type=int, default=3, help="runs of each command, of which the median counts")
    options = parser.parse_args()
    for name in set(options.names) - PARTS.keys():
        parser.error(f"there is no benchmark {name}")
    print("| work | measured |\n| --- | --- |")
    sampling = {"sampling": {"temperature": 0, "max_tokens": 32}}
    with tempfile.TemporaryDirectory() as scratch, meter(port=options.port) as endpoint:
        folder = (options.folder or Path(scratch)).absolute()
        hosted = {f"m{n}": {"model": f"m{n}", "base_url": endpoint.url, **sampling} for n in range(MODELS)}
        command = [sys.executable, str(HERE / "meter.py"), "--port", "{port}"]
        checkpoints = {"m": {"model": "checkpoints/step*", "engine": "command", "command": command, **sampling}}
        for name in options.names or PARTS:
            kind, models = ("family", checkpoints) if name == "family" else ("hosted", hosted)
            sweep = Sweep(folder / kind, dict(models), options.times)
            for work, measured in PARTS[name](sweep, options.released and options.released.absolute()):
                print(f"| {work} | {measured} |", flush=True)


if __name__ == "__main__":
    main()
