"""How long a source takes to load in each format, beside Python's own parse of the same rows as JSON lines."""

import subprocess
import sys

from rig import Rig
from timing import OWED, measure

_FILES = {"JSON": "tasks.json", "CSV": "tasks.csv", "Parquet": "tasks.parquet", "a `datasets` folder": "tasks"}
_LOAD = "import sys, owed; assert sum(1 for _ in owed.tasks(sys.argv[1])) == int(sys.argv[2])"
_PARSE = "import json, sys; sum(1 for line in open(sys.argv[1]) if json.loads(line))"


def loading(rig: Rig) -> None:
    count = rig.count(1_000_000)
    source = rig.tasks(count)
    plain = measure([sys.executable, "-c", _PARSE, source], rig.folder)
    for format, name in {"JSONL": source.name, **_FILES}.items():
        if name != source.name:
            subprocess.run([OWED, "tasks", source, "--save", name], cwd=rig.folder, check=True, capture_output=True)
        cost = measure([sys.executable, "-c", _LOAD, name, count], rig.folder)
        measured = f"{cost} in {cost.mebibytes:.0f} MiB; {cost.seconds / plain.seconds:.1f}× `json.loads`"
        rig.row(
            f"loading {count:,} tasks from {format}",
            measured,
            "10 s, 1 GiB",
            cost.seconds < 10 and cost.mebibytes < 1024,
        )


def help_text(rig: Rig) -> None:
    ours, empty = (measure(command, rig.folder, 5) for command in ([OWED, "--help"], [sys.executable, "-c", "pass"]))
    rig.row("`owed --help`", f"{ours}; an empty Python program {empty}", "under 0.3 s", ours.seconds < 0.3)
