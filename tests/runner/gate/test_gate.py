import json
from xml.etree import ElementTree

import pytest

import owed
from support.endpoint import refused, said
from support.project import sums
from support.results import command, document, number_of, rerun, wrong_on

GATE = ("gate", "eval.toml", "--baselines", "b.json")


def save(project, endpoint, *flags, answer=None, tasks=20):
    project.rows, endpoint.answer = sums(tasks), answer or wrong_on()
    command(project, "run", "eval.toml")
    command(project, "baseline", "save", "eval.toml", "--baselines", "b.json", *flags)


def failing(numbers, otherwise):
    return lambda request: refused(503, "down") if number_of(request) in numbers else otherwise(request)


@pytest.mark.parametrize("tasks", [2, 10, 40])
def test_a_perfect_baseline_and_a_run_at_half_blocks(project, endpoint, tasks):
    save(project, endpoint, tasks=tasks)
    assert "1 checked, 0 skipped (no baseline), 0 blocking regression(s)" in command(project, *GATE).stdout
    rerun(project, endpoint, wrong_on(m=range(tasks // 2)))

    done = command(project, *GATE, "--json", code=1)

    gate = json.loads(done.stdout)
    (cell,) = gate["cells"]
    assert "1 checked, 0 skipped (no baseline), 1 blocking regression(s)" in done.stderr
    assert (gate["severity"], cell["regressed"]) == ("severe", [f"t{n}" for n in range(tasks // 2)])
    expected = (None, True) if tasks == 2 else (pytest.approx(0.5 ** (tasks // 2)), False)
    assert (cell["p_value"], cell["insufficient_data"]) == expected


def test_a_run_of_nothing_but_infra_errors_never_passes(project, endpoint):
    project.models["m"]["max_infra_retries"] = 0
    save(project, endpoint, tasks=8)
    rerun(project, endpoint, failing(range(8), None), code=3)

    gate = document(project, *GATE, "--max-owed", 1, code=3)

    assert (gate["passed"], gate["checked"], gate["cells"][0]["infra_error_rate"]) == (False, 0, 1)
    assert "nothing is gradable" in command(project, "run", *GATE[1:], code=3).stdout


def test_infra_errors_are_left_out_up_to_a_share_and_failures_count(project, endpoint):
    project.models["m"]["max_infra_retries"] = 0
    save(project, endpoint)
    rerun(project, endpoint, failing({3, 4}, wrong_on()), code=3)

    (cell,) = document(project, *GATE)["cells"]
    assert (cell["score"], cell["tasks"], cell["infra_error_rate"]) == (1, 18, 0.1)
    assert "2 of its 20 trials are still owed" in command(project, *GATE, "--max-owed", 0.05, code=3).stdout

    too_long = refused(400, "This model's maximum context length is 2048 tokens")
    rerun(project, endpoint, lambda request: too_long if number_of(request) % 2 else wrong_on()(request))
    assert document(project, *GATE, code=1)["cells"][0]["score"] == 0.5


def test_a_stale_result_never_passes(project, endpoint):
    save(project, endpoint)
    project.benchmark["prompt"] = "New: {{ question }}"
    assert "prompt changed" in command(project, *GATE, code=3).stdout


def test_a_drop_must_be_both_significant_and_moderate(project, endpoint):
    save(project, endpoint, tasks=200)
    rerun(project, endpoint, wrong_on(m=range(9)))
    check = document(project, *GATE)["cells"][0]["checks"][0]
    assert (check["significant"], check["severity"], check["blocking"]) == (True, "minor", False)
    assert document(project, *GATE, "--moderate", 0.045, code=1)["severity"] == "moderate"
    assert document(project, *GATE, "--severe", 0.04, code=1)["severity"] == "severe"

    project.rows = project.rows[6:26]
    done = command(project, *GATE, "--max-owed", 0.9)
    assert "fell from 100.0% to 85.0%: not significant" in done.stdout
    assert "underpowered: 20 tasks can show a drop of about" in done.stdout


def test_min_score_is_a_floor_with_or_without_a_baseline(project, endpoint):
    save(project, endpoint, answer=wrong_on(m={0, 1}, n={0, 1, 2}))
    project.hosted("n", endpoint.url).benchmark["min_score"] = 0.9
    assert owed.plan(project.save(), model="m").to_grade == 0

    gate = document(project, "run", *GATE[1:], code=1)["gate"]

    assert [cell["reasons"] for cell in gate["cells"]] == [[], ["the score, 85.0%, is below min_score, 90.0%"]]


def test_one_fallen_canary_blocks_whatever_the_score_and_the_noise(project, endpoint):
    project.models["m"]["max_infra_retries"] = 0
    save(project, endpoint, "--kind", "canary", answer=wrong_on(m=range(5)))
    project.sweep["infrastructure"] = {"gpu": "other"}
    rerun(project, endpoint, wrong_on(m={7}))
    assert "1 task regressed: t7" in command(project, *GATE, "--noise-band", 0.5, code=1).stdout

    rerun(project, endpoint, failing({7}, wrong_on()), code=3)
    assert "no result yet for 1 task" in command(project, *GATE, code=3).stdout


def test_a_drop_within_the_noise_band_is_flagged_only_where_infrastructure_differs(project, endpoint):
    project.sweep["infrastructure"] = {"node": {"gpu": "A100"}}
    save(project, endpoint, answer=wrong_on(m=range(100)), tasks=200)
    rerun(project, endpoint, wrong_on(m=range(106)))
    project.sweep["infrastructure"] = {"node": {"gpu": "H100"}}
    command(project, "run", *GATE[1:], code=1)  # These answers still came from the A100.

    rerun(project, endpoint, wrong_on(m=range(106)))

    gate = document(project, *GATE)
    assert (gate["severity"], gate["cells"][0]["checks"][0]["within_noise_band"]) == ("none", True)
    assert 'infrastructure.node.gpu "A100" → "H100"' in command(project, *GATE).stdout
    command(project, *GATE, "--noise-band", 0.029, code=1)


def test_each_grader_is_checked_also_one_that_has_no_say_in_passing(project, endpoint):
    project.write("style.py", "def polite(trial):\n    return 0.9 if 'please' in trial.output else 0.4\n")
    project.benchmark["graders"].append({"kind": "python", "function": "style.py:polite", "required": False})
    save(project, endpoint, answer=lambda request: said(f"please {2 * number_of(request) + 1}"))
    rerun(project, endpoint, wrong_on())

    (cell,) = document(project, *GATE, code=1)["cells"]

    assert cell["score"] == 1
    assert {check["grader"]: check["blocking"] for check in cell["checks"]} == {
        None: False,
        "numeric": False,
        "polite": True,
    }


def test_with_no_task_in_common_the_thresholds_decide(project, endpoint):
    save(project, endpoint)
    project.rows = [row | {"uid": f"t{n}"} for n, row in enumerate(sums(20, start=100))]
    rerun(project, endpoint, wrong_on(m={100, 101}))

    (cell,) = document(project, *GATE, code=1)["cells"]

    assert (cell["tasks"], cell["p_value"], cell["insufficient_data"], cell["regressed"]) == (0, None, True, [])


def test_a_missing_baseline_warns_or_fails_and_every_format_is_written(project, endpoint, monkeypatch):
    project.write("summary.md", "earlier\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    save(project, endpoint)
    command(project.hosted("n", endpoint.url), "run", "eval.toml")

    done = command(project, *GATE, "--junit", "out/gate.xml", "--json-file", "out/gate.json")

    tally = "1 checked, 1 skipped (no baseline), 0 blocking regression(s)"
    assert tally in done.stdout
    assert "warning: n × sums has no baseline" in done.stderr
    assert json.loads((project.folder / "out/gate.json").read_text()) == document(project, *GATE)
    assert ElementTree.parse(project.folder / "out/gate.xml").find(".//testcase[@classname='n']/skipped") is not None
    summary = (project.folder / "summary.md").read_text()
    assert summary.startswith("earlier\n")
    assert tally in summary
    command(project, *GATE, "--require-baselines", "--junit", "out/gate.xml", code=1)
    assert ElementTree.parse(project.folder / "out/gate.xml").getroot().get("failures") == "1"


def test_a_tasks_id_stays_text_in_every_format(project, endpoint):
    project.rows[0]["uid"] = "<b>\x1b[2J\x00]]>\n| ![x](y)"
    endpoint.answer = wrong_on()
    command(project, "run", "eval.toml")
    command(project, "baseline", "save", *GATE[1:])
    rerun(project, endpoint, wrong_on(m=range(10)))

    done = command(project, *GATE, "--junit", "gate.xml", "--step-summary", "gate.md", code=1)

    shown = r"<b>\x1b[2J\x00]]> | ![x](y)"
    assert shown in done.stdout
    assert shown in ElementTree.parse(project.folder / "gate.xml").find(".//failure").text
    assert r"&lt;b&gt;\\x1b\[2J\\x00\]\]&gt; \| !\[x\](y)" in (project.folder / "gate.md").read_text()


@pytest.mark.parametrize("dry", [(), ("--dry-run",)])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--baselines", "none.json"), "none.json does not exist"),
        (("--baselines", "eval.toml"), "is corrupt"),
        (("--baselines", ""), "takes the path of a file"),
        (("--require-baselines",), "needs --baselines"),
        (("--noise-band", 0), "needs --baselines"),
        (("--junit", "gate.xml"), "needs --baselines"),
        (("--baselines", "b.json", "--moderate", 5), "5% is 0.05"),
        (("--baselines", "b.json", "--noise-band", "nan"), "must be from 0 to 1"),
        (("--baselines", "b.json", "--against", "x"), "has no such model"),
        (("--baselines", "b.json", "--junit", "b.json"), "would be lost"),
        (("--baselines", "b.json", "--junit", "b.json/gate.xml"), "is not a folder"),
    ],
)
def test_a_run_with_a_bad_gate_buys_nothing(project, endpoint, flags, message, dry):
    project.write("b.json", '{"version": 1, "baselines": []}')

    assert message in command(project, "run", "eval.toml", *flags, *dry, code=2).stderr

    assert not endpoint.requests
    assert not project.run_folder.exists()


def test_a_narrowed_run_gates_what_it_selected(project, endpoint):
    save(project, endpoint)
    project.models["m"]["revision"], endpoint.answer = "2", wrong_on(m=range(10, 20))

    assert document(project, "run", *GATE[1:], "--reinfer", "--limit", 10)["gate"]["cells"][0]["tasks"] == 10
    command(project, *GATE, code=3)
    command(project, "run", *GATE[1:], code=1)


@pytest.mark.parametrize(("kind", "reworded"), [("canary", 10), ("capability", 10), ("canary", 1)])
def test_reworded_questions_do_not_hide_a_drop(project, endpoint, kind, reworded):
    save(project, endpoint, "--kind", kind)
    for row in project.rows[:reworded]:
        row["question"] += " ?"
    rerun(project, endpoint, wrong_on(m=range(reworded)))

    lines = command(project, *GATE, code=1).stdout.splitlines()

    assert f"{1 - reworded / 20:.1%}" in next(line for line in lines if "BLOCKED" in line)


def test_a_run_without_much_of_its_baseline_does_not_pass(project, endpoint):
    save(project, endpoint)
    project.rows = project.rows[:10]
    assert "10 of the baseline's 20 tasks could not be compared" in command(project, *GATE, code=1).stdout
    assert document(project, *GATE, "--max-owed", 0.5)["passed"]
