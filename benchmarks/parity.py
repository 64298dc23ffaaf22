"""Run lm-eval's tasks through owed and through lm-eval itself, and print a Markdown table of how they compare.

It exits 1 if a row differs. A name that is not in the table is run as one of lm-eval's tasks, and needs --limit.
"""

import argparse
import contextlib
import dataclasses
import functools
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import msgspec
import tomli_w

from owed_loaders.store import open_store
from owed_runner.checkpoint.bundle import unpack
from owed_runner.lm_eval.snapshot import Document, Snapshot, read_document
from owed_runner.models.client.openai import CONTINUE_LAST_MESSAGE
from owed_runner.models.engines.transformers_server.prompts import apply_template
from owed_runner.models.request import AnyRequest, LikelihoodRequest, Message, Request
from timing import OWED, Cost, measure

HUB = Path(__file__).resolve().parents[2] / "shared/data/hub"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
_LOGPROB_TOLERANCE, _RELATIVE_TOLERANCE = 1e-3, 1e-4
_SHOWN_DIFFERENCES = 10


@dataclass(frozen=True)
class Row:
    """What both programs are asked to do."""

    tasks: str
    """As lm-eval's flag takes them, with commas."""
    limit: int | None
    fewshot: int | None = None
    apply_chat_template: bool = False
    gen_kwargs: str | None = None
    context_length: int | None = None

    def __str__(self) -> str:
        notes = [
            self.fewshot is not None and f"{self.fewshot}-shot",
            self.apply_chat_template and "chat template",
            self.gen_kwargs,
            self.context_length and f"context {self.context_length:,}",
        ]
        return ", ".join([f"`{self.tasks}`", *(str(each) for each in notes if each)])


# The limits give lm-eval about a minute or more on mmlu, hellaswag and the generations. The rest only show parity.
ROWS = {
    "mmlu": Row("mmlu", 2, fewshot=5),
    "arc_easy": Row("arc_easy", 20),
    "arc_challenge": Row("arc_challenge", 20),
    "hellaswag": Row("hellaswag", 120),
    "winogrande": Row("winogrande", 40),
    "lambada_openai": Row("lambada_openai", 20),
    "truthfulqa_mc2": Row("truthfulqa_mc2", 4),
    "wikitext": Row("wikitext", 1),
    "gsm8k": Row("gsm8k", 8),
    "gsm8k_cot": Row("gsm8k_cot", 8),
    "minerva_math500": Row("minerva_math500", 8),
    "ifeval": Row("ifeval", 4),
    "chat": Row("arc_easy", 8, fewshot=2, apply_chat_template=True),
}


class Answer(NamedTuple):
    """One of lm-eval's requests, with the model's response."""

    prompt: tuple[str, ...]
    """A context and its continuation, or one text."""
    response: str | float
    is_greedy: bool | None = None


Answers: TypeAlias = dict[tuple[str, int], list[Answer]]
"""By task and `doc_id`."""
Figures: TypeAlias = dict[tuple[str, str], float]
"""By task or group, and by the figure's name."""


class Results(NamedTuple):
    """What one program did."""

    cost: Cost
    answers: Answers
    figures: Figures


@dataclass
class Tally:
    same: int = 0
    total: int = 0

    def __str__(self) -> str:
        return f"{self.same:,} of {self.total:,}" if self.total else ""


class Comparison:
    """Compares two programs' results. `differences` describes each thing in which they disagree."""

    def __init__(self, ours: Results, theirs: Results, counted: set[str]) -> None:
        """`counted` names the figures that must be exactly equal."""
        self.prompts, self.texts, self.figures = Tally(), Tally(), Tally()
        self.differences: list[str] = []
        self.largest_difference: float | None = None
        for document in sorted(ours.answers.keys() | theirs.answers.keys()):
            own, other = ours.answers.get(document, []), theirs.answers.get(document, [])
            place = "{}/{}".format(*document)
            if len(own) != len(other):
                self._count(self.prompts, False, f"{place}, its number of requests", len(own), len(other))
            for first, second in zip(own, other, strict=False):
                self._compare(place, first, second)
        for (task, name), wanted in theirs.figures.items():
            # owed leaves the standard errors that need lm-eval's bootstrap to `owed report --lm-eval`.
            if (found := ours.figures.get((task, name))) is None and "_stderr," in name:
                continue
            tolerance = 0 if name in counted else _RELATIVE_TOLERANCE
            is_same = found is not None and math.isclose(found, wanted, rel_tol=tolerance)
            self._count(self.figures, is_same, f"{task}, {name}", found, wanted)

    def _compare(self, place: str, ours: Answer, theirs: Answer) -> None:
        self._count(self.prompts, ours.prompt == theirs.prompt, f"{place}, a prompt", ours.prompt, theirs.prompt)
        if isinstance(ours.response, str) or isinstance(theirs.response, str):
            self._count(self.texts, ours.response == theirs.response, f"{place}, a text", ours[1], theirs[1])
            return
        difference = abs(ours.response - theirs.response)
        self.largest_difference = max(self.largest_difference or 0, difference)
        # lm-eval's float32 log_softmax is too high by about 1e-5 a token, which adds up over a whole text.
        is_close = difference <= max(_LOGPROB_TOLERANCE, 1e-5 * abs(theirs.response))
        self._count(Tally(), is_close and ours.is_greedy == theirs.is_greedy, place, ours[1:], theirs[1:])

    def _count(self, tally: Tally, is_same: bool, what: str, ours: object, theirs: object) -> None:
        tally.same, tally.total = tally.same + is_same, tally.total + 1
        if not is_same:
            self.differences.append(f"{what}: owed has {ours!r}, and lm-eval {theirs!r}")


