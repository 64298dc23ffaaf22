"""Bad input ends in one line that names the file, the field and the fix, with nothing bought or written."""

import pytest

import owed
from support.local import run_here
from support.servers import free_port


def model(**keys):
    return lambda project: project.models["m"].update(keys)


def benchmark(**keys):
    return lambda project: project.benchmark.update(keys)


def grader(source, **keys):
    def change(project):
        project.write("g.py", source)
        project.benchmark["graders"] = [{"kind": "python", "function": "g.py:grade", **keys}]

    return change


def row(**columns):
    return lambda project: project.rows[4].update(columns)


def engine(**keys):
    return lambda project: project.launched("m").models["m"].update(keys)


CASES = {
    "unknown top key": (lambda p: p.sweep.update(stor="x"), 'stor is not a known key. Did you mean "store"?'),
    "unknown model key": (model(concurency=2), 'models.m.concurency is not a known key. Did you mean "concurrency"?'),
    "misspelt needed key": (lambda p: p.benchmark.update(promt=p.benchmark.pop("prompt")), 'Did you mean "prompt"?'),
    "unknown grader key": (
        benchmark(graders=[{"kind": "exact", "nme": "x"}]),
        'graders.0: nme is not a known key. Did you mean "name"?',
    ),
    "unknown extractor key": (
        benchmark(extract={"regx": "x"}),
        'extract.regx is not a known key. Did you mean "regex"?',
    ),
    "unknown metric key": (benchmark(metrics=[{"function": "a.py:b", "nam": "c"}]), "metrics.0.nam is not a known key"),
    "wrong type": (benchmark(repeats="3"), "benchmarks.sums.repeats must be a whole number. Write it without quotes."),
    "unseen in a name": (lambda p: p.sweep.update(name="a\u200db"), "Remove its U+200D ZERO WIDTH JOINER."),
    "out of range": (model(concurrency=0), "models.m.concurrency must be greater than or equal to 1."),
    "no models": (lambda p: p.models.clear(), "the sweep has no models. Add a section"),
    "neither engine nor url": (lambda p: p.models["m"].pop("base_url"), "models.m needs either engine"),
    "unknown engine": (
        lambda p: p.models.update(m={"model": "m", "engine": "transformer"}),
        'Did you mean "transformers"?',
    ),
    "no port": (engine(command=["./serve.sh"]), 'models.m: command must pass "{port}"'),
    "no script": (engine(command=["./gone.sh", "{port}"]), "command starts ./gone.sh, which is not in"),
    "script not executable": (engine(command=["./tasks.jsonl", "{port}"]), "chmod +x ./tasks.jsonl"),
    "no weights": (lambda p: p.models.update(m={"model": "./gone", "engine": "transformers"}), '"./gone" is neither'),
    "no url": (model(base_url="localhost:8000"), 'models.m.base_url: "localhost:8000" must be a URL'),
    "password in url": (model(base_url="https://me:pw@localhost/v1"), "base_url holds a secret"),
    "unset url": (
        model(base_url="${NOT_SET_URL}"),
        "models.m.base_url: the environment variable NOT_SET_URL is not set",
    ),
    "unset store": (
        lambda p: p.sweep.update(store="${NOT_SET_STORE}"),
        "store: the environment variable NOT_SET_STORE",
    ),
    "unset key": (model(api_key_env="NOT_SET_KEY"), "models.m.api_key_env names NOT_SET_KEY, which is not set"),
    "key for its name": (model(api_key_env="sk-12345"), "never the key itself"),
    "several choices": (model(sampling={"n": 4}), "Use the benchmark's repeats"),
    "missing source": (benchmark(source="gone.jsonl"), "benchmarks.sums.source: gone.jsonl"),
    "no tasks": (lambda p: p.rows.clear(), "benchmarks.sums.source: tasks.jsonl"),
    "missing column": (
        benchmark(prompt="{{ problem }}"),
        'benchmarks.sums.prompt uses "problem", but tasks.jsonl:1 has the columns uid, question, answer.',
    ),
    "misspelt condition": (benchmark(prompt="{% if hnit %}x{% endif %}"), 'prompt uses "hnit", but tasks.jsonl has'),
    "null column": (row(answer=None), 'target uses "answer", but tasks.jsonl:5 holds it as null'),
    "missing id": (benchmark(id="key"), 'benchmarks.sums.id is "key", but tasks.jsonl:1 has no value'),
    "duplicate id": (row(uid="t1"), 'tasks.jsonl:5 has the uid "t1", and so has tasks.jsonl:2'),
    "broken template": (benchmark(prompt="{{ question"), "benchmarks.sums.prompt is not a valid template"),
    "random template": (benchmark(prompt="{{ [1, 2] | random }}"), "No filter named 'random'"),
    "template that raises": (benchmark(target="{{ 1 / 0 }}"), "target fails on tasks.jsonl:1: division by zero"),
    "template that escapes": (benchmark(prompt="{{ question.__class__ }}"), "unsafe"),
    "uncalled method": (benchmark(prompt="{{ question.upper }}"), "would print a function"),
    "no target": (lambda p: p.benchmark.pop("target"), "graders.0: numeric compares with a target"),
    "unknown grader": (benchmark(graders=[{"kind": "numerc"}]), 'Did you mean "numeric"?'),
    "unknown extractor": (benchmark(extract="last-number"), 'Did you mean "last_number"?'),
    "broken regex": (benchmark(extract={"regex": "("}), "benchmarks.sums.extract: regex is not a valid pattern"),
    "unknown judge": (
        benchmark(graders=[{"kind": "judge", "model": "j", "rubric": "r"}]),
        'model "j" is not one model of the sweep',
    ),
    "rubric column": (
        benchmark(graders=[{"kind": "judge", "model": "m", "rubric": "{{ x }}"}]),
        'graders.0.rubric uses "x"',
    ),
    "unknown tested model": (benchmark(models=["n"]), 'benchmarks.sums.models has "n"'),
    "name used twice": (benchmark(graders=[{"kind": "exact", "name": "a"}] * 2), 'the name "a" is used twice'),
    "missing plug-in": (benchmark(metrics=["gone.py:f"]), "benchmarks.sums.metrics.0: gone.py can't be read"),
    "no function named": (benchmark(metrics=["g.py"]), "must name a file and a function"),
    "plug-in syntax": (grader("def grade(:\n"), "graders.0: g.py:1 is not valid Python"),
    "plug-in import": (
        grader("import not_installed\n"),
        "doesn't load: ModuleNotFoundError: No module named 'not_installed'",
    ),
    "plug-in exits": (grader("import os\nos._exit(4)\n"), "doesn't load: its process exited with code 4"),
    "plug-in raises": (grader("raise ValueError('two\\nlines')\n"), "ValueError: two"),
    "plug-in function": (grader("def grader(trial): ...\n"), 'no function "grade". Did you mean "grader"?'),
    "plug-in arguments": (grader("def grade(a, b): ...\n"), "must take exactly one argument"),
    "empty depends_on": (grader("grade = bool\n", depends_on=["*.md"]), '"*.md", which matches no file'),
    "store is a file": (lambda p: p.sweep.update(store="tasks.jsonl"), "store: can't read run.json in the store"),
    "unknown store": (lambda p: p.sweep.update(store="gs://b"), "store: a store can't be a gs:// URL"),
}


