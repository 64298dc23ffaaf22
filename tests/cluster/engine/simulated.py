"""Simulates how each engine draws samples, takes a key, fills its slots and stalls, as its source says.

Its arguments are the engine to simulate, a journal, and that engine's command line. `support` must be importable.
"""

import argparse
import json
import os
import random
import sys
import threading
import time
from pathlib import Path

from support.endpoint import Endpoint, add_up, events_of, prompt_of, refused, said, token

KEY_VARIABLES = {"vllm": "VLLM_API_KEY", "llama.cpp": "LLAMA_API_KEY"}


class Simulation:
    def __init__(self, engine, journal, arguments):
        parser = argparse.ArgumentParser(allow_abbrev=False)
        parser.add_argument("--port", type=int)
        parser.add_argument("--seed", "--random-seed", "--default-seed", type=int, default=0)
        parser.add_argument("--enable-metrics", action="store_true")
        parser.add_argument("--enable-deterministic-inference", action="store_true")
        self.given, _ = parser.parse_known_args(arguments)
        self.engine, self.journal, self.stream = engine, Path(journal), random.Random(self.given.seed)
        self.tokens, self.in_flight, self.lock = 0, 0, threading.Lock()
        self.hung, self.crowded = threading.Event(), threading.Event()
        self.is_held = False
        self.note(event="start", arguments=arguments, variables=sorted(os.environ))

    def note(self, **event):
        with self.lock, self.journal.open("a") as journal:
            journal.write(json.dumps({"engine": self.engine, "pid": os.getpid(), **event}) + "\n")

    def answer(self, request):
        prompt = prompt_of(request)
        self.note(event="request", request=request)
        if os.environ.get(KEY_VARIABLES.get(self.engine, "")):
            return refused(401, "Unauthorized")
        if request.get("repeat_last_n", 0) < 0:
            return refused(400, "repeat_last_n must be between 0 and 2147483647")
        if "HANG" in prompt and not (once := self.journal.with_suffix(".hung")).exists():
            once.touch()
            self.hung.set()
        if "LONG STEP" in prompt:  # Nothing else is answered meanwhile.
            with self.lock:
                time.sleep(5)
        if "TRICKLE" in prompt:
            return 200, self.trickle(add_up(request)[1])
        self.is_held |= "HELD" in prompt
        while self.is_held and not self.journal.with_suffix(".released").exists():
            time.sleep(0.1)
        if "CROWD" in prompt:
            self.wait_for_crowd(int(prompt.split()[-1]))
        if "SHARE" in prompt:
            self.wait_for_other_replica()
        while self.hung.is_set():
            time.sleep(1)
        self.tokens += 3
        return said(str(self.draw(request))) if "DRAW" in prompt else add_up(request)

    def trickle(self, body):
        """Nothing else is answered meanwhile, and the CPU stays idle."""
        with self.lock:
            for _ in range(30):
                time.sleep(0.1)
                yield token(" ")
        yield from events_of(body)

    def draw(self, request):
        seed = request.get("seed", -1)
        if self.engine == "sglang" and self.given.enable_deterministic_inference:
            return random.Random(42 if seed < 0 else seed).getrandbits(60)
        if self.engine == "sglang":
            return self.stream.getrandbits(60)
        if self.engine == "llama.cpp" and seed < 0:
            seed = self.given.seed
        return (self.stream if seed < 0 else random.Random(seed)).getrandbits(60)

    def wait_for_crowd(self, size):
        with self.lock:
            self.in_flight += 1
            if self.in_flight >= size:
                self.crowded.set()
        self.note(event="crowd", came=self.crowded.wait(30))
        self.crowded.set()

    def wait_for_other_replica(self):
        self.journal.with_name(f"{os.getpid()}.busy").touch()
        deadline = time.monotonic() + 30
        while not (came := len(list(self.journal.parent.glob("*.busy"))) > 1) and time.monotonic() < deadline:
            time.sleep(0.3)
        self.note(event="share", came=came)

    def metrics(self):
        is_on = self.engine == "vllm" or self.given.enable_metrics
        return (200, f"{self.engine}:generation_tokens_total{{}} {self.tokens}\n".encode()) if is_on else (404, {})


def main(engine, journal, *arguments):
    simulation = Simulation(engine, journal, arguments)
    with Endpoint(simulation.given.port) as endpoint:

        class Handler(endpoint.RequestHandlerClass):
            def version_string(self):
                return engine

            def _stream(self, *reply):
                super()._stream(*reply)
                if engine == "llama.cpp":
                    time.sleep(0.2)
                    self.close_connection = True

            def do_GET(self):
                self._send(*(simulation.metrics() if self.path == "/metrics" else (200, {})))

        endpoint.RequestHandlerClass, endpoint.answer = Handler, simulation.answer
        simulation.hung.wait()
        while True:  # A deadlock spins.
            sum(range(100_000))
            time.sleep(0.001)


if __name__ == "__main__":
    main(*sys.argv[1:])
