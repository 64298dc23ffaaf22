"""An OpenAI-compatible endpoint that a test can script. As a program, it is an engine that notes what it does."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def said(text, **choice):
    """A reply's status and body."""
    message = text if isinstance(text, dict) else {"content": text}
    usage = {"prompt_tokens": 7, "completion_tokens": 3}
    return 200, {"choices": [{"message": message, "finish_reason": "stop", **choice}], "usage": usage}


def refused(status, message, **headers):
    return status, {"error": {"message": message}}, headers


def event(body):
    return b"data: %b\n\n" % json.dumps(body).encode()


def token(text):
    return event({"choices": [{"index": 0, "delta": {"content": text}}]})


def events_of(body):
    """A whole reply as the events of a stream, with one for each word."""
    choice, named = body["choices"][0], {"model": body["model"]} if "model" in body else {}
    message = dict(choice.get("message") or {})
    words = re.findall(r"\s*\S+|\s+", choice.get("text") or message.pop("content", None) or "")
    if message:
        yield event({"choices": [{"index": 0, "delta": message}]})
    for word in words:
        yield event({"choices": [{"index": 0, "text": word}]}) if "text" in choice else token(word)
    yield event({"choices": [{"index": 0, "delta": {}, "finish_reason": choice.get("finish_reason")}], **named})
    yield event({"choices": [], "usage": body.get("usage")})
    yield b"data: [DONE]\n\n"


def prompt_of(request):
    return request["messages"][-1]["content"]


def add_up(request):
    """Right, except where the first number ends in 9. A higher temperature makes it one too many."""
    first, second = map(int, re.findall(r"(\d+)\+(\d+)", prompt_of(request))[-1])
    return said(f"The answer is {first + second + (first % 10 == 9) + (request.get('temperature', 0) > 0.9)}.")


class Endpoint(ThreadingHTTPServer):
    request_queue_size = 512
    daemon_threads = True

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.headers_seen = [], []
        self.answer = add_up
        """From a request to (status, body[, headers]), or to None for a dropped connection.

        A body that is an iterator of bytes is sent piece by piece, and a piece that is None drops the connection.
        """

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def server_bind(self):
        self.socket.bind(self.server_address)  # The base class would look up the host's name.
        self.server_port = self.socket.getsockname()[1]

    def handle_error(self, *_):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(*_)

    def take(self):
        """The requests since this was last called."""
        taken, self.requests = self.requests, []
        return taken


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._send(200, {})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.headers_seen.append({**self.headers, "path": self.path})
        if reply := self.server.answer(request):
            status, body, *headers = reply
            if request.get("stream") and status == 200 and isinstance(body, dict) and body.get("choices"):
                body = events_of(body)
            (self._stream if isinstance(body, Iterator) else self._send)(status, body, *headers)
        else:
            self.close_connection = True

    def _send(self, status, body, headers=()):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **dict(headers)}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, status, pieces, headers=()):
        self.send_response(status)
        for name, value in {
            "Content-Type": "text/event-stream",
            "Transfer-Encoding": "chunked",
            **dict(headers),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in pieces:
            if piece is None:
                self.close_connection = True
                return
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


def _serve_as_engine(port, journal, name, delay=0):
    """A prompt can make it CRASH, be TOO LONG or be SLOW. SIGUSR1 makes it take requests and never answer."""
    awake = threading.Event()
    awake.set()
    signal.signal(signal.SIGUSR1, lambda *_: awake.clear())
    signal.signal(signal.SIGTERM, lambda *_: (note(event="stop", pid=os.getpid()), os._exit(0)))

    def note(**event):
        with open(journal, "a") as file:
            file.write(json.dumps({"engine": name, "at": time.time(), **event}) + "\n")

    def answer(request):
        note(event="request", prompt=prompt_of(request), pid=os.getpid())
        time.sleep(float(delay) + 3 * ("SLOW" in prompt_of(request)))
        awake.wait()
        if "CRASH" in prompt_of(request):
            os._exit(1)
        if "TOO LONG" in prompt_of(request):
            return refused(400, "This model's maximum context length is 2048 tokens")
        return said("VERDICT: PASS") if "VERDICT" in prompt_of(request) else add_up(request)

    # Like a real engine, it has a worker that would outlive it.
    worker = subprocess.Popen(["sleep", "600"], start_new_session=True)
    place = {"gpus": os.environ.get("CUDA_VISIBLE_DEVICES"), "node": os.environ.get("TEST_NODE")}
    note(event="start", pids=[os.getpid(), worker.pid], actor=os.getppid(), **place)
    print("the stand-in engine is up", flush=True)
    with Endpoint(int(port)) as endpoint:
        endpoint.answer = answer
        threading.Event().wait()


if __name__ == "__main__":
    _serve_as_engine(*sys.argv[1:])
