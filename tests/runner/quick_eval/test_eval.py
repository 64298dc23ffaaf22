"""`owed eval`, with the actors in this process."""

import json
import tomllib

import pytest

import owed
from owed_runner.lm_eval.loading import LmEvalTask
from owed_runner.quick_eval.benchmarks import benchmark_sections
from owed_runner.quick_eval.model import model_section
from support.endpoint import Endpoint, prompt_of, said
from support.results import command, document


@pytest.fixture
def line(endpoint):
    return ["eval", "org/m", "tasks.jsonl", "--base-url", endpoint.url]


def test_the_same_line_again_buys_nothing_and_its_sweep_file_is_the_same_run(project, endpoint, line, caplog):
    options = ["--limit", 10, "--max-tokens", 16, "--set", "models.m.concurrency=2"]
    first = command(project, *line, *options)
    again = document(project, *line, *options)
    grown = document(project, "run", "eval-m.toml")

    assert "9/10" in first.stdout
    assert "saved as eval-m.toml" in caplog.text
    assert (again["run"], again["attempt"]["inferred"]) == ("runs/eval-m", 0)
    assert (grown["run"], grown["attempt"]["inferred"], grown["cells"][0]["passed"]) == ("runs/eval-m", 10, 18)
    assert len(endpoint.requests) == 20
    assert endpoint.requests[0].items() >= {"model": "org/m", "temperature": 0, "max_tokens": 16}.items()
    assert "concurrency = 2" in (project.folder / "eval-m.toml").read_text()


def test_other_options_buy_other_answers_and_keep_the_first(project, endpoint, line):
    runs = [document(project, *line, *more) for more in ([], ["--temperature", 1], ["--fewshot", 2], [])]

    assert [(run["attempt"]["inferred"], run["cells"][0]["passed"]) for run in runs] == [
        (20, 18),
        (20, 0),
        (20, 18),
        (0, 18),
    ]
    assert len(endpoint.requests[-1]["messages"]) == 5


def test_another_endpoint_with_the_same_model_name_is_another_model(project, line):
    document(project, *line)
    with Endpoint() as other:
        other.answer = lambda _: said("0")

        assert document(project, *line[:-1], other.url)["cells"][0]["passed"] == 0


def test_an_edited_sweep_file_is_never_overwritten(project, line):
    command(project, *line, "--limit", 1)
    edited = (file := project.folder / "eval-m.toml").read_text() + "# mine\n"
    file.write_text(edited)
    for tokens in (8, 9):
        command(project, *line, "--limit", 1, "--max-tokens", tokens)

    assert file.read_text() == edited
    assert sorted(path.name for path in project.folder.glob("eval-*")) == ["eval-m-2.toml", "eval-m.toml"]
    assert "max_tokens = 9" in (project.folder / "eval-m-2.toml").read_text()


@pytest.mark.parametrize("place", ["out", "deep/out/", "{folder}/out"])
def test_the_sweep_file_names_the_output_dir(project, line, place):
    command(project, *line, "--limit", 1, "-o", place := place.format(folder=project.folder.parent))

    assert (project.folder / place / "run.json").exists()
    assert document(project, "plan", "eval-m.toml")["to_infer"] == 19


@pytest.mark.parametrize(
    ("more", "code", "message"),
    [
        (["--dry-run"], 0, "20 to infer"),
        (["gsm8"], 2, 'Did you mean "gsm8k"'),
        (["missing.csv"], 2, "missing.csv"),
        (["eval.toml"], 2, "owed run eval.toml"),
        (["--engine", "vllm"], 2, "--base-url"),
        (["--prompt", "{{ questoin }}"], 2, "questoin"),
        (["--max-infer", 5], 2, "owes 20 answers"),
        (["--api-key-env", "UNSET_NAME"], 2, "UNSET_NAME"),
        (["--apply-chat-template"], 2, "drop it"),
        (["--base-url", "http://me:word@127.0.0.1:1/v1"], 2, "holds a login"),
        (["--base-url", "localhost:8000"], 2, "must be a URL"),
    ],
)
def test_a_line_that_runs_nothing_leaves_nothing(project, endpoint, line, monkeypatch, more, code, message):
    monkeypatch.setattr("owed_runner.quick_eval.benchmarks.package_folder", lambda: None)
    done = command(project, *line, *more, code=code)

    assert message in done.stdout + done.stderr
    assert sorted(path.name for path in project.folder.iterdir()) == ["eval.toml", "tasks.jsonl"]
    assert not endpoint.requests


@pytest.mark.parametrize(
    ("text", "reply", "prompt"),
    [
        ("Question;Answer\r\nHow many?;1,200\r\n", "I get 1200.", "How many?"),
        ("problem,solution,answer\nHow many?,Add them.,7\n", "So 7", "How many?"),
        ('question,answer\nHow many?,"3 and 4 make 7\n#### 7"\n', "It is 7.", "How many?"),
        ("question,answer\nHow much?,1e-3\n", "It is 0.001.", "How much?"),
        ("question,B,A,answer\nWhich?,y,x,B\n", "Answer: B", "Which?\n\nA. x\nB. y\n"),
        ("input,target\nCapital?,Paris\n", "paris.", "Capital?"),
        ("question,choices,answer\nWhich?,\"['x', 'y']\",y\n", "Answer: B", "Which?\n\nA. x\nB. y\n\nEnd with"),
    ],
)
def test_a_task_file_is_graded_by_what_it_holds(project, endpoint, line, text, reply, prompt):
    project.write("my tasks.csv", text)
    line[2] = "my tasks.csv"
    scores = []
    for revision, answer in (("right", reply), ("wrong", "Answer: A, or 8")):
        endpoint.answer = lambda _, answer=answer: said(answer)
        scores.append(document(project, *line, "--revision", revision)["cells"][0]["score"])

    assert scores == [1, 0]
    assert prompt_of(endpoint.requests[0]).startswith(prompt)


