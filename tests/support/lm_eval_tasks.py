"""One made-up model twice, as an endpoint and as a model of lm-eval's, and small tasks to compare the two on.

As a program, it prints what lm-eval's own `simple_evaluate` gives for the arguments in its JSON.
"""

import json
import subprocess
import sys
import textwrap
import zlib
from collections import Counter
from pathlib import Path

from support.project import Project
from support.token_engine import START, TokenEngine, likeliest, total


def template(messages, add_generation_prompt=True):
    text = "".join(f"[{each['role']}]{each['content']}|" for each in messages)
    return f"{text}[assistant]" if add_generation_prompt else text[:-1]


def written(prompt, sample=0):
    """It depends on every byte of the prompt, and goes on past the tasks' stops."""
    number = zlib.crc32(f"{prompt}{sample}".encode())
    return f" <think>{number % 5}</think> so it is {number % 3} \nQ: and then {number % 7}"


class Engine(TokenEngine):
    """With a seed, that is the number of the sample."""

    def __init__(self):
        super().__init__("vllm", context=4000)
        self.routes["/v1/chat/completions"] = self._complete
        self.generated = []

    def _tokenize(self, request):
        if "messages" in request:
            return {"tokens": [START, *_prompt(request).encode()]}
        return super()._tokenize(request)

    def _complete(self, request):
        if "logprob_token_ids" in request:
            return super()._complete(request)
        self.generated.append(request)
        text = written(_prompt(request), request.get("seed", 0))
        for stop in request.get("stop", ()):
            text = text.split(stop)[0]
        choice = {"message": {"content": text}} if "messages" in request else {"text": text}
        return {"choices": [choice | {"finish_reason": "stop"}], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}


def _prompt(request):
    if "messages" in request:
        return template(request["messages"], not request.get("continue_final_message"))
    return request["prompt"]


ROWS = [
    {"question": f"Is {n} {word}?", "options": ["no", "yes", "at times"], "label": n % 3, "number": str(n % 3)}
    for n, word in enumerate(["odd", "small", "grün", "a prime", "even", "large", "round", "good"])
]
_DATA = """
    dataset_path: json
    dataset_kwargs: {data_files: {test: rows.jsonl, train: shots.jsonl}}
    test_split: test
    fewshot_split: train
    metadata: {version: 2.5}
"""
FILES = {
    "tasks/_data": _DATA,
    "tasks/choose.yaml": """
        include: _data
        task: choose
        tag: picking
        output_type: multiple_choice
        description: "Pick one.\\n"
        process_docs: !function utils.shout
        doc_to_text: "Q: {{question}}\\nA:"
        doc_to_choice: options
        doc_to_target: label
        metric_list:
          - {metric: acc}
          - {metric: acc_norm}
          - {metric: acc_mutual_info}
          - {metric: mcc}
          - {metric: brier_score}
    """,
    "tasks/blank.yaml": """
        include: _data
        task: blank
        tag: picking
        output_type: multiple_choice
        test_split: train
        doc_to_text: label
        doc_to_choice: options
        doc_to_target: "{{question}}"
        metric_list: [{metric: acc}]
    """,
    "tasks/last_word.yaml": """
        include: _data
        task: last_word
        output_type: loglikelihood
        doc_to_text: "{{question}} {{number}}"
        doc_to_target: "{{label % 2}}"
    """,
    "tasks/text.yaml": """
        include: _data
        task: text
        output_type: loglikelihood_rolling
        num_fewshot: 0
        doc_to_text: ""
        doc_to_target: question
    """,
    "tasks/write.yaml": """
        include: _data
        task: write
        doc_to_text: "Q: {{question}}\\nA:"
        doc_to_target: number
        generation_kwargs: {until: ["\\nQ:"], max_gen_toks: 32}
        metric_list:
          - {metric: exact_match, aggregation: mean, higher_is_better: true}
          - {metric: !function utils.sizes, aggregation: !function utils.largest, higher_is_better: false}
        filter_list:
          - name: last
            filter: [{function: regex, regex_pattern: '(\\d)', group_select: -1}, {function: take_first}]
          - name: whole
            filter: [{function: take_first}]
    """,
    "tasks/prefixed.yaml": """
        include: write.yaml
        task: prefixed
        gen_prefix: "It is"
    """,
    "tasks/vote.yaml": """
        include: write.yaml
        task: vote
        repeats: 3
        generation_kwargs: {until: ["\\nQ:"], do_sample: true, temperature: 0.7, seed: 0}
        metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true}]
        filter_list:
          - name: maj@3
            filter:
              - {function: regex, regex_pattern: '(\\d)', group_select: -1}
              - {function: majority_vote}
              - {function: take_first}
    """,
    "tasks/inner.yaml": """
        group: inner
        task: [picking]
        aggregate_metric_list: [{metric: acc, weight_by_size: false}]
    """,
    "tasks/everything.yaml": """
        group: everything
        task: [inner, last_word, text, write, prefixed, vote]
        aggregate_metric_list: [{metric: acc}, {metric: exact_match, filter_list: [last]}]
    """,
    "tasks/utils.py": """
        import random

        def shout(dataset):
            return dataset.map(lambda row: {"question": row["question"].upper() + "!" * random.randrange(3)})

        def sizes(references, predictions):
            return {"characters": len(predictions[0]), "spaces": predictions[0].count(" ")}

        def largest(values):
            return max(values)
    """,
}


