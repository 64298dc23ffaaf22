import gzip
import json
import os
import textwrap

import pytest

import owed
from owed_loaders.errors import InputError
from support.endpoint import prompt_of, said
from support.grading import graded, verdict_of
from support.local import run_here
from support.servers import shared_data

PROGRAM = 'def double(x):\n    """Twice x."""\n{{ extracted }}\n\nassert double(2) == {{ target }}\n'
# The first line keeps a reply's own `if __name__ == "__main__"` from running.
HUMANEVAL = "__name__ = 'builtins'\n{{ prompt }}\n{{ extracted }}\n\n{{ test }}\n\ncheck({{ entry_point }})\n"
DEMO = "\nif __name__ == '__main__':\n    print(input())\n"


def verdicts(project, endpoint, replies, **keys):
    grader = {"kind": "code", "program": PROGRAM, **keys}
    trials, _ = graded(project, endpoint, [(reply, "4") for reply in replies], grader, "code_block")
    return dict(zip(replies, map(verdict_of, trials), strict=True))


@pytest.mark.usefixtures("bubblewrap")
def test_a_right_solution_passes_however_it_is_laid_out(project, endpoint):
    replies = [
        "    return 2 * x\n",
        "return 2 * x",
        "def double(x):\n    return 2 * x" + DEMO,
        '    return 2 * x\nif __name__=="__main__": input()',
        "```python\ndef double(x):\n    return 2 * x\n```\nAlso:\n```python\ndef half(x):\n    return x / 2\n```",
        "y = x\n    return x + y",
        "```python\nif x:\n    x *= 2\nreturn x\n```",
        "Here:\n```python\ndef double(x):\n    return 2 * x\n```\nUse it so:\n```python\nprint(double(1))\n```",
        "```py\nfrom __future__ import annotations\ndef double(x: T):\n    print(1, end='')\n    return 2 * x\n```",
        "def double(x):\n    return 2 * x\n\nThis doubles it.",
        "    import threading, time\n    threading.Thread(target=time.sleep, args=[60]).start()\n    return 4",
    ]
    assert verdicts(project, endpoint, replies) == dict.fromkeys(replies, "pass")


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
def test_a_program_that_goes_wrong_is_a_failed_trial_and_no_error(project, endpoint, sandbox, request):
    if sandbox == "bubblewrap":
        request.getfixturevalue(sandbox)
    replies = [
        "    pass",
        "    return (",
        "    import sys; sys.exit(0)",
        "    import os; os._exit(0)",
        "    return 4\nraise SystemExit",
        "    exec('exit()')",
        "    import atexit, os; atexit.register(os._exit, 0)",
        "    import os, sys; sys.excepthook = lambda *_: os._exit(0)",
        "    import os; print(open('main.py').read(), open(__file__).read(), os.environ, flush=True); os._exit(0)",
        "    import os; os.kill(os.getpid(), 9)",
        "    while True: pass",
        "    return len(bytearray(10 * 2**30)) and 4",
        "    print('x' * 2**23); return 4",
        "    return int(input())",
    ]
    assert verdicts(project, endpoint, replies, sandbox=sandbox, timeout=1) == dict.fromkeys(replies, "fail")


@pytest.mark.parametrize(
    "tests",
    [
        "import sys\nsys.exit(0 if double(0) == 0 else 1)",
        "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(double(0), 0)\n"
        "if __name__ == '__main__':\n    unittest.main()",
    ],
)
def test_the_tests_may_exit_and_the_answer_may_not(project, endpoint, tests):
    expected = {
        "def double(x): return 2 * x": "pass",
        "def double(x): return 1": "fail",
        "def double(x): return 2 * x" + DEMO: "pass",
        "def double(x): return 1" + DEMO: "fail",
        "def double(x): raise SystemExit(0)": "fail",
        "import sys\nsys.exit(0)": "fail",
    }
    assert verdicts(project, endpoint, list(expected), program="{{ extracted }}\n" + tests, sandbox="none") == expected


def test_a_failure_keeps_its_reason_and_a_changed_limit_regrades(project, endpoint):
    verdicts(project, endpoint, ["    return 1 / 0"], sandbox="none")

    reason = next(owed.export(project.save())).grades["code"].reason
    assert reason.startswith(
        'it exited with code 1\nTraceback (most recent call last):\n  File "owed_program.py", line 5'
    )
    assert reason.endswith("ZeroDivisionError: division by zero")

    project.benchmark["graders"][0]["timeout"] = 20
    plan = owed.plan(project.save())
    assert (plan.to_infer, plan.to_grade) == (0, 1)


