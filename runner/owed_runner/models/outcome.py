"""How a call or a trial ended, and the record that stores it."""

from typing import Any

import msgspec

from owed_runner.models.reply import Reply
from owed_runner.records import digests
from owed_runner.records.record import Kind, Record, Status


class Trace(msgspec.Struct, frozen=True, omit_defaults=True):
    """What an agent did, besides its answer. A conversation of several turns has only the transcript."""

    transcript: list[dict[str, Any]] = []
    files: dict[str, bytes] = {}
    """The files that the agent wrote or changed."""
    prepared: dict[str, bytes] = {}
    """The files that setup wrote, and the agent left unchanged."""
    executable: list[str] = []
    deleted: list[str] = []
    left_out: list[str] = []
    """The files that the agent or setup wrote, and that are not kept, being too large or not plain files."""
    folders: list[str] = []
    """The empty folders."""


class Payload(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The payload of a call's or an answer's record."""

    reply: Reply | None = None
    tries: int = 1
    errors: tuple[str, ...] = ()
    """One for each try that failed, in order."""
    seconds: float = 0.0
    """The duration of a trial that makes its calls turn by turn, or of one of those calls."""
    trace: Trace | None = None
    teardown_error: str | None = None

    def digest(self) -> bytes:
        """The digest of all that a grader can see of an answer that has a reply."""
        reply = self.reply
        assert reply is not None
        seen: list[Any] = [reply.text, reply.reasoning, reply.truncated]
        if reply.tool_calls:
            seen.append([[call.id, call.name, call.arguments] for call in reply.tool_calls])
        digest = digests.quick_digest(seen)
        return digests.combined(digest, msgspec.json.encode(self.trace)) if self.trace else digest


class Outcome(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """How a call or a trial ended, with its reply if it got one."""

    key: bytes
    status: Status
    payload: Payload
    limit: float = 0.0
    """As `Record.limit`."""
    may_be_reasoning: bool = False
    """Whether its reply was cut off before anything showed if it is all reasoning: see reasoning/open_blocks.py."""
    kept_tokens: int = 0
    """How many of its reply's `completion_tokens` came from `Call.start`, and so were not generated for this call."""
    reported_tokens: int = 0
    """How many of the other completion tokens were reported as `NewTokens` while the call was in flight."""

    def as_infra_error(self, why: str) -> "Outcome":
        """The same outcome as one that stays owed. Its reply, if it has one, was paid for and is kept."""
        payload = msgspec.structs.replace(self.payload, errors=(*self.payload.errors, why))
        return Outcome(self.key, Status.INFRA_ERROR, payload)

    def record(self, kind: Kind) -> Record:
        payload, reply = msgspec.json.encode(self.payload), self.payload.reply
        trace = self.payload.trace
        if reply is None:
            prompt, completion = tokens_of(trace.transcript) if trace else (0, 0)
            return Record(
                self.key,
                kind,
                self.status,
                payload,
                prompt_tokens=prompt,
                completion_tokens=completion,
                limit=self.limit,
            )
        return Record(
            self.key,
            kind,
            self.status,
            payload,
            self.payload.digest(),
            truncated=reply.truncated,
            prompt_tokens=reply.prompt_tokens,
            completion_tokens=reply.completion_tokens,
            limit=self.limit,
            has_tokens=reply.has_tokens,
        )


class NewTokens(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Tokens that have arrived for a call that is still in flight."""

    key: bytes
    offset: int
    """How many of the reply's tokens come before these, `Call.start` included. 0 if the reply has begun afresh."""
    token_ids: tuple[int, ...]
    served_model: str | None = None
    """As `Reply.served_model`."""


class Waste(msgspec.Struct, gc=False):
    """What was used by requests that gave no answer: failed tries, and the trivial requests that test a server."""

    failed_requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    estimated_prompt_tokens: int = 0
    """An estimate for the requests that were dropped or timed out, for which the server gave no count."""


def tokens_of(transcript: list[dict[str, Any]]) -> tuple[int, int]:
    """The prompt tokens and the completion tokens of all the calls in a transcript."""
    prompt = sum(each.get("prompt_tokens", 0) for each in transcript)
    return prompt, sum(each.get("completion_tokens", 0) for each in transcript)


read_payload = msgspec.json.Decoder(Payload).decode
