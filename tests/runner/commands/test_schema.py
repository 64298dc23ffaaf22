"""`owed schema`: it accepts what owed accepts, and catches the slips that an editor should."""

import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

import owed
from support.results import document

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def validator():
    return jsonschema.Draft7Validator(owed.sweep_schema())


def faults(validator, text):
    return [f"{each.json_path}: {each.message}" for each in validator.iter_errors(tomllib.loads(text))]


def test_the_command_prints_a_valid_schema(project):
    schema = document(project, "schema")

    jsonschema.Draft7Validator.check_schema(schema)
    assert {"models", "benchmarks", "defaults", "slurm"} <= schema["properties"].keys()


def test_it_accepts_every_sweep_of_the_project(validator):
    folders = ("examples", "owed/starter", "runner/owed_runner/sweep/presets")
    texts = {path: path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.toml")}
    for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
        blocks = re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)
        whole = (each for each in blocks if re.match(r"(#.*\n|\n)*(\[|name =|store =)", each))
        texts |= {(page.name, number): each for number, each in enumerate(whole)}

    assert len(texts) > 50
    assert {place: found for place, text in texts.items() if (found := faults(validator, text))} == {}


@pytest.mark.parametrize(
    "line",
    [
        'benchmarks.b = { preset = "mmlu@1", fewshot = 5, likelihood = true, shuffle = true, sample = 0.5 }',
        'benchmarks.b = { preset = "mmlu", fewshot = { seed = 1 }, messages = "chat", tools = { name = "f" } }',
        'benchmarks.b.graders = ["acc", { kind = "numeric", atol = 1 }, { kind = "exact", case_sensitive = true }]',
        'benchmarks.b = { setup = { python = "a.py:f" }, metrics = ["perplexity"], extract = { regex = "a" } }',
        'benchmarks.b = { lm_eval = "a,b", seed = 1, include_path = "t", limit = 0.1, gen_kwargs = "a=1" }',
        'models.m = { executable = "x", matrix = { sampling = { seed = [1] } }, sampling = { anything = [1] } }',
        'defaults = { model = { engine = "vllm" }, benchmarks = { repeats = 2 }, models = { gpus = 1 }, timeout = 5 }',
        'kubernetes = { cpu = 4, disk = 0, deadline = "2h", env = { A = 1, B = true }, requirements = "r.txt" }',
        'slurm = { time = "4:00:00", setup = "module load cuda" }',
    ],
)
def test_it_accepts_short_forms(validator, line):
    assert faults(validator, line) == []


@pytest.mark.parametrize(
    "line",
    [
        "modles = {}",
        'models.m.engine = "vlm"',
        'models.m.gpus = "2"',
        "models.m.replicas = 0",
        'models.m.sampling.temperature = "0"',
        'benchmarks.b.promt = "x"',
        'benchmarks.b.preset = "gsm9k"',
        'benchmarks.b.extract = "last_numbr"',
        'benchmarks.b.graders = ["numerik"]',
        'benchmarks.b.graders = [{ kind = "numeric", ignore_case = true }]',
        'benchmarks.b.graders = [{ kind = "judge" }]',
        "benchmarks.b.fewshot = { m = 5 }",
        "defaults.engin = 1",
        'slurm.partitoin = "a"',
    ],
)
def test_it_catches_a_slip(validator, line):
    assert faults(validator, line)
