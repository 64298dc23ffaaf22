"""A pairwise judge through the installed command, on a real Ray with four logical GPUs."""

import pytest

from support.project import Project


@pytest.mark.slow
def test_two_models_and_their_judge_take_turns_on_gpus_that_fit_only_one(tmp_path, ray_cluster):
    project = Project(tmp_path / "sweep", tasks=6)
    project.cluster = ray_cluster
    project.launched("judge", gpus=4).launched("a", gpus=4).launched("b", gpus=4)
    project.models["b"]["sampling"]["temperature"] = 1
    # The engine replies PASS to any prompt that asks for a VERDICT, which this reads as a vote for the first answer.
    always_first = {"rubric": "Give a VERDICT.", "pattern": "(?P<a>PASS)"}
    project.benchmark["graders"] = [{"kind": "judge", "model": "judge", "against": "b", **always_first}]
    plan = project.json("plan")

    summary = project.json("run")

    counts = {"against": "b", "wins": 0, "ties": 6, "losses": 0}
    assert [cell["pairwise"]["judge"] for cell in summary["cells"]] == [
        counts | {"is_opponent": False},
        counts | {"is_opponent": True},
    ]
    assert (plan["to_judge"], summary["attempt"]["judged"], summary["complete"]) == (24, 12, True)
    assert {start["engine"] for start in project.events("start")} == {"a", "b", "judge"}
    assert "0 wins, 6 ties and 0 losses against b" in project.owed("report", "eval.toml").stdout
