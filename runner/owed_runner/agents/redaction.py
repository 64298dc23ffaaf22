"""Takes secrets out of all that a trial leaves, before it leaves its worker. Agents and hooks can read every key."""

import dataclasses
from collections.abc import Mapping

import msgspec

from owed_runner.agents.protocol import EndReason, TrialEnd
from owed_runner.models.outcome import Trace
from owed_runner.sweep.environment import redact, redact_answer, redact_value


def without_secrets(end: TrialEnd, secrets: Mapping[str, str]) -> TrialEnd:
    """The end of a trial as it may be stored. Graders see its answer and its trace as they are then."""
    return dataclasses.replace(
        end,
        text=(redact_answer if end.reason is EndReason.ANSWERED else redact)(end.text, secrets),
        trace=end.trace and Trace(*(redact_value(field, secrets) for field in msgspec.structs.astuple(end.trace))),
        teardown_error=end.teardown_error and redact(end.teardown_error, secrets),
    )
