"""A real vLLM on a real GPU, fed by `owed` and by the bare client. These run only when they are named."""

import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from rig import HERE, Rig, free_port, problems
from timing import Cost, measure

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_CONTEXT, _IN_FLIGHT = 4096, 256
_SAMPLING = {"temperature": 0, "max_tokens": 128, "ignore_eos": True}
_SHAPE = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
_LARGE = ["--load-format", "dummy", "--hf-overrides", json.dumps(_SHAPE)]
"""Seven billion random weights: as much work as a real model of that size, with no download."""
_CACHED_BLOCKS = 24_000
"""Of 16 tokens: about what is left of 80 GB beside such a model, and the same on a larger card."""


def gpu(rig: Rig) -> None:
    """Each client gets an engine that has just started."""
    for name, arguments, full in (("SmolLM2-135M", [], 6000), ("a 7B model", _LARGE, 3000)):
        trials = rig.count(full)
        tasks = rig.tasks(trials, real=True)
        with _served(rig, arguments) as url:
            bare = _bare_client(rig, url, tasks)
        model = {"model": _MODEL, "engine": "vllm", "executable": rig.vllm, "context_length": _CONTEXT}
        rig.sweep([{**model, "engine_args": arguments, "concurrency": _IN_FLIGHT, "sampling": _SAMPLING}], [tasks])
        whole = rig.fresh_run()
        attempt = json.loads((rig.folder / "runs/eval/attempts/000001.json").read_text())
        used, seen = attempt["usage"]["m0"], attempt["observed"]["m0"]
        if used["completion_tokens"] != trials * _SAMPLING["max_tokens"]:
            sys.exit(f"{trials:,} trials gave {used['completion_tokens']:,} tokens")
        serving = used["serving_seconds"]
        rig.row(
            f"{trials:,} trials on {name}, vLLM {seen.get('engine_version')}, {seen.get('gpu_type')}",
            f"{serving:.1f} s from ready to released, {used['completion_tokens'] / serving:,.0f} tokens a second; "
            f"the bare client {bare}: {serving / bare.seconds:.2f}×. "
            f"The whole command {whole}, with {used['loading_seconds']:.1f} s of loading and {whole.cpu:.1f} s of CPU",
        )


def prefixes(rig: Rig) -> None:
    """More headers than the engine's cache holds, and a source that goes through them four times."""
    headers = rig.count(512)
    with _served(rig, [*_LARGE, "--num-gpu-blocks-override", str(_CACHED_BLOCKS)]) as url:
        bare = _bare_client(rig, url, _interleaved(rig, "bare", headers))
        before = _cache(url)
        model = {"model": "m", "base_url": url, "concurrency": _IN_FLIGHT, "sampling": _SAMPLING}
        rig.sweep([model], [_interleaved(rig, "owed", headers)])
        ours = rig.fresh_run()
        hits, queries = (now - then for now, then in zip(_cache(url), before, strict=True))
    rig.row(
        f"{headers} few-shot headers × 4 tasks, interleaved, on a 7B model",
        f"{ours}, {hits / queries:.0%} of prompt tokens cached; the bare client {bare}, {before[0] / before[1]:.0%}: "
        f"{ours.seconds / bare.seconds:.2f}×",
    )


def _interleaved(rig: Rig, client: str, headers: int) -> Path:
    """No header is shared between clients, so that neither warms the cache for the other."""
    solved, draw = [f"{question}\n{answer}\n\n" for question, answer in problems()], random.Random(0)
    shots = [f"{client} {n}\n{''.join(draw.sample(solved, 8))}" for n in range(headers)]
    rows = [{"question": f"{shots[n % headers]}What is {n}+1?", "answer": str(n + 1)} for n in range(4 * headers)]
    path = rig.folder / f"interleaved-{client}.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def _bare_client(rig: Rig, url: str, tasks: Path) -> Cost:
    return measure([sys.executable, HERE / "bare_client.py", url, tasks, _IN_FLIGHT, json.dumps(_SAMPLING)], rig.folder)


def _cache(url: str) -> list[float]:
    """Prompt tokens that were found in the prefix cache, and those that were looked for."""
    metrics = _get(url.removesuffix("v1") + "metrics")
    lines = (rf"^vllm:prefix_cache_{name}_total\S* (\S+)" for name in ("hits", "queries"))
    return [sum(map(float, re.findall(line, metrics, re.MULTILINE))) for line in lines]


def _get(url: str) -> str:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        return str(reply.read().decode())


@contextlib.contextmanager
def _served(rig: Rig, arguments: list[str]) -> Iterator[str]:
    port, log = free_port(), rig.folder / "vllm.log"
    flags = ["--host", "127.0.0.1", "--port", str(port), "--served-model-name", "m", "--max-model-len", str(_CONTEXT)]
    environment = {**os.environ, "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
    with open(log, "wb") as output:
        command = [*rig.vllm, _MODEL, *flags, *arguments]
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output, process_group=0)
    try:
        while process.poll() is None:
            with contextlib.suppress(OSError):
                _get(f"http://127.0.0.1:{port}/health")
                break
            time.sleep(0.2)
        else:
            sys.exit(f"vLLM didn't start:\n{log.read_text()[-6000:]}")
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
