"""How long the commands take against the meter, beside a bare client.

speed.py [--trials N] [--times N]
"""

import argparse
import contextlib
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from timing import OWED, measure, print_heading, print_row, write_tasks

HERE = Path(__file__).parent
IN_FLIGHT = 64
SWEEP = """
[models.m]
model = "m"
base_url = "{url}"
concurrency = {in_flight}
sampling = {{ temperature = 0, max_tokens = 16 }}

[benchmarks.sums]
source = "tasks.jsonl"
prompt = "{{{{ question }}}}"
target = "{{{{ answer }}}}"
extract = "last_number"
graders = [{{ kind = "numeric" }}]
"""


@contextlib.contextmanager
def meter() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([sys.executable, HERE / "meter.py", "--port", str(port)]) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--times", type=int, default=5)
    options = parser.parse_args()
    trials, times = options.trials, options.times
    with tempfile.TemporaryDirectory() as scratch, meter() as url:
        folder = Path(scratch)
        write_tasks(folder / "tasks.jsonl", trials)
        (folder / "eval.toml").write_text(SWEEP.format(url=f"{url}/v1", in_flight=IN_FLIGHT))
        python = measure([sys.executable, "-c", "pass"], folder, times)
        client = [sys.executable, str(HERE / "bare_client.py"), f"{url}/v1", "tasks.jsonl", str(IN_FLIGHT)]
        bare = measure(client, folder, times)

        print_heading()
        print_row("`owed --help`", measure([OWED, "--help"], folder, times), "an empty Python program", python)
        run = [OWED, "run", "eval.toml"]
        fresh = measure(run, folder, times, lambda: shutil.rmtree(folder / "runs", ignore_errors=True))
        print_row(f"run {trials:,} trials, Ray's start included", fresh, "the bare client", bare)
        planned = measure([OWED, "plan", "eval.toml"], folder, times)
        print_row("plan that finished run", planned, "the bare client", bare)
        print_row("run it again", measure(run, folder, times), "the bare client", bare)

        with urllib.request.urlopen(f"{url}/stats") as stats:
            if (requests := json.load(stats)["requests"]) != 2 * times * trials:
                sys.exit(f"the meter counted {requests:,} requests, and not {2 * times * trials:,}")


if __name__ == "__main__":
    main()
