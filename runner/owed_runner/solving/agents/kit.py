"""What a workshop needs in order to run a trial."""

from dataclasses import dataclass

import msgspec

from owed_runner.plugins.code import Code
from owed_runner.solving.hooks import Hook


@dataclass(frozen=True, eq=False)
class Kit:
    """All that a cell's trials share. With no agent, the answer is given."""

    model: str
    agent: Code | None = None
    has_model: bool = False
    setup: Hook | None = None
    teardown: Hook | None = None
    validate: Hook | None = None
    timeout: float | None = None
    kept_bytes: int = 0
    infra_exceptions: frozenset[str] = frozenset()


class Assignment(msgspec.Struct, frozen=True):
    key: bytes
    rendered: bytes
    repeat: int = 0
    answer: str = ""
    row: bytes = b""
    """Only for `validate`."""
