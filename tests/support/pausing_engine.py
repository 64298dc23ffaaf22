"""The generating stand-in, made to stop in the middle of its replies, so that a test knows what has arrived."""

import threading

import owed
from support.generating_engine import GeneratingEngine
from support.project import Project


class PausingEngine(GeneratingEngine):
    """While `pause_after` is set, a stream sends that many tokens and then hangs, with its connection open."""

    def __init__(self, **options):
        super().__init__(**{"pause_after": None, "name": None, **options})
        self._closed = threading.Event()

    def __exit__(self, *_):
        self._closed.set()
        super().__exit__()

    def complete(self, request):
        return super().complete(request | {"model": self.name or request["model"]})

    def _events(self, prompt, request):
        pause_after = self.pause_after
        for count, event in enumerate(super()._events(prompt, request), 1):
            yield event
            if count == pause_after:
                self._closed.wait()
                yield None


def project_on(engine, folder, tasks=3, **keys):
    sampling = {"temperature": 0, "max_tokens": 100}
    keys = {"served_by": "vllm", "stream": True, "sampling": sampling, **keys}
    return Project(folder, tasks).hosted("m", engine.url, **keys)


def texts(project):
    return [trial.output for trial in owed.export(project.save())]
