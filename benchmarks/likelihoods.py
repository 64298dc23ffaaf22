"""Log-likelihoods from a real model on the CPU: beside lm-eval on transformers, and beside an older owed on vLLM."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tomli_w
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from parity import HUB, MODEL, OFFLINE, Row, logged_samples, run_lm_eval
from rig import Rig
from timing import OWED, Cost, measure

_SUBJECTS = ["abstract_algebra", "anatomy", "global_facts"]
_BATCH_SIZES = (1, 8, 32)
_MMLU = {
    "preset": "mmlu",
    "likelihood": "letter",
    "system": "The following are multiple choice questions (with answers) about {{ subject | replace('_', ' ') }}.",
}


@dataclass(frozen=True)
class _Work:
    """One benchmark as each harness states it, with the same prompts."""

    name: str
    section: Mapping[str, Any]
    lm_eval: str
    limit: int | None
    pilot: int
    """The limit at which lm-eval's batch sizes are tried."""
    goal: float


_WORK = [
    _Work(
        "five-shot MMLU, three subjects",
        _MMLU | {"source": str(HUB / "cais/mmlu"), "subset": _SUBJECTS, "fewshot": 5},
        ",".join(f"mmlu_{each}" for each in _SUBJECTS),
        None,
        pilot=8,
        goal=3,
    ),
    _Work(
        "ARC-Challenge",
        {"preset": "arc_challenge", "source": str(HUB / "allenai/ai2_arc"), "likelihood": True},
        "arc_challenge",
        300,
        pilot=32,
        goal=1.5,
    ),
    _Work(
        "HellaSwag",
        {
            "preset": "hellaswag",
            "source": str(HUB / "Rowan/hellaswag"),
            "likelihood": True,
            "likelihood_prompt": "{{ (activity_label ~ ': ' ~ ctx_a ~ ' ' ~ ctx_b | capitalize) | trim }}",
        },
        "hellaswag",
        300,
        pilot=32,
        goal=1.5,
    ),
]


def likelihoods(rig: Rig) -> None:
    for work in _WORK:
        limit = work.limit and rig.count(work.limit)
        _write_sweep(rig, {"engine": "transformers"}, work.section)
        _lm_eval(rig, work, 1, limit=1)  # It converts its data the first time.
        pilots = {size: _lm_eval(rig, work, size, work.pilot).seconds for size in _BATCH_SIZES}
        best = min(pilots, key=pilots.__getitem__)
        theirs = _lm_eval(rig, work, best, limit)
        ours = rig.owed("run", *(["--limit", str(limit)] if limit else []), environment=OFFLINE)
        lead, tried = theirs.seconds / ours.seconds, ", ".join(f"{size}: {time:.1f} s" for size, time in pilots.items())
        measured = f"{ours}; lm-eval {theirs} at batch size {best} ({tried}): {lead:.1f}×"
        rig.row(work.name, measured, f"at least {work.goal}×", lead >= work.goal)
        pairs, logprobs = zip(*_samples(rig), strict=True)
        computed, least = _prompt_tokens(rig), _distinct_prefixes(pairs)
        measured = f"{computed:,}, and the limit is {least:,}: {computed / least:.2f}×"
        rig.row("its tokens computed", measured, "at most 1.3×", computed <= 1.3 * least)
        rig.row("its largest difference from lm-eval", f"{_largest_difference(_logprobs(rig, OWED), logprobs):.1e}")


def likelihoods_on_vllm(rig: Rig) -> None:
    if rig.released is None:
        sys.exit("likelihoods_on_vllm needs --released")
    shots = {"n": 5, "source": str(HUB / "cais/mmlu/anatomy/dev.parquet")}
    section = _MMLU | {"source": str(HUB / "cais/mmlu/anatomy/test.parquet"), "fewshot": shots}
    model = {"engine": "vllm", "executable": rig.vllm, "gpus": 0, "context_length": 2048}
    costs, logprobs, tokens = [], [], []
    for program in (OWED, str(rig.released)):
        _write_sweep(rig, model | {"infra_args": ["--enforce-eager"]}, section)
        costs.append(measure([program, "run", "eval.toml", "--limit", rig.count(100)], rig.folder, environment=OFFLINE))
        logprobs.append(_logprobs(rig, program))
        tokens.append(_prompt_tokens(rig))
    lead = costs[1].seconds / costs[0].seconds
    measured = f"{costs[0]} and {tokens[0]:,} tokens; the older owed {costs[1]} and {tokens[1]:,}: {lead:.1f}×"
    rig.row("five-shot MMLU on vLLM, one subject", measured, "at least 5×", lead >= 5)
    rig.row("their largest difference", f"{_largest_difference(*logprobs):.1e}")


def _write_sweep(rig: Rig, model: Mapping[str, Any], benchmark: Mapping[str, Any]) -> None:
    settings = {"model": MODEL, "engine_args": ["--dtype", "float32"], **model}
    (rig.folder / "eval.toml").write_text(tomli_w.dumps({"models": {"m": settings}, "benchmarks": {"b": benchmark}}))
    rig.forget()


def _lm_eval(rig: Rig, work: _Work, batch_size: int, limit: int | None) -> Cost:
    shutil.rmtree(output := rig.folder / "lm-eval", ignore_errors=True)
    return run_lm_eval(
        Row(work.lm_eval, limit, work.section.get("fewshot")), batch_size, HUB, output, rig.folder / "datasets"
    )


def _samples(rig: Rig) -> Iterator[tuple[str, float]]:
    """Each text that lm-eval scored, with its continuation's log-probability."""
    for _, sample in logged_samples(rig.folder / "lm-eval"):
        for pair, (logprob, _) in zip(sample["arguments"].values(), sample["filtered_resps"], strict=True):
            yield pair["arg_0"] + pair["arg_1"], float(logprob)


def _distinct_prefixes(texts: Sequence[str]) -> int:
    """The fewest tokens that a model must read to score these texts."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json", local_files_only=True))
    nodes: dict[tuple[int, int], int] = {}
    for text in texts:
        node = -1
        for token in tokenizer.encode(text).ids[:-1]:
            node = nodes.setdefault((node, token), len(nodes))
    return len(nodes)


def _logprobs(rig: Rig, program: str) -> list[float]:
    rows = subprocess.run([program, "export", "eval.toml"], cwd=rig.folder, capture_output=True, check=True).stdout
    return [each["logprob"] for row in rows.splitlines() for each in json.loads(json.loads(row)["output"] or "[]")]


def _largest_difference(ours: Sequence[float], theirs: Sequence[float]) -> float:
    return max(abs(first - second) for first, second in zip(sorted(ours), sorted(theirs), strict=True))


def _prompt_tokens(rig: Rig) -> int:
    return int(json.loads((rig.folder / "runs/eval/summary.json").read_text())["cells"][0]["tokens"]["prompt"])
