"""Through the installed command: a rename buys nothing by accident, and copied repeats are pointed out."""

import json

from support.endpoint import said
from support.local import run_here


def test_a_rename_is_refused_until_its_answers_are_kept_or_bought_on_purpose(project, endpoint):
    run_here(project)
    endpoint.take()

    project.sweep["models"] = {"n": project.models["m"]}
    assert 'set renamed_from = "m" in [models.n]' in project.owed("run", "eval.toml", code=2).stderr
    project.models["n"]["renamed_from"] = "m"
    assert [(cell["model"], cell["passed"]) for cell in project.json("run")["cells"]] == [("n", 18)]

    project.sweep["benchmarks"] = {"adding": project.benchmark | {"sampling": {"temperature": 0.5}}}
    refusal = project.owed("run", "eval.toml", code=2).stderr
    assert "renamed from n × sums; sampling.temperature 0 → 0.5, so 20 answers would be bought anew" in refusal
    assert project.json("plan", "--reinfer")["to_infer"] == 20

    reworded = project.benchmark | {"sampling": {}, "prompt": "Q: {{ question }}"}
    project.sweep["benchmarks"] = {"adding": reworded}
    assert "renamed from n × sums; prompt changed" in project.owed("run", "eval.toml", code=2).stderr
    project.sweep["benchmarks"] = {"sums": reworded | {"prompt": "{{ question }}"}, "adding": reworded}
    assert [cell["start"] for cell in project.json("plan")["cells"]] == ["reuse", "fresh"]
    assert endpoint.requests == []


def test_copied_repeats_are_warned_of_everywhere_and_the_advice_ends_that(project, endpoint):
    project.benchmark["repeats"] = 2
    project.models["m"]["sampling"]["temperature"] = 0.7
    endpoint.answer = lambda request: said(f"Draw {request.get('seed')} for {request['messages']}")
    run_here(project)
    endpoint.take()

    printed = project.owed("run", "eval.toml").stdout

    (warning,) = project.json("report")["warnings"]
    assert "40 of 40 replies" in warning
    assert endpoint.requests == []
    assert f"warning: {warning}" in printed
    assert warning in project.owed("report", "eval.toml", "--html", "page.html").stdout
    assert warning in (project.folder / "page.html").read_text()
    assert json.loads((project.run_folder / "summary.json").read_text())["warnings"] == [warning]

    project.models["m"]["sampling"]["seed"] = 1
    assert run_here(project, reinfer=True).warnings == []
