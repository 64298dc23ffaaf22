"""How a call ended, and the record that keeps it."""

import msgspec

from owed_runner.models.reply import Reply
from owed_runner.records import keys
from owed_runner.records.record import Kind, Record
from owed_runner.records.status import Status


class Payload(msgspec.Struct, frozen=True, omit_defaults=True):
    """The payload of a call's or an answer's record."""

    reply: Reply | None = None
    tries: int = 1
    errors: tuple[str, ...] = ()
    """One for each try that failed, in order."""


class Outcome(msgspec.Struct, frozen=True):
    key: bytes
    status: Status
    payload: Payload
    limit: float = 0.0

    def record(self, kind: Kind) -> Record:
        payload, reply = msgspec.json.encode(self.payload), self.payload.reply
        if reply is None:
            return Record(self.key, kind, self.status, payload, limit=self.limit)
        return Record(
            self.key,
            kind,
            self.status,
            payload,
            keys.digest([reply.text, reply.reasoning, reply.truncated]),
            truncated=reply.truncated,
            prompt_tokens=reply.prompt_tokens,
            completion_tokens=reply.completion_tokens,
        )


read_payload = msgspec.json.Decoder(Payload).decode