def run_lm_eval(row: Row, batch_size: int, hub: Path, output: Path, datasets_cache: Path) -> Cost:
    """It runs on this environment's torch and transformers, as owed's engine does. It finds the data by its folder."""
    model = f"pretrained={MODEL},dtype=float32" + (f",max_length={row.context_length}" if row.context_length else "")
    flags = {"model": "hf", "device": "cpu", "model_args": model, "tasks": row.tasks, "limit": row.limit}
    flags |= {"num_fewshot": row.fewshot, "gen_kwargs": row.gen_kwargs, "batch_size": batch_size}
    command = [sys.executable, "-m", "lm_eval", "run", "--log_samples", f"--output_path={output}"]
    command += [f"--{name}={value}" for name, value in flags.items() if value is not None]
    command += ["--apply_chat_template"] * row.apply_chat_template
    return measure(command, hub, environment=OFFLINE | {"HF_DATASETS_CACHE": str(datasets_cache)})


def logged_samples(output: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each sample that lm-eval logged, with its task. A document has one for each filter."""
    for path in sorted(output.rglob("samples_*.jsonl")):
        task = path.stem.removeprefix("samples_").rpartition("_")[0]
        yield from ((task, json.loads(line)) for line in path.read_bytes().splitlines())


def by_lm_eval(row: Row, hub: Path, folder: Path) -> tuple[Results, set[str]]:
    """Its results, and the figures that are counted: those to which every document gives a whole number."""
    cost = run_lm_eval(row, 8, hub, folder / "lm-eval", folder / "datasets")
    answers: Answers = {}
    is_counted: dict[str, bool] = {}
    for task, sample in logged_samples(folder / "lm-eval"):
        pairs = zip(sample["arguments"].values(), sample["resps"], strict=True)
        answers[task, sample["doc_id"]] = [
            _logged_answer(*arguments.values(), response=each[0]) for arguments, each in pairs
        ]
        for metric in sample["metrics"]:
            values, name = sample[metric], f"{metric},{sample['filter']}"
            is_whole = all(each in (0, 1) for each in (values if isinstance(values, list) else [values]))
            is_counted[name] = is_counted.get(name, True) and is_whole
    (file,) = (folder / "lm-eval").rglob("results_*.json")
    figures = _figures(json.loads(file.read_bytes())["results"])
    return Results(cost, answers, figures), {name for name, holds in is_counted.items() if holds}


def _logged_answer(text: str, second: object = None, *, response: Any) -> Answer:
    """lm-eval's log has every number as text, so the second argument tells the kind of request."""
    if isinstance(second, str):
        return Answer((text, second), float(response[0]), response[1] == "True")
    return Answer((text,), float(response) if second is None else response)


def by_owed(row: Row, hub: Path, folder: Path, cache: Path) -> Results:
    """The prompts are the requests in the run's bundle, which is what the solver sends. The responses are exported."""
    model = {"engine": "transformers", "model": MODEL, "engine_args": ["--dtype", "float32"]}
    benchmark = {key: value for key, value in dataclasses.asdict(row).items() if value is not None}
    benchmark["lm_eval"] = benchmark.pop("tasks").split(",")
    if length := benchmark.pop("context_length", None):
        model["context_length"] = length
    sweep = {"hub_mirror": str(hub), "models": {"m": model}, "benchmarks": {"b": benchmark}}
    (folder / "eval.toml").write_text(tomli_w.dumps(sweep))
    cost = measure([OWED, "run", "eval.toml"], folder, environment=OFFLINE | {"OWED_CACHE_DIR": str(cache)})

    exported = subprocess.run([OWED, "export", "runs/eval"], cwd=folder, stdout=subprocess.PIPE, check=True).stdout
    outputs = {str(each["id"]): each["output"] for each in map(json.loads, exported.splitlines())}
    (manifest,) = folder.glob("runs/eval/bundles/*.json")
    unpack(open_store(str(folder / "runs/eval")), manifest.stem, folder / "bundle")
    snapshot, answers = Snapshot.parse((folder / "bundle/tasks/b.jsonl").read_bytes()), Answers()
    names = [each.name for each in snapshot.header.subtasks]
    for document in (read_document(snapshot.documents[at]) for at in range(len(snapshot.documents))):
        task = names[document.subtask]
        output = outputs[f"{task}/{document.number}" if len(names) > 1 else str(document.number)]
        answers[task, document.number] = _stored_answers(document, output)
    (cell,) = json.loads((folder / "runs/eval/summary.json").read_bytes())["cells"]
    return Results(cost, answers, _figures(cell["lm_eval"]["results"]))


def _stored_answers(document: Document, output: str) -> list[Answer]:
    request, *others = document.requests
    if others:
        sys.exit("A task that makes requests of several kinds can't be compared here.")
    if isinstance(request, Request):
        return [Answer((_as_text(request, request.conversation),), output)]
    if not isinstance(request, LikelihoodRequest):
        return [Answer((_as_text(request, request.conversation),), json.loads(output)[0]["logprob"])]
    return [
        Answer((_as_text(request, context), continuation), found["logprob"], found["greedy"])
        for (context, continuation), found in zip(request.pairs(), json.loads(output), strict=True)
    ]


def _as_text(request: AnyRequest, messages: Sequence[Message]) -> str:
    """The text that the model reads, from the engine's own function where there is a chat template."""
    if not messages or not (request.chat if isinstance(request, LikelihoodRequest) else not request.raw):
        return "".join(each.text for each in messages)
    ending = CONTINUE_LAST_MESSAGE if getattr(request, "prefill", False) else {}
    return str(apply_template(_tokenizer(), msgspec.to_builtins(messages), ending, {}, tokenize=False))


@functools.cache
def _tokenizer() -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(MODEL, local_files_only=True)


def _figures(results: Mapping[str, Mapping[str, Any]]) -> Figures:
    return {
        (task, name): value
        for task, own in results.items()
        for name, value in own.items()
        if "," in name and isinstance(value, int | float)
    }


def compare(row: Row, hub: Path, cache: Path | None, keep: Path | None) -> bool:
    """Print the row, and on standard error what differs. Gives whether nothing does."""
    with contextlib.nullcontext(tempfile.mkdtemp(dir=keep)) if keep else tempfile.TemporaryDirectory() as scratch:
        ours = by_owed(row, hub, Path(scratch), cache or Path(scratch, "cache"))
        theirs, counted = by_lm_eval(row, hub, Path(scratch))
    found = Comparison(ours, theirs, counted)
    largest = "" if found.largest_difference is None else f"{found.largest_difference:.1e}"
    name = f"{row}{', **differs**' * bool(found.differences)}"
    cells = [name, len(theirs.answers), found.prompts, largest, found.texts, found.figures, ours.cost, theirs.cost]
    print(f"| {' | '.join(map(str, cells))} | {theirs.cost.seconds / ours.cost.seconds:.1f}× |", flush=True)
    for difference in found.differences[:_SHOWN_DIFFERENCES]:
        print(difference, file=sys.stderr)
    return not found.differences


def _absolute(path: str) -> Path:
    return Path(path).absolute()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ROWS))
    parser.add_argument("--data", type=_absolute, default=HUB, help="a folder of datasets, each under its hub id")
    parser.add_argument("--cache", type=_absolute, help="owed's cache. By default each row starts with an empty one")
    parser.add_argument("--keep", type=_absolute, help="an existing folder in which to leave what both programs wrote")
    overrides = parser.add_argument_group("for every row, in place of its own")
    overrides.add_argument("--limit", type=int)
    overrides.add_argument("--fewshot", type=int)
    overrides.add_argument("--apply-chat-template", action="store_true", default=None)
    overrides.add_argument("--gen-kwargs")
    overrides.add_argument("--context-length", type=int)
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is no folder. Give --data one that holds the datasets, such as openai/gsm8k.")
    if not options.limit and (unknown := sorted(set(options.names) - ROWS.keys())):
        parser.error(f"the table has no row {unknown[0]}. To run it as a task, add --limit.")
    given = {key: value for key, value in vars(options).items() if key in Row.__annotations__ and value is not None}
    rows = [dataclasses.replace(ROWS.get(name) or Row(name, None), **given) for name in options.names or ROWS]
    columns = ["task", "documents", "prompts identical", "largest log-probability difference", "texts identical"]
    columns += ["figures equal", "`owed`", "lm-eval", "lead"]
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}", flush=True)
    agreed = [compare(row, options.data, options.cache, options.keep) for row in rows]
    sys.exit(0 if all(agreed) else 1)


if __name__ == "__main__":
    main()
