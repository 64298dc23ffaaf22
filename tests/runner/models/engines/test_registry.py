from typing import get_args

from owed_runner.models.client.dialects import DIALECTS
from owed_runner.models.engines import ENGINES
from owed_runner.sweep.model_section import ModelSection


def test_served_by_takes_only_registered_engines():
    names, _none = get_args(ModelSection.model_fields["served_by"].annotation)
    assert set(get_args(names)) <= ENGINES.keys()


def test_every_engine_that_gives_token_ids_has_a_dialect():
    assert {name for name, engine in ENGINES.items() if engine.tokens} <= DIALECTS.keys() <= ENGINES.keys()