@pytest.mark.parametrize("where", ["grader", "benchmark", "sweep"])
def test_where_bubblewrap_cannot_start_a_plan_warns_and_a_run_buys_nothing(project, endpoint, monkeypatch, where):
    fake = project.write(
        "../bin/bwrap", "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1\n"
    )
    fake.chmod(0o755)
    monkeypatch.setenv("PATH", f"{fake.parent}:{os.environ['PATH']}")
    project.benchmark["graders"] = [grader := {"kind": "code", "program": "assert {{ extracted }} == {{ target }}"}]

    assert "No permissions" in owed.plan(project.save()).warnings[0]
    with pytest.raises(InputError, match=r'graders\.0: .*No permissions.*sandbox = "none"'):
        run_here(project)
    assert (endpoint.requests, project.run_folder.exists()) == ([], False)

    {"grader": grader, "benchmark": project.benchmark, "sweep": project.sweep}[where]["sandbox"] = "none"
    assert run_here(project, limit=2).cells[0].passed == 2


@pytest.mark.parametrize("sandbox", [["./wrap.sh", "a b"], "sh wrap.sh 'a b'"])
def test_a_wrapper_of_the_sweeps_own_is_in_the_identity_and_in_the_bundle(project, sandbox):
    project.rows = project.rows[:3]
    script = project.write("wrap.sh", '#!/bin/sh\nexport WORD="$1"\nshift\nexec "$@"\n')
    script.chmod(0o755)
    program = "import os\nassert ({{ extracted }}, os.environ['WORD']) == ({{ target }}, 'a b')"
    project.benchmark["graders"] = [{"kind": "code", "program": program, "sandbox": sandbox}]
    assert run_here(project, limit=1).cells[0].passed == 1

    script.write_text('#!/bin/sh\nshift\nexec "$@"\n')
    resumed = run_here(project, resume=project.run_folder)

    assert (resumed.attempt.graded, resumed.cells[0].passed) == (2, 3)
    assert owed.plan(project.save()).to_grade == 3


def test_a_sandbox_that_breaks_during_a_run_leaves_its_grades_owed(project, endpoint, tmp_path):
    wrapper = ["sh", "-c", f'test -e {tmp_path}/broken && exit 1; exec "$@"', "wrapper"]
    endpoint.answer = lambda _: (tmp_path / "broken").touch() or said("1")
    project.benchmark["graders"] = [{"kind": "code", "program": "{{ extracted }}", "sandbox": wrapper}]

    cell = run_here(project, limit=1).cells[0]

    assert (cell.scored, cell.counts.grader_error) == (0, 1)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"program": "assert True"}, "never uses the answer"),
        ({"program": "{{ extracted }} {{ tset }}"}, 'uses "tset"'),
        ({"sandbox": []}, 'must be "bubblewrap", "none", or a wrapper'),
        ({"sandbox": False}, 'must be "bubblewrap", "none", or a wrapper'),
        ({"sandbox": "nnoe"}, "No such file or directory: nnoe"),
        ({"python": "python3"}, "python needs sandbox"),
    ],
)
def test_a_bad_code_grader_is_refused(project, keys, words):
    project.benchmark["graders"] = [{"kind": "code", "program": "{{ extracted }}", **keys}]

    with pytest.raises(InputError, match=words):
        run_here(project)


@pytest.mark.slow
@pytest.mark.usefixtures("bubblewrap")
@pytest.mark.parametrize(
    ("reply", "passed"),
    [
        (lambda row: row["canonical_solution"], 164),
        (lambda row: f"Sure.\n\n```python\n{row['prompt']}{row['canonical_solution']}{DEMO}```\n\nThat is all.", 164),
        (lambda row: f"```python\n{textwrap.dedent(row['canonical_solution'])}```", 164),
        (lambda _: "    pass", 0),
        (lambda _: "    import sys\n    sys.exit(0)", 0),
    ],
    ids=["body", "function", "fenced body", "pass", "exit"],
)
def test_humanevals_reference_solutions_pass_and_no_others(project, endpoint, reply, passed):
    with gzip.open(shared_data("humaneval") / "HumanEval.jsonl.gz") as file:
        project.rows = list(map(json.loads, file))
    replies = {row["prompt"]: reply(row) for row in project.rows}
    endpoint.answer = lambda request: said(replies[prompt_of(request)])
    project.benchmark.update(id="task_id", prompt="{{ prompt }}", extract="code_block")
    project.benchmark["graders"] = [{"kind": "code", "program": HUMANEVAL, "timeout": 3}]
    del project.benchmark["target"]

    cell = run_here(project).cells[0]

    assert (cell.scored, cell.passed, cell.counts.unparsed) == (164, passed, 0)


def test_an_answer_that_is_tested_as_a_script_keeps_its_main_block(project, endpoint):
    reply = "def work(): return 4\nif __name__ == '__main__':\n    result = work()"
    found = verdicts(project, endpoint, [reply], program="{{ extracted }}\nassert result == 4", sandbox="none")
    assert found == {reply: "pass"}
