"""Users' code: what identifies it, what it can see, and what happens when it breaks."""

import os

import pytest

import owed
from support.local import run_here


def use_grader(project, source, file="grader.py", **keys):
    project.write(file, source)
    project.benchmark["graders"] = [{"kind": "python", "function": f"{file}:grade", **keys}]


def to_grade(project):
    return owed.plan(project.save()).to_grade


@pytest.mark.parametrize(
    ("statement", "file", "module"),
    [
        ("import deep", "grader.py", "deep.py"),
        ("from pkg.inner import leaf as deep", "grader.py", "pkg/inner/leaf.py"),
        ("import deep", "graders/g.py", "graders/deep.py"),
        ("import deep", "graders/g.py", "deep.py"),
        ("from . import deep", "graders/g.py", "graders/deep.py"),
        ("from ..lib import deep", "graders/g.py", "lib/deep.py"),
        ("import importlib; deep = importlib.import_module('deep')", "grader.py", "deep.py"),
        ("from middle import deep", "grader.py", "deep.py"),
        ("import deep", "../shared graders/g.py", "../shared graders/deep.py"),
    ],
)
def test_an_imported_module_is_in_the_identity_and_in_the_bundle(project, statement, file, module):
    project.write("middle.py", "import deep\n")
    project.write(module, "VERDICT = True\n")
    use_grader(project, f"def grade(trial):\n    {statement}\n    return deep.VERDICT\n", file)
    assert run_here(project, limit=10).cells[0].passed == 10

    resumed = run_here(project, resume=project.run_folder)
    assert (resumed.attempt.graded, resumed.cells[0].passed, to_grade(project)) == (10, 20, 0)

    project.write(module, "VERDICT = False\n")
    assert run_here(project).cells[0].passed == 0


def test_line_ends_times_and_unrelated_files_change_nothing(project):
    use_grader(project, "def grade(trial):\n    return True\n", depends_on=["data"])
    project.write("data/rules.txt", "a\nb\n")
    run_here(project)

    project.write("grader.py", "def grade(trial):\r\n    return True\r\n")
    project.write("data/rules.txt", "a\r\nb\r\n")
    for name in ("other.py", "data/.DS_Store", "data/__pycache__/x.pyc"):
        project.write(name, "x")
    os.utime(project.folder / "grader.py", (1, 1))
    project.benchmark["graders"][0] |= {"name": "renamed", "timeout": 5}

    assert to_grade(project) == 0


def test_a_file_that_another_plugin_lists_is_still_out_of_sight(project):
    project.write("rules.txt", "yes")
    project.write("metric.py", "def f(trials):\n    return len(open('rules.txt').read())\n")
    project.benchmark["metrics"] = [{"function": "metric.py:f", "depends_on": ["rules.txt"]}]
    use_grader(project, "def grade(trial):\n    return open('rules.txt').read() == 'yes'\n")

    assert run_here(project).cells[0].counts.grader_error == 20
    assert "list this one in depends_on" in next(owed.export(project.save())).grades["grade"].error

    project.benchmark["graders"][0]["depends_on"] = ["rules.txt"]
    cell = run_here(project).cells[0]
    assert (cell.passed, cell.metrics) == (20, {"f": 3})


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("raise KeyError('x')", "KeyError: 'x' (grader.py:5)"),
        ("raise SystemExit(0)", "SystemExit"),
        ("os._exit(3)", "its process exited with code 3"),
        ("os.kill(os.getpid(), 9)", "killed by signal 9"),
        ("while True: pass", "no result in 1 s"),
        ("return None", "a grader must return"),
        ("return 'yes'", "a grader must return"),
        ("return float('nan')", "a grader must return"),
        ("return 7", "a grader must return"),
    ],
)
def test_a_grader_that_breaks_costs_that_grade_alone(project, statement, error):
    lines = ["import os", "def grade(trial):", "  print('noise')", "  if trial.target == '7':", f"    {statement}"]
    use_grader(project, "\n".join([*lines, "  return True"]), timeout=1)

    summary = run_here(project)

    cell = summary.cells[0]
    assert (summary.complete, summary.attempt.graded, cell.scored, cell.counts.grader_error) == (False, 19, 19, 1)
    (broken,) = (row for row in owed.export(project.save()) if row.passed is None)
    assert (broken.id, broken.status) == ("t3", "grader_error")
    assert error in broken.grades["grade"].error
    assert (owed.plan(project.save()).to_infer, to_grade(project)) == (0, 1)


