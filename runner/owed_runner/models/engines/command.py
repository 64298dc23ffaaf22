"""Any program that serves the OpenAI protocol on the port that it is given."""

from owed_runner.models.engines.base import Engine, Invocation

ENGINE = Engine(
    invocation=lambda section, _weights, _gpus: Invocation(list(section.command or ()), section.model),
    loads_weights=False,
)
