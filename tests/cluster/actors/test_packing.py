"""Calls survive the compact form in which they are sent to an actor."""

import pickle

import pytest

from owed_cluster.actors.common import Packed
from owed_runner.models.request import Call, LikelihoodRequest, Message, Request


@pytest.mark.parametrize("seed", [1, 2**70])
def test_packed_calls_arrive_as_they_were(seed):
    messages = (Message("user", "é"),)
    requests = [Request(messages, {"seed": seed, "stop": ["\n"]}, True), LikelihoodRequest(messages, ("a",))]
    calls = [Call(bytes(16), request, 1.5) for request in requests]

    assert pickle.loads(pickle.dumps(Packed(Call, calls))) == calls