@pytest.mark.parametrize(
    ("result", "keys", "passed", "score"),
    [
        ("0.5", {}, False, 0.5),
        ("0.5", {"threshold": 0.5}, True, 0.5),
        ("__import__('numpy').bool_(True)", {}, True, 1),
        ("owed.Grade(passed=True, reason='fine')", {}, True, 1),
        ("owed.Grade(0.25, passed=True)", {}, True, 0.25),
    ],
)
def test_a_graders_result_gives_a_verdict_and_a_score(project, result, keys, passed, score):
    use_grader(project, f"import owed\nasync def grade(trial):\n    return {result}\n", **keys)

    cell = run_here(project).cells[0]

    assert (cell.passed, cell.graders) == (20 * passed, {"grade": score})


def test_each_grader_can_have_its_own_extractor_and_all_must_pass(project):
    project.write("x.py", "def first_word(output):\n    return None if '39' in output else output.split()[0]\n")
    use_grader(project, "def grade(t):\n    return (t.extracted, t.task['answer']) == ('The', t.target)\n")
    project.benchmark["graders"][0]["extract"] = {"python": "x.py:first_word"}
    project.benchmark["graders"].append({"kind": "numeric"})
    project.rows.append({"uid": "x", "question": "What is 30+9?", "answer": "39"})

    cell = run_here(project).cells[0]

    assert (cell.passed, cell.counts.unparsed, cell.graders) == (18, 1, {"grade": 20 / 21, "numeric": 19 / 21})
    assert next(owed.export(project.run_folder)).extracted == "1"


def test_a_runaway_regex_is_killed(project, endpoint):
    project.rows = project.rows[:1]
    project.benchmark["graders"] = [{"kind": "exact", "timeout": 0.5, "extract": {"regex": r"((.*)*)*x"}}]

    assert run_here(project).cells[0].grader_timeouts == 1


def test_a_metric_sees_verdicts_and_one_that_breaks_is_null(project, caplog):
    project.write(
        "m.py", "def share(trials):\n    return sum(t.passed for t in trials) / len(trials)\n\nbad = lambda t: 1 / 0\n"
    )
    project.benchmark["metrics"] = ["m.py:share", "m.py:bad"]

    assert run_here(project).cells[0].metrics == {"share": 0.9, "bad": None}
    assert "metric bad has no value: ZeroDivisionError" in caplog.text


def test_a_module_found_through_the_python_path_is_covered(project, monkeypatch):
    project.write("src/rules.py", "VERDICT = True\n")
    monkeypatch.syspath_prepend(project.folder / "src")
    use_grader(project, "import rules\ndef grade(trial):\n    return rules.VERDICT\n")
    assert run_here(project).cells[0].passed == 20

    project.write("src/rules.py", "VERDICT = False\n")

    assert run_here(project).cells[0].passed == 0


def test_a_file_that_a_plug_in_names_and_does_not_list_draws_a_warning(project):
    project.write("words.txt", "")
    use_grader(project, "def grade(trial):\n    return bool(open('words.txt').read())\n")

    assert "grader.py names words.txt" in owed.plan(project.save()).warnings[0]


def test_a_plug_in_can_spawn_processes_that_import_it(project):
    project.rows = project.rows[:1]
    pool = "with multiprocessing.get_context('spawn').Pool(1) as pool: return pool.apply(yes)"
    use_grader(project, f"import multiprocessing\ndef yes():\n    return True\ndef grade(trial):\n    {pool}\n")

    assert run_here(project).cells[0].passed == 1


def test_a_grader_whose_surroundings_fail_is_tried_again(project):
    project.rows = project.rows[:1]
    project.sweep["infra_exceptions"] = ["Hiccup"]
    once = "tries.append(1)\n    if len(tries) == 1: raise Hiccup"
    use_grader(project, f"class Hiccup(Exception): pass\ntries = []\ndef grade(trial):\n    {once}\n    return True\n")

    assert run_here(project).cells[0].passed == 1
