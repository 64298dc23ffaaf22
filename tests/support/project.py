"""A sweep's folder that a test edits, and the real command line run on it."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import tomli_w

from support.servers import is_running

OWED = str(Path(sys.executable).with_name("owed"))
_ENGINE = Path(__file__).with_name("endpoint.py")


def sums(count, start=0):
    return [
        {"uid": f"t{n}", "question": f"What is {n}+{n + 1}?", "answer": str(2 * n + 1)}
        for n in range(start, start + count)
    ]


class Project:
    """Change `rows` and `sweep`, and the next command saves them."""

    def __init__(self, folder, tasks):
        self.folder = folder
        self.journal = folder.parent / "engines.jsonl"
        self.cluster = None
        self.environment = {}
        self.rows = sums(tasks)
        benchmark = {"source": "tasks.jsonl", "id": "uid", "prompt": "{{ question }}", "target": "{{ answer }}"}
        benchmark |= {"extract": "last_number", "graders": [{"kind": "numeric"}]}
        self.sweep = {"models": {}, "benchmarks": {"sums": benchmark}}
        folder.mkdir(parents=True, exist_ok=True)

    @property
    def models(self):
        return self.sweep["models"]

    @property
    def benchmark(self):
        return next(iter(self.sweep["benchmarks"].values()))

    @property
    def run_folder(self):
        return self.folder / "runs" / "eval"

    def hosted(self, name, url, **keys):
        sampling = {"temperature": 0, "max_tokens": 16}
        self.models[name] = {"model": name, "base_url": url, "sampling": sampling, "infra_backoff": 0.01, **keys}
        return self

    def launched(self, name, delay=0, **keys):
        self.write("serve.sh", f'#!/bin/sh\nexec "{sys.executable}" "{_ENGINE}" "$@"\n').chmod(0o755)
        command = ["./serve.sh", "{port}", str(self.journal), name, str(delay)]
        sampling = {"temperature": 0, "max_tokens": 16}
        self.models[name] = {"model": name, "engine": "command", "command": command, "sampling": sampling, **keys}
        return self

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def save(self):
        self.write("tasks.jsonl", "".join(json.dumps(row) + "\n" for row in self.rows))
        return self.write("eval.toml", tomli_w.dumps(self.sweep))

    def start(self, *arguments, save=True, before=(), **options):
        if save:
            self.save()
        environment = os.environ | self.environment
        if self.cluster and arguments[0] == "run":
            arguments, environment = (
                (*arguments, "--address", self.cluster.address),
                environment | self.cluster.environment,
            )
        options = {"cwd": self.folder, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen([*before, OWED, *map(str, arguments)], env=environment, text=True, **options)

    def owed(self, *arguments, code=0, **options):
        return finish(self.start(*arguments, **options), code)

    def json(self, command, *arguments, code=0):
        return json.loads(self.owed(command, "eval.toml", *arguments, "--json", code=code).stdout)

    def export(self, run="eval.toml"):
        return [json.loads(line) for line in self.owed("export", run).stdout.split("\n") if line]

    def events(self, kind):
        lines = self.journal.read_text().split("\n")[:-1] if self.journal.exists() else []
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def engines_are_gone(self):
        pids = [pid for start in self.events("start") for pid in start["pids"]]
        return not any(map(is_running, pids))

    def files(self):
        """All that a write anywhere in the folder would change."""
        return {
            str(path): (path.stat().st_mtime_ns, path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest())
            for path in [self.folder, *self.folder.rglob("*")]
        }


def finish(process, code=0, seconds=300):
    out, err = process.communicate(timeout=seconds)
    assert process.returncode == code, f"exit {process.returncode}, not {code}\n{out}\n{err}"
    assert "Traceback" not in (err or "")
    return subprocess.CompletedProcess(process.args, code, out, err)