@pytest.mark.parametrize(("change", "message"), CASES.values(), ids=CASES)
def test_bad_input_is_named_before_anything_happens(project, endpoint, change, message):
    change(project)

    with pytest.raises(owed.InputError) as caught:
        run_here(project)

    assert str(caught.value).startswith(f"{project.folder / 'eval.toml'}: ")
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)
    assert (endpoint.requests, (project.folder / "runs").exists()) == ([], False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "broken.toml"], "broken.toml: this is not valid TOML"),
        (["plan", "gone.toml"], "gone.toml: the sweep file can't be read"),
        (["run", "eval.toml", "--model", "n"], "--model n: eval.toml has no such model"),
        (["plan", "eval.toml", "--set", "models.n.gpus=1"], 'the sweep has no "n" in models'),
        (["plan", "eval.toml", "--limit", "0"], "--limit must be 1 or more"),
        (["run"], "give either a sweep file or --resume RUN"),
        (["run", "--resume", "."], ". is not a run"),
        (["report", "gone"], "gone"),
        (["export", "eval.toml", "-o", "out.xlsx"], "must end in one of .jsonl, .csv, .parquet"),
        (["run", "eval.toml", "-o", "."], "would overwrite its config.toml"),
        (["run", "eval.toml", "--address", f"127.0.0.1:{free_port()}"], "can't join that Ray cluster"),
    ],
    ids=lambda value: " ".join(value[:3]) if isinstance(value, list) else "",
)
def test_the_command_exits_2_with_one_line(project, endpoint, arguments, message):
    project.write("broken.toml", "[models\n")
    project.write("config.toml", "mine")

    result = project.owed(*arguments, code=2)

    assert message in result.stderr
    assert (len(result.stderr.splitlines()), result.stdout, endpoint.requests) == (1, "", [])


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('# pasted\nname =\u00a0"a"', "It has U+00A0 NO-BREAK SPACE there."),
        ("name = \u201ca\u201d", "It has U+201C LEFT DOUBLE QUOTATION MARK there."),
        ('```toml\nname = "a"\n```', "Remove the Markdown fence"),
        ("name = [\n", "Mend that line."),
    ],
)
def test_what_pasting_left_in_a_sweep_is_named(project, text, advice):
    with pytest.raises(owed.InputError) as caught:
        owed.plan(project.write("pasted.toml", text))

    assert advice in str(caught.value)


@pytest.mark.parametrize("broken", ["bucket", "endpoint", "credentials", "no credentials"])
def test_an_unreachable_s3_store_exits_2(project, s3_bucket, broken, monkeypatch, tmp_path):
    project.sweep["store"] = f"s3://{'no-such-bucket' if broken == 'bucket' else s3_bucket}/runs"
    if broken == "endpoint":
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    if broken == "credentials":
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    if broken == "no credentials":
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", str(tmp_path))

    (line,) = project.owed("run", "eval.toml", code=2).stderr.splitlines()

    assert line.startswith("error: eval.toml: store: can't ")
    assert project.sweep["store"] in line


def test_a_run_of_a_newer_format_is_refused_by_name(project):
    run_here(project)
    (project.run_folder / "run.json").write_text('{"format": 99}')

    with pytest.raises(owed.InputError, match=r"format 99.*Upgrade owed"):
        owed.report(project.run_folder)
