"""Whose token and endpoint an actor ends up with: the driver's, or its node's."""

import pytest

from owed_cluster.actors.hub_settings import HubSettings


@pytest.mark.parametrize(
    ("driver", "node", "actor"),
    [
        (("mine", "hub"), ("", ""), ("mine", "hub")),
        (("mine", ""), ("shared", ""), ("mine", "")),
        (("", ""), ("shared", "mirror"), ("shared", "mirror")),
        (("mine", "hub"), ("", "mirror"), ("mine", "mirror")),
        (("mine", ""), ("shared", "mirror"), ("shared", "mirror")),
    ],
)
def test_the_drivers_token_wins_unless_the_node_logs_in_to_a_mirror_of_its_own(monkeypatch, driver, node, actor):
    monkeypatch.delenv("HUGGING_FACE_HUB_TOKEN", raising=False)
    monkeypatch.setenv("HF_TOKEN", node[0])
    monkeypatch.setenv("HF_ENDPOINT", node[1])

    HubSettings(*driver).export()

    assert HubSettings.exported() == HubSettings(*actor)
