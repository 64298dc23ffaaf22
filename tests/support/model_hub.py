"""The stand-in hub with models on it, and a stand-in vLLM that starts only if it finds its weights in the cache."""

import sys
from pathlib import Path

from support.hub import Hub, _Handler

FILES = {"config.json": b"{}", "model.safetensors": b"weights", "pytorch_model.bin": b"the same", "README.md": b"hi"}

_ENGINE = """#!/bin/sh
test -f "$HF_HOME"/hub/models--org--{name}/snapshots/{commit}/model.safetensors || {{ echo no weights here; exit 1; }}
while [ "$1" != --port ]; do shift; done
exec "{python}" "{endpoint}" "$2" "{journal}" {name} {delay}
"""


class ModelHub(Hub):
    """`before_sending` is called with the name of each file that is downloaded."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _ModelHandler
        self.downloads = []
        self.before_sending = lambda _: None

    def add_model(self, project, name, delay=0, **keys):
        commit = self.publish_files(f"org/{name}", FILES)
        places = {"python": sys.executable, "endpoint": Path(__file__).with_name("endpoint.py")}
        script = _ENGINE.format(name=name, commit=commit, journal=project.journal, delay=delay, **places)
        (program := project.write(f"{name}/vllm", script)).chmod(0o755)
        project.models[name] = {"model": f"org/{name}", "engine": "vllm", "executable": str(program)}
        project.models[name] |= {"sampling": {"temperature": 0, "max_tokens": 16}, **keys}


class _ModelHandler(_Handler):
    def do_GET(self):
        if not self.path.startswith("/api/"):
            self.path = f"/models{self.path}"
            if self.command == "GET":
                self.server.downloads.append(name := self.path.rpartition("/")[2])
                self.server.before_sending(name)
        super().do_GET()

    do_HEAD = do_POST = do_GET
