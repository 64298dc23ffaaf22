import datetime
import math

import msgspec
import numpy as np

from owed_runner.lm_eval import values


def test_any_value_comes_back_from_json_as_it_was():
    given = {
        "z": [(1, "a"), {2: b"x"}, {"$": "tuple"}, {3}, "\ud800", 2**70, 1.0, -math.inf],
        "a": [datetime.date(2020, 1, 2), np.float32(0.5), np.bool_(True), None],
    }
    stored = msgspec.json.encode(values.encode([given, np.array([1.0, math.nan])]))

    found, array = values.decode(msgspec.json.decode(stored))

    assert (found, list(found), type(found["z"][6])) == (given, ["z", "a"], float)
    assert np.array_equal(array, [1.0, math.nan], equal_nan=True)
