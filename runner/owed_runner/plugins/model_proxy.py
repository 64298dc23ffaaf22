"""An agent's model as an OpenAI-compatible endpoint on loopback, for an SDK or a program that the agent starts.

It is imported only when an agent asks for `job.model.base_url`.
"""

import hmac
import json
import secrets
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from owed_runner.plugins.api import CallFailed
from owed_runner.plugins.model_client import Response


def start_proxy(chat: Callable[..., Response]) -> tuple[str, str]:
    """Serve `chat` in a thread. Returns the URL, and a key that keeps the machine's other users from spending."""
    server = _Proxy(("127.0.0.1", 0), _Handler)
    server.chat, server.key = chat, secrets.token_hex(16)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_address[1]}/v1", server.key


class _Proxy(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256
    chat: Callable[..., Response]
    key: str


class _Handler(BaseHTTPRequestHandler):
    server: _Proxy

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not hmac.compare_digest(
            self.headers.get("Authorization", "").encode(), f"Bearer {self.server.key}".encode()
        ):
            self._refuse(401, "give job.model.api_key as the key")
        elif self.path != "/v1/chat/completions":
            self._refuse(404, "only /v1/chat/completions is served")
        else:
            try:
                fields = json.loads(body)
                self._reply(self.server.chat(**fields), fields)
            except (CallFailed, ValueError, TypeError) as error:
                self._refuse(400, str(error))

    def log_message(self, *_: Any) -> None:
        pass

    def _reply(self, response: Response, fields: dict[str, Any]) -> None:
        tokens = {"prompt_tokens": response.prompt_tokens, "completion_tokens": response.completion_tokens}
        usage = tokens | {"total_tokens": sum(tokens.values())}
        start = {"id": "owed", "created": 0, "model": fields.get("model", ""), "usage": usage}
        choice, message = {"index": 0, "finish_reason": response.finish_reason or "stop"}, response.message
        if not fields.get("stream"):
            whole = start | {"object": "chat.completion", "choices": [choice | {"message": message}]}
            self._send(200, "application/json", json.dumps(whole))
            return
        for index, call in enumerate(message.get("tool_calls", ())):
            call["index"] = index
        chunk = start | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
        self._send(200, "text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")

    def _refuse(self, status: int, why: str) -> None:
        self._send(status, "application/json", json.dumps({"error": {"message": why}}))

    def _send(self, status: int, kind: str, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())
