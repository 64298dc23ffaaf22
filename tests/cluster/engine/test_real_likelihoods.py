"""Log-likelihoods through a real vLLM, against the same sums from transformers. See test_real_engines.py to opt in."""

import json
import os
import shlex

import pytest

from support.project import Project, finish

pytestmark = pytest.mark.slow
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASKS = [
    ("The capital of France is", ["Paris", "a small village near Rome", "Tokyo"]),
    ("Question: What is 2+2?\nAnswer:", ["4", "twenty-two", "5"]),
    ("In Japanese, the café's sign read ", ["喫茶店 ☕", "naïve résumé", "open"]),
    ("Water boils at\n", ["100 °C", "midnight"]),
]


def direct_sums():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(SMOL), AutoModelForCausalLM.from_pretrained(SMOL, dtype="float32")
    for context, options in TASKS:
        start = len(tokenizer(context.rstrip()).input_ids)
        for option in options:
            ids = tokenizer(context + ("" if context[-1].isspace() else " ") + option).input_ids
            with torch.no_grad():
                logprobs = model(torch.tensor([ids])).logits[0].log_softmax(-1)
            yield sum(logprobs[at - 1, ids[at]].item() for at in range(start, len(ids)))


@pytest.mark.timeout(1800)
def test_vllms_likelihoods_agree_with_transformers(tmp_path):
    if not (executable := os.environ.get("OWED_TEST_VLLM")):
        pytest.skip("set OWED_TEST_VLLM to run vllm")
    project = Project(tmp_path / "sweep", tasks=0)
    project.rows = [{"context": context, "options": options} for context, options in TASKS]
    project.models["smol"] = {
        "model": SMOL,
        "engine": "vllm",
        "executable": shlex.split(executable),
        "gpus": int(os.environ.get("OWED_TEST_GPUS", "1")),
        "context_length": 512,
        "engine_args": ["--dtype", "float32"],
        "infra_args": ["--enforce-eager"],
    }
    keys = {"prompt": "{{ context }}", "choices": "{{ options }}", "target": "A", "likelihood": "text"}
    project.sweep["benchmarks"] = {"facts": {"source": "tasks.jsonl", **keys}}

    finish(project.start("run", "eval.toml"), seconds=1500)

    sums, direct = [each["logprob"] for row in project.export() for each in json.loads(row["output"])], [*direct_sums()]
    print("largest difference:", max(abs(ours - theirs) for ours, theirs in zip(sums, direct, strict=True)))
    assert sums == pytest.approx(direct, abs=0.01)
