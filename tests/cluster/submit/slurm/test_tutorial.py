"""The tutorial, from its first line to a real model's job on a real Slurm."""

import pytest

import owed
from support.manual import follow
from support.servers import shared_data


@pytest.mark.slow
def test_the_tutorial_runs_as_it_is_written(real_model, slurm, tmp_path):
    (folder := tmp_path / "work").mkdir()
    follow("docs/tutorial.md", folder, OWED_HUB_MIRROR=str(shared_data("hub")), HF_HUB_CACHE=str(real_model.parents[2]))

    assert [each.inferred for each in owed.attempts(folder / "runs/nightly").attempts] == [0, 0, 1]
