"""Takes secrets out of all that a trial leaves, before it leaves its worker. Agents and hooks can read every key."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import msgspec

from owed_runner.agents.protocol import EndReason, TrialEnd
from owed_runner.models.outcome import Trace
from owed_runner.sweep.environment import redact, redact_answer, redact_file


def without_secrets(end: TrialEnd, secrets: Mapping[str, str]) -> TrialEnd:
    """The end of a trial as it may be stored. Graders see its answer and its trace as they are then."""
    return dataclasses.replace(
        end,
        text=(redact_answer if end.reason is EndReason.ANSWERED else redact)(end.text, secrets),
        trace=end.trace and Trace(*(_redacted(field, secrets) for field in msgspec.structs.astuple(end.trace))),
        teardown_error=end.teardown_error and redact(end.teardown_error, secrets),
    )


def _redacted(value: Any, secrets: Mapping[str, str]) -> Any:
    """Redact every text and all bytes in a value, also those that are keys, as the names of files are."""
    if isinstance(value, str):
        return redact_answer(value, secrets)
    if isinstance(value, bytes):
        return redact_file(value, secrets)
    if isinstance(value, dict):
        return {_redacted(key, secrets): _redacted(item, secrets) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redacted(item, secrets) for item in value]
    return value
