"""A sweep over a hub dataset, through the real `datasets` and a hub stand-in."""

import pytest

from support.hub import Hub, environment

pytestmark = pytest.mark.slow


def test_a_new_commit_buys_only_its_new_rows_and_is_recorded(project, endpoint, ray_cluster, tmp_path):
    project.cluster = ray_cluster
    project.benchmark.update(source="hf:org/sums", split="test")
    with Hub() as hub:
        project.environment = environment(hub, tmp_path / "hf", offline=False)
        first = hub.publish("org/sums", {"default": {"test": project.rows[:18]}})
        assert project.json("run")["cells"][0]["source_commit"] == first

        second = hub.publish("org/sums", {"default": {"test": project.rows}})
        summary = project.json("run")

    assert (summary["cells"][0]["source_commit"], summary["attempt"]["inferred"]) == (second, 2)
    assert len(endpoint.requests) == 20
    assert second in project.owed("report", project.run_folder, "--json").stdout