def project_with_tasks(folder, engine, **benchmark):
    project = Project(folder, tasks=0).hosted("m", engine.url, sampling={})
    for name, text in FILES.items():
        project.write(name, textwrap.dedent(text))
    write_rows(project, ROWS)
    write_rows(project, [row | {"question": f"And {row['question']}"} for row in ROWS[:5]], "shots.jsonl")
    project.sweep["benchmarks"] = {"b": benchmark}
    return project


def write_rows(project, rows, name="rows.jsonl"):
    project.write(name, "".join(json.dumps(row) + "\n" for row in rows))


def edit(project, name, old, new):
    text = (project.folder / name).read_text()
    assert old in text
    project.write(name, text.replace(old, new))


def by_lm_eval_itself(folder, **arguments):
    command = [sys.executable, "-B", "-m", "support.lm_eval_tasks", str(folder), json.dumps(arguments)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def _evaluate(folder, arguments):
    import os

    os.chdir(folder)
    os.environ["HF_DATASETS_CACHE"] = str(Path(folder).parent / "datasets")
    import lm_eval
    from lm_eval.api.model import LM
    from lm_eval.models.utils import postprocess_generated_text
    from lm_eval.tasks import TaskManager

    think_end = arguments.pop("think_end_token", None)

    class Model(LM):
        tokenizer_name = "bytes"

        def apply_chat_template(self, chat_history, add_generation_prompt=True):
            return template(chat_history, add_generation_prompt)

        def loglikelihood(self, requests):
            return [self._score(*each.args) for each in requests]

        def loglikelihood_rolling(self, requests):
            # As with its `hf` model, the tokenizer's start token is scored too.
            return [self._score("", chr(START) + each.args[0])[0] for each in requests]

        def generate_until(self, requests):
            samples, texts = Counter(), []
            for each in requests:
                text = written(each.args[0], samples[id(each)])
                texts.append(postprocess_generated_text(text, each.args[1]["until"], think_end))
                samples[id(each)] += 1
            return texts

        def _score(self, context, continuation):
            tokens, start = [START, *(context + continuation).encode()], 1 + len(context.rstrip().encode())
            greedy = all(tokens[at] == likeliest(tokens[:at]) for at in range(start, len(tokens)))
            return total(tokens, len(tokens) - start), greedy

    manager = TaskManager(include_path="tasks", include_defaults=False)
    results = lm_eval.simple_evaluate(Model(), task_manager=manager, log_samples=False, **arguments)
    print(json.dumps(results, default=str))


if __name__ == "__main__":
    _evaluate(sys.argv[1], json.loads(sys.argv[2]))
