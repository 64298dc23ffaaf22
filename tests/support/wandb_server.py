"""As much of a W&B server as its real client needs to create, resume, list and delete runs, on loopback."""

import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ENTITY = "team"


class WandbServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = {}
        """By id. Each has a name, a project, a config, its rows and a summary."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def stream(self, run_id, files):
        run = self.runs[run_id]
        if history := files.get("wandb-history.jsonl"):
            start, rows = history["offset"], list(map(json.loads, history["content"]))
            run["rows"][start : start + len(rows)] = rows
        if summary := files.get("wandb-summary.json"):
            run["summary"] = json.loads(summary["content"][-1])
        return {}

    def graphql(self, operation, given):
        match operation:
            case "UpsertBucket":
                run_id = given.get("name") or given["id"]
                blank = {"name": given["displayName"], "project": given["project"], "rows": [], "summary": {}}
                run = self.runs.setdefault(run_id, blank | {"config": {}})
                run["config"] = json.loads(given["config"]) if given.get("config") else run["config"]
                project = {"id": "p", "name": run["project"], "entity": {"id": "e", "name": ENTITY}}
                return {"upsertBucket": {"bucket": self._node(run_id) | {"project": project}}}
            case "RunResumeStatus":
                return {"model": {"id": "p", "bucket": self._node(given["name"])}}
            case "Run":
                return {"project": {"run": self._node(given["name"])}}
            case "CreateRunFiles":
                return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": []}}
            case "DeleteRun":
                del self.runs[given["id"]]
                return {"deleteRun": {}}
            case "Runs":
                own = [key for key, run in self.runs.items() if run["project"] == given["project"]]
                wanted = json.loads(given["filters"])["config.owed_key"]
                nodes = [self._node(key) for key in own if self.runs[key]["config"]["owed_key"]["value"] == wanted]
                page = {"edges": [{"node": node} for node in nodes], "pageInfo": {"hasNextPage": False}}
                return {"project": {"runCount": len(nodes), "runs": page} if own else None}
        return {"viewer": {"id": "u", "entity": ENTITY, "username": "me", "name": "me", "flags": "{}"}}

    def _node(self, run_id):
        if (run := self.runs.get(run_id)) is None:
            return None
        return {
            "id": run_id,
            "name": run_id,
            "displayName": run["name"],
            "state": "finished",
            "config": json.dumps(run["config"]),
            "wandbConfig": '{"t": {}}',
            "summaryMetrics": json.dumps(run["summary"]),
            "historyLineCount": len(run["rows"]),
            "historyTail": json.dumps([json.dumps(row) for row in run["rows"][-1:]]),
            "eventsTail": "[]",
            "logLineCount": 0,
            "eventsLineCount": 0,
        }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(gzip.decompress(data) if self.headers["Content-Encoding"] == "gzip" else data)
        if self.path.endswith("/file_stream"):
            reply = self.server.stream(self.path.split("/")[-2], body.get("files", {}))
        else:
            operation = re.search(r"(?:query|mutation)\s+(\w+)", body["query"])[1]
            reply = {"data": self.server.graphql(operation, body.get("variables"))}
        encoded = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    def log_message(self, *_):
        pass
