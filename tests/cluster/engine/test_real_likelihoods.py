"""Log-likelihoods through real engines, against a plain forward pass. See test_real_engines.py to opt in to vLLM."""

import json
import math
import os
import shlex

import pytest

from support.forward_pass import SMOL, Reference
from support.project import Project, finish
from support.servers import shared_data

pytestmark = pytest.mark.slow
CONTEXT = 256
ODD = [
    ("In Japanese, the café's sign read ", ["喫茶店 ☕", "naïve résumé", "open"]),
    ("Water boils at\n", ["100 °C", "midnight"]),
    ("The alphabet goes A, B, C,", ["D", "D, E, F, G", "Z"]),
    ("It rained, and rained, and rained. " * 40 + "The street was", ["wet", "as dry as a bone"]),
]


def rows_of(dataset, subset, split, count):
    import pyarrow.parquet

    return pyarrow.parquet.read_table(shared_data(f"hub/{dataset}/{subset}/{split}.parquet")).to_pylist()[:count]


def lettered(row):
    options = "".join(f"{letter}. {text}\n" for letter, text in zip("ABCD", row["choices"], strict=True))
    return f"{row['question'].strip()}\n{options}Answer:"


def add_benchmarks(project, reference):
    """Add one benchmark of each kind, and give each task's pairs of texts, or its one text."""
    wanted = {}

    def add(name, rows, texts, **keys):
        project.write(f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        project.sweep["benchmarks"][name] = {"source": f"{name}.jsonl", **keys}
        wanted[name] = list(map(texts, rows))

    def shots(name, rows):
        project.write(f"{name}-shots.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        return {"n": len(rows), "source": f"{name}-shots.jsonl"}

    def gaps(row, word):
        before, after = row["sentence"].split("_")
        return before + word, " " + after.strip()

    def in_chat(text):
        messages = [{"role": "user", "content": text}]
        return reference.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)

    project.sweep["benchmarks"] = {}
    examples = rows_of("cais/mmlu", "anatomy", "dev", 2)
    header = "".join(f"{lettered(row)} {'ABCD'[row['answer']]}\n\n" for row in examples)
    add(
        "mmlu",
        rows_of("cais/mmlu", "anatomy", "test", 4),
        lambda row: [(header + lettered(row), f" {letter}") for letter in "ABCD"],
        preset="mmlu",
        likelihood="letter",
        fewshot=shots("mmlu", examples),
    )
    add(
        "arc",
        rows_of("allenai/ai2_arc", "ARC-Challenge", "test", 3),
        lambda row: [(f"Question: {row['question']}\nAnswer:", f" {text}") for text in row["choices"]["text"]],
        preset="arc_challenge",
        likelihood=True,
    )
    *sentences, example = rows_of("allenai/winogrande", "winogrande_xl", "validation", 5)
    solved = "".join(gaps(example, example[f"option{example['answer']}"])) + "\n\n"
    add(
        "winogrande",
        sentences,
        lambda row: [(solved + gaps(row, row[key])[0], gaps(row, "")[1]) for key in ("option1", "option2")],
        preset="winogrande",
        fewshot=shots("winogrande", [example]),
    )
    add(
        "lambada",
        rows_of("EleutherAI/lambada_openai", "default", "test", 6),
        lambda row: [(row["text"][: (last := row["text"].rindex(" "))], row["text"][last:])],
        preset="lambada",
    )
    pages = rows_of("EleutherAI/wikitext_document_level", "wikitext-2-raw-v1", "test", 2)
    cut = [{"page": row["page"][:size]} for row, size in zip(pages, (2400, 200), strict=True)]
    add("wikitext", cut, lambda row: row["page"], preset="wikitext")
    odd = [{"context": context, "options": options} for context, options in ODD]
    keys = {"prompt": "{{ context }}", "choices": "{{ options }}", "target": "A", "likelihood": True}
    add(
        "odd", odd, lambda row: [(c := row["context"], " " * (not c[-1].isspace()) + o) for o in row["options"]], **keys
    )
    add("chat", odd[:2], lambda row: [(in_chat(row["context"]), o) for o in row["options"]], **keys)
    project.sweep["benchmarks"]["chat"]["apply_chat_template"] = True
    return wanted


def check_against_a_forward_pass(project, window):
    reference = Reference()
    wanted = add_benchmarks(project, reference)

    summary = json.loads(finish(project.start("run", "eval.toml", "--json"), seconds=1500).stdout)

    rows, largest, direct = project.export(), 0, {}
    for name, tasks in wanted.items():
        ours = [each for row in rows if row["benchmark"] == name for each in json.loads(row["output"] or "[]")]
        direct[name] = (
            [reference.rolling(text, window) for text in tasks]
            if name == "wikitext"
            else [reference.pair(*pair, window) for pairs in tasks for pair in pairs]
        )
        for found, right in zip(ours, direct[name], strict=True):
            assert {key: found.get(key) for key in right} == pytest.approx(right, abs=1e-3, rel=1e-5), name
            largest = max(largest, abs(found["logprob"] - right["logprob"]))
    print("largest difference:", largest)
    cells = {cell["benchmark"]: cell for cell in summary["cells"]}
    logprob, words = (sum(each[key] for each in direct["wikitext"]) for key in ("logprob", "words"))
    assert direct["wikitext"][0]["tokens"] > 2 * CONTEXT
    assert cells["wikitext"]["score"] == pytest.approx(math.exp(-logprob / words), rel=1e-4)
    assert 0 < cells["lambada"]["passed"] == sum(each["greedy"] for each in direct["lambada"]) < 6
    mean = sum(each["logprob"] for each in direct["lambada"]) / 6
    assert cells["lambada"]["metrics"]["perplexity"] == pytest.approx(math.exp(-mean), rel=1e-3)
    assert {name: cell["counts"]["truncated"] for name, cell in cells.items() if cell["counts"]["truncated"]} == {
        "odd": 1
    }
    project.models["smol"]["context_length"] = 2 * CONTEXT
    owed = {cell["benchmark"]: cell["to_infer"] for cell in project.json("plan")["cells"] if cell["to_infer"]}
    assert owed == {"odd": 1, "wikitext": 1}
    return cells


def smol_on(tmp_path, engine, **keys):
    project = Project(tmp_path / "sweep", tasks=0)
    settings = {"model": SMOL, "engine": engine, "context_length": CONTEXT, "engine_args": ["--dtype", "float32"]}
    project.models["smol"] = settings | keys
    return project


def test_likelihoods_on_transformers_agree_with_a_forward_pass(tmp_path, ray_cluster):
    project = smol_on(tmp_path, "transformers", gpus=int(os.environ.get("OWED_TEST_GPUS", "0")))
    project.environment["OMP_NUM_THREADS"], project.cluster = (
        "1",
        None if project.models["smol"]["gpus"] else ray_cluster,
    )

    cells = check_against_a_forward_pass(project, window=CONTEXT)

    assert cells["mmlu"]["tokens"]["prompt"] < 400  # Its header has 110 tokens, and a question about 55.


@pytest.mark.timeout(1800)
def test_likelihoods_on_vllm_agree_with_a_forward_pass(tmp_path):
    if not (executable := os.environ.get("OWED_TEST_VLLM")):
        pytest.skip("set OWED_TEST_VLLM to run vllm")
    gpus = int(os.environ.get("OWED_TEST_GPUS", "1"))
    project = smol_on(tmp_path, "vllm", executable=shlex.split(executable), gpus=gpus, infra_args=["--enforce-eager"])

    check_against_a_forward_pass(project, window=CONTEXT - 1)
