"""One request over HTTP: a body goes out, and a reply or a classified failure comes back."""

from urllib.parse import urlsplit

from owed_runner.models import failures, likelihood
from owed_runner.models.reply import Reply, parse_reply
from owed_runner.models.request import Request
from owed_runner.models.serving import Serving
from owed_runner.models.transport import open_transport
from owed_runner.models.transport.base import Broken
from owed_runner.sweep.environment import redact


class Connection:
    def __init__(self, serving: Serving, base_url: str) -> None:
        self._serving = serving
        base, headers = urlsplit(base_url), {"Content-Type": "application/json", **serving.headers}
        self._chat, self._raw = (
            open_transport(base._replace(path=f"{base.path.rstrip('/')}/{route}", fragment="").geturl(), headers)
            for route in ("chat/completions", "completions")
        )

    async def close(self) -> None:
        await self._chat.close()
        await self._raw.close()

    async def post(self, request: Request, body: bytes) -> Reply:
        try:
            status, data, headers = await (self._raw if request.raw else self._chat).post(body)
        except Broken as error:
            raise failures.of_exception(error) from None
        if status != 200:
            raise failures.of_response(
                status, self.redacted(data.decode(errors="replace")), headers, self._serving.infra_exceptions
            )
        try:
            reply = likelihood.parse(data, request.continuations) if request.continuations else parse_reply(data)
        except likelihood.NoLikelihoods:
            raise failures.of_missing_likelihoods() from None
        except (ValueError, RecursionError) as error:
            raise failures.of_unreadable(self.redacted(data.decode(errors="replace")), error) from None
        if failure := failures.of_reply(reply):
            raise failure
        return reply

    def redacted(self, text: str) -> str:
        """Servers quote the key that they reject. A body is redacted before it is cut, which could split the key."""
        return redact(text, self._serving.secrets)
