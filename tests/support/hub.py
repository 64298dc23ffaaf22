"""A stand-in for the Hugging Face hub on loopback, and a process that reads datasets from it."""

import contextlib
import hashlib
import io
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "hf_standin"


class Hub(ThreadingHTTPServer):
    """Serves what `publish` was given. `fault` is None, "unreachable" or "no files"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.refs, self.gated = {}, {}, set()
        self.fault = None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def publish(self, repo, subsets, ref="main"):
        """Commit {subset: {split: rows}} as Parquet files with a dataset card, and give the commit."""
        return self.publish_files(repo, dataset_files(subsets), ref)

    def publish_files(self, repo, files, ref="main"):
        commit = _digest(repr((repo, files)).encode())
        self.commits[commit] = files
        self.refs.setdefault(repo, {}).update({ref: commit, commit: commit})
        return commit


def dataset_files(subsets):
    """The Parquet files and the card of {subset: {split: rows}}, by name."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    files, configs = {}, []
    for subset, splits in subsets.items():
        paths = {split: f"{subset}/{split}.parquet" for split in splits}
        configs.append({"config_name": subset, "data_files": [{"split": s, "path": p} for s, p in paths.items()]})
        for split, rows in splits.items():
            pq.write_table(pa.Table.from_pylist(rows), data := io.BytesIO())
            files[paths[split]] = data.getvalue()
    return files | {"README.md": f"---\nconfigs: {json.dumps(configs)}\n---\n".encode()}


def write_dataset(folder, subsets):
    """Write those files into a folder, as a download from the hub would."""
    write_files(folder, dataset_files(subsets))


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def _digest(data):
    return hashlib.sha1(data).hexdigest()


def _blob_id(data):
    return _digest(b"blob %d\0" % len(data) + data)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if hub.fault == "unreachable":
            return None
        url = urlsplit(self.path)
        parts = [unquote(part) for part in url.path.removeprefix("/api").split("/")[2:]]
        repo, (action, revision, *path) = "/".join(parts[:2]), [*parts[2:], "", ""]
        path = "/".join(filter(None, path))
        if repo not in hub.refs:
            return self._refuse(404, "RepoNotFound")
        if not (commit := hub.refs[repo].get(revision or "main")):
            return self._refuse(404, "RevisionNotFound")
        files = hub.commits[commit]
        is_guarded = action == "auth-check" or (action == "resolve" and path != "README.md")
        if repo in hub.gated and is_guarded and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self._refuse(401, "GatedRepo")
        if action in ("", "revision", "auth-check"):
            names = [{"rfilename": name} for name in files]
            return self._json({"id": repo, "sha": commit, "gated": repo in hub.gated and "auto", "siblings": names})
        if hub.fault == "no files":
            return self._refuse(400, "Broken")
        if action == "resolve":
            if path not in files:
                return self._refuse(404, "EntryNotFound", {"X-Repo-Commit": commit})
            return self._send(200, files[path], {"X-Repo-Commit": commit, "ETag": f'"{_blob_id(files[path])}"'})
        entries = _entries(files)
        if action == "paths-info":
            return self._json([entries[name] for name in parse_qs(body).get("paths", []) if name in entries])
        if path and path not in entries:
            return self._refuse(404, "EntryNotFound")
        deep = "recursive=true" in url.query.lower()
        below = {name: name.removeprefix(f"{path}/") for name in entries if not path or name.startswith(f"{path}/")}
        return self._json([entries[name] for name, rest in below.items() if deep or "/" not in rest])

    do_HEAD = do_POST = do_GET

    def _refuse(self, status, code, headers=None):
        self._send(status, json.dumps({"error": code}).encode(), {"X-Error-Code": code, **(headers or {})})

    def _json(self, value):
        self._send(200, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def _send(self, status, data, headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def log_message(self, *_):
        pass


def _entries(files):
    folders = {str(parent) for name in files for parent in Path(name).parents[:-1]}
    return {name: {"type": "directory", "path": name, "oid": "0" * 40} for name in folders} | {
        name: {"type": "file", "path": name, "size": len(data), "oid": _blob_id(data)} for name, data in files.items()
    }


def environment(hub, home, *, offline=False):
    """The whole environment of a new process that uses the stand-in."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
    return inherited | hub_variables(hub, home, offline=offline)


def hub_variables(hub, home, *, offline=False):
    """Variables that point a process at the stand-in, with caches of its own even if the user has moved theirs."""
    return {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(Path(home, "hub")),
        "HF_DATASETS_CACHE": str(Path(home, "datasets")),
        "HF_HUB_OFFLINE": str(int(offline)),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "NO_PROXY": "127.0.0.1",
    }


@contextlib.contextmanager
def reader(hub, home, *, offline=False):
    """A function that reads a source in another process, since the libraries fix their settings on import."""
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        [sys.executable, "-P", __file__], env=environment(hub, home, offline=offline), **streams
    ) as child:

        def read(location, **options):
            print(json.dumps({"location": location, **options}), file=child.stdin, flush=True)
            line = child.stdout.readline()
            assert line.startswith("{"), f"the reader was not quiet: {line}"
            result = json.loads(line)
            assert not result.pop("other_hosts")
            return result

        try:
            yield read
        finally:
            child.kill()


def _serve_reads():
    from owed_loaders.errors import InputError
    from owed_loaders.sources import Findings, Source, read_rows

    other_hosts = []

    def stay_on_loopback(event, arguments):
        if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
            other_hosts.append(str(arguments[0]))
            raise OSError("only the stand-in may be reached")

    sys.addaudithook(stay_on_loopback)
    for line in sys.stdin:
        request, findings = json.loads(line), Findings()
        os.environ["HF_TOKEN"] = request.pop("token", "")
        mirror = request.pop("mirror", None)
        try:
            tasks = list(read_rows(Source(**request), Path.cwd(), findings, mirror and Path(mirror)))
            result = {"rows": [task.row for task in tasks], "place": tasks[-1].place, **vars(findings)}
        except InputError as error:
            result = {"error": str(error)}
        print(json.dumps(result | {"other_hosts": other_hosts}), flush=True)


if __name__ == "__main__":
    _serve_reads()
