"""How long a source takes to load in each format, beside Python's own parse of the same rows as JSON lines.

loading.py [--tasks N] [--times N]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import OWED, measure, print_heading, print_row, write_tasks

FILES = {
    "JSONL": "tasks.jsonl",
    "JSON": "tasks.json",
    "CSV": "tasks.csv",
    "Parquet": "tasks.parquet",
    "datasets": "tasks",
}
LOAD = "import sys, owed; assert sum(1 for _ in owed.tasks(sys.argv[1])) == int(sys.argv[2])"
PARSE = "import json, sys; sum(1 for line in open(sys.argv[1]) if json.loads(line))"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1_000_000)
    parser.add_argument("--times", type=int, default=3)
    options = parser.parse_args()
    print_heading()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for count, formats in ((options.tasks // 10, ["JSONL"]), (options.tasks, list(FILES))):
            write_tasks(folder / "tasks.jsonl", count)
            plain = measure([sys.executable, "-c", PARSE, "tasks.jsonl"], folder, options.times)
            for format in formats:
                if format != "JSONL":
                    save = [OWED, "tasks", "tasks.jsonl", "--save", FILES[format]]
                    subprocess.run(save, cwd=folder, check=True, capture_output=True)
                cost = measure([sys.executable, "-c", LOAD, FILES[format], str(count)], folder, options.times)
                print_row(f"load {count:,} tasks, {format}", cost, "`json.loads`", plain)


if __name__ == "__main__":
    main()
