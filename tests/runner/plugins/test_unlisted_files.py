"""Code that reaches for a file which `depends_on` does not list."""

import pytest

import owed
from support.local import run_here


@pytest.mark.parametrize("path", ["'prompts/p.md'", "os.path.dirname(__file__) + '/prompts/p.md'"])
def test_a_file_missing_from_depends_on_stops_the_agent_and_once_listed_is_noticed(lab, path):
    lab.write("prompts/p.md", "1")
    lab.agent(f"def solve(job):\n    return open({path}).read()")

    assert "list this one in depends_on" in run_here(lab).attempt.stopped
    assert {trial.status for trial in lab.trials()} == {"owed"}

    lab.models["a"]["depends_on"] = ["prompts/*.md"]
    assert run_here(lab).cells[0].passed == 1
    assert owed.plan(resume=lab.run_folder).to_grade == 0
    lab.write("prompts/p.md", "3")
    assert "prompts/p.md (a file of agent) changed" in owed.plan(lab.save()).refused


@pytest.mark.parametrize(
    "expression",
    [
        "[path.read_text() for path in (HERE / 'prompts').glob('*.md')]",
        "os.path.exists(f'prompts/{job.repeat}.md')",
        "jinja2.Environment(loader=jinja2.FileSystemLoader(HERE / 'prompts')).get_template('0.md').render()",
        "subprocess.run(['cat', HERE / 'prompts/0.md']).returncode",
    ],
)
def test_an_agent_that_would_go_on_without_an_unlisted_file_is_stopped(lab, expression):
    lab.write("prompts/0.md", "1")
    lab.agent(f"import jinja2, pathlib\nHERE = pathlib.Path(__file__).parent\ndef solve(job):\n    return {expression}")
    assert "names prompts" in owed.plan(lab.save()).warnings[0]

    summary = run_here(lab)

    assert ("list this one in depends_on" in summary.attempt.stopped, summary.cells[0].scored) == (True, 0)
    lab.models["a"]["depends_on"] = ["prompts"]
    assert run_here(lab).complete


def test_a_grader_that_would_go_on_without_an_unlisted_file_gives_no_grade(lab):
    lab.write("expected/t0.txt", "1")
    lab.agent("def solve(job): pass").code(
        "grader.py", "def grade(trial):\n    return os.path.exists(f'expected/{trial.task[\"uid\"]}.txt')"
    )
    lab.benchmark.update(extract="whole", graders=[{"kind": "python", "function": "grader.py:grade"}])

    assert run_here(lab).cells[0].counts.grader_error == 3
