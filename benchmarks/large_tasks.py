"""Measure what tasks of 500 KB cost: how much an edit adds to the store, and each command's memory.

The text is random, so it hardly compresses. At full size this needs 8 GB in the folder for temporary files.
"""

import argparse
import base64
import csv
import json
import random
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

from rig import Meter, Rig, meter
from timing import OWED, measure

_TASK_BYTES, _MOST_MEBIBYTES, _MOST_GROWTH = 500_000, 600, 0.02
_CORRECTED = {"answer": "corrected"}
_EDITS: dict[str, Callable[[list[dict[str, str]]], list[dict[str, str]]]] = {
    "one target corrected": lambda rows: [*rows[:7], rows[7] | _CORRECTED, *rows[8:]],
    "the first prompt edited": lambda rows: [rows[0] | {"question": f"Read. {rows[0]['question']}"}, *rows[1:]],
    "a row inserted, one removed and one moved": lambda rows: [*_rows(1, len(rows)), *rows[2:], rows[0]],
}


@dataclass(frozen=True)
class Peak:
    """The most memory that a command held, in MiB."""

    largest: float
    """Of its largest process, as timing.py counts it."""
    together: float
    """Of all its processes at one time, Ray's included, with each shared page counted once."""
    seconds: float

    def __str__(self) -> str:
        return f"{self.largest:,.0f} MiB, all processes {self.together:,.0f} MiB, {self.seconds:.1f} s"


def growth(rig: Rig, endpoint: Meter) -> None:
    """With --released, also the first edit of a run that it stored."""
    count = max(10, rig.count(200))
    starts = [("", OWED, OWED, list(_EDITS))]
    if rig.released:
        older, first = str(rig.released), list(_EDITS)[:1]
        starts += [(", by the older owed", older, older, first), (", after an upgrade", older, OWED, first)]
    for label, stored_by, edited_by, edits in starts:
        rows, source = list(_rows(count)), rig.folder / "edited.jsonl"
        rig.sweep([{"base_url": endpoint.url}], [_write(rows, source)])
        measure([stored_by, "run", "eval.toml"], rig.folder)
        for name in edits:
            before = _size(rig.folder / "runs")
            _write(rows := _EDITS[name](rows), source)
            measure([edited_by, "run", "eval.toml"], rig.folder)
            share = _size(rig.folder / "runs") / before - 1
            measured = f"the store of {before / 1e6:.0f} MB grows by {share:.2%}"
            rig.row(f"{name} among {count} tasks{label}", measured, "under 2%", share < _MOST_GROWTH)


def memory(rig: Rig, endpoint: Meter, suffix: str) -> None:
    """A bundle holds JSON Lines whatever the source, so the commands that read one are measured only for that."""
    count = rig.count(2_000)
    commands = {"a plan": ["plan", "eval.toml"], "a run": ["run", "eval.toml"]}
    if suffix == "jsonl":
        commands = {
            "a plan": ["plan", "eval.toml"],
            "a run of the first half": ["run", "eval.toml", "--limit", str(count // 2)],
            "a resume of the rest": ["run", "--resume", "runs/eval"],
            "a report with its page": ["report", "runs/eval", "--html", "out.html"],
            "an export": ["export", "runs/eval", "-o", "out.jsonl"],
        }
    # A command's peak starts at that of the process which starts it, so another process writes the tasks.
    with ProcessPoolExecutor(1) as writer:
        source = writer.submit(_write_new, count, rig.folder / f"large.{suffix}").result()
    peaks: dict[str, list[Peak]] = {name: [] for name in commands}
    for program in filter(None, (OWED, rig.released)):
        rig.sweep([{"base_url": endpoint.url}], [source])
        endpoint.take()
        for name, arguments in commands.items():
            peaks[name].append(_peak([program, *arguments], rig.folder))
        endpoint.expect(count)
    for name, (own, *older) in peaks.items():
        beside = "".join(f"; the older owed {each}: {own.largest / each.largest:.2f}×" for each in older)
        rig.row(f"{name}, {count:,} tasks in {suffix}", f"{own}{beside}", "600 MiB", own.largest < _MOST_MEBIBYTES)
    for path in (source, rig.folder / "out.jsonl"):
        path.unlink(missing_ok=True)


def floor(rig: Rig, endpoint: Meter) -> None:
    rig.sweep([{"base_url": endpoint.url}], [rig.tasks(2_000)])
    rig.row("a run of 2,000 one-line tasks", str(_peak([OWED, "run", "eval.toml"], rig.folder)))


def _rows(count: int, first: int = 0) -> Iterator[dict[str, str]]:
    for n in range(first, first + count):
        text = base64.b64encode(random.Random(n).randbytes(_TASK_BYTES * 3 // 4)).decode()
        yield {"question": f"{text}{' ' * 200}What is {n}+{n + 1}?", "answer": str(2 * n + 1)}


def _write_new(count: int, path: Path) -> Path:
    return _write(_rows(count), path)


def _write(rows: Iterable[dict[str, str]], path: Path) -> Path:
    if path.suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        with pq.ParquetWriter(path, pa.schema({"question": pa.string(), "answer": pa.string()})) as writer:
            remaining = iter(rows)
            while group := [row for _, row in zip(range(100), remaining, strict=False)]:
                writer.write_table(pa.Table.from_pylist(group))
        return path
    with open(path, "w", newline="") as file:
        if path.suffix == ".csv":
            table = csv.DictWriter(file, ["question", "answer"])
            table.writeheader()
            table.writerows(rows)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _peak(command: list[object], folder: Path) -> Peak:
    others, ended, most = set(psutil.Process().children(recursive=True)), threading.Event(), 0

    def watch() -> None:
        nonlocal most
        while not ended.wait(0.5):
            most = max(most, sum(map(_share_of_memory, set(psutil.Process().children(recursive=True)) - others)))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        cost = measure(command, folder)
    finally:
        ended.set()
        watcher.join()
    return Peak(cost.mebibytes, most / 2**20, cost.seconds)


def _share_of_memory(process: psutil.Process) -> int:
    try:
        return int(process.memory_full_info().pss)
    except psutil.Error:
        return 0


def main() -> None:
    names = ["growth", "floor", "jsonl", "csv", "parquet"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument("--released", type=Path, help="the program of an older owed to compare with")
    parser.add_argument("--scale", type=float, default=1, help="a share of each count of tasks")
    options = parser.parse_args()
    for name in set(options.names) - set(names):
        parser.error(f"there is no benchmark {name}")
    print("| work | measured | goal |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch, meter() as endpoint:
        rig = Rig(Path(scratch), options.scale, 1, None, [], options.released and options.released.absolute())
        for name in options.names or names:
            if name in ("growth", "floor"):
                (growth if name == "growth" else floor)(rig, endpoint)
            else:
                memory(rig, endpoint, name)


if __name__ == "__main__":
    main()