@pytest.mark.parametrize(
    ("columns", "flag"),
    [
        ("q answer", "--prompt"),
        ("instruction input output", "--prompt"),
        ("context question answer", "--prompt"),
        ("question gold label", "--target"),
    ],
)
def test_columns_that_leave_a_doubt_are_asked_about(project, line, columns, flag):
    project.rows = [dict.fromkeys(columns.split(), "1+2")]
    first, *_, last = columns.split()

    assert flag in command(project, *line, code=2).stderr
    assert document(project, *line, "--prompt", f"{{{{ {first} }}}}", "--target", f"{{{{ {last} }}}}")["complete"]


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        (["1", "2", "n/a"], "most targets are numbers, but tasks.jsonl:3 has 'n/a'"),
        (["1", " "], "tasks.jsonl:2: the target is blank"),
        ([{"text": ["NYC"]}], "the target is a table"),
        (["A", "C"], "the targets are letters"),
    ],
)
def test_targets_that_no_grader_surely_fits_are_asked_about(project, line, answers, message):
    project.rows = [{"question": f"q{n}", "alternatives": "x, y", "answer": each} for n, each in enumerate(answers)]

    assert message in command(project, *line, code=2).stderr


def test_a_conversation_that_ends_in_its_answer_is_sent_without_it(project, endpoint, line):
    project.rows = [{"messages": [{"role": "user", "content": "1+2"}, {"role": "assistant", "content": "3"}]}]

    assert document(project, *line)["cells"][0]["score"] == 1
    assert endpoint.requests[0]["messages"] == project.rows[0]["messages"][:1]


def test_a_preset_wins_over_lm_eval_and_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gsm8k").write_text(json.dumps({"question": "q", "answer": 1}))
    (tmp_path / "arc_easy").mkdir()
    known = [LmEvalTask(name, "task", None, None) for name in ("gsm8k", "arc_easy")]
    monkeypatch.setattr("owed_runner.quick_eval.benchmarks.lm_eval_tasks", lambda: known)

    assert benchmark_sections(["gsm8k,lm_eval:gsm8k", "arc_easy", "winogrande", "gsm8k"], {"fewshot": 0}) == {
        "gsm8k": {"preset": "gsm8k", "fewshot": 0, "sampling": {"temperature": 0}},
        "lm_eval_gsm8k": {"lm_eval": "gsm8k", "fewshot": 0},
        "arc_easy": {"lm_eval": "arc_easy", "fewshot": 0},
        "winogrande": {"preset": "winogrande", "fewshot": 0},
    }
    assert benchmark_sections(["gsm8k"], {"repeats": 4}) == {"gsm8k": {"preset": "gsm8k", "repeats": 4}}


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Makes these the only programs on this machine."""

    def install(*programs):
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setattr("sys.executable", str(tmp_path / "elsewhere" / "python"))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        for name in programs:
            (tmp_path / name).write_text("#!/bin/sh\necho 'GPU 0: NVIDIA H100'")
            (tmp_path / name).chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("programs", "model", "engine", "gpus"),
    [
        ("nvidia-smi vllm sglang transformers", "org/m", "vllm", 1),
        ("nvidia-smi sglang transformers", "org/m", "sglang", 1),
        ("nvidia-smi transformers llama-server", "org/m", "transformers", 1),
        ("vllm transformers", "org/m", "transformers", 0),
        ("transformers llama-server", "m.gguf", "llama.cpp", 0),
        ("nvidia-smi vllm llama-server", "org/m-GGUF:Q4_K_M", "llama.cpp", 1),
    ],
)
def test_the_best_installed_engine_is_picked_and_named(installed, caplog, programs, model, engine, gpus):
    installed(*programs.split())
    with caplog.at_level("INFO", "owed"):
        section = model_section(model, {})

    assert section.pop("engine_args", None) == (
        ["--dtype", "float32"] if (engine, gpus) == ("transformers", 0) else None
    )
    assert section == {"model": model, "engine": engine, "gpus": gpus}
    assert f"Engine: {engine}" in caplog.text


def test_with_no_engine_it_says_what_to_install(installed):
    installed("llama-server")

    with pytest.raises(owed.InputError, match=r"no engine is installed.*pip install torch.*--base-url"):
        model_section("org/m", {})


def test_only_openai_is_sent_openais_key_unasked():
    assert model_section("m", {"base_url": "https://api.openai.com/v1"})["api_key_env"] == "OPENAI_API_KEY"
    assert "api_key_env" not in model_section("m", {"base_url": "https://api.openai.com.example/v1"})


def test_a_models_name_stays_text(project, line):
    line[1] = '../a "b"\n[c]'
    command(project, *line, "--limit", 1)

    (saved,) = project.folder.glob("eval-*.toml")
    assert [each["model"] for each in tomllib.loads(saved.read_text())["models"].values()] == [line[1]]
