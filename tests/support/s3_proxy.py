"""A proxy before the tests' S3 server, which treats conditional writes as another store would."""

import http.client
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

PRECONDITION_FAILED, CONFLICT = (412, "PreconditionFailed"), (409, "ConditionalRequestConflict")


def like_ceph(conditions):
    return PRECONDITION_FAILED if '"' in conditions.get("If-Match", "") else conditions


def needing_quotes(conditions):
    return conditions if '"' in conditions.get("If-Match", '"') else PRECONDITION_FAILED


def ignoring(*names):
    return lambda conditions: {name: value for name, value in conditions.items() if name not in names}


def refusing(name, error):
    return lambda conditions: error if name in conditions else conditions


class S3Proxy(ThreadingHTTPServer):
    """`treat` goes from a write's conditional headers to those that are passed on, or to an error's status and code."""

    daemon_threads = True

    def __init__(self, treat):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.behind = f"http://127.0.0.1:{self.server_address[1]}", os.environ["AWS_ENDPOINT_URL"]
        credentials = Credentials(os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"])
        self.signer = S3SigV4Auth(credentials, "s3", os.environ["AWS_DEFAULT_REGION"])
        self.treat, self.conditions_seen = treat, []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # The base class would look up the host's name.
        self.server_address = self.socket.getsockname()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _pass_on(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if conditions := self._headers("If-Match", "If-None-Match"):
            self.server.conditions_seen.append(conditions)
            conditions = self.server.treat(conditions)
        if isinstance(conditions, tuple):
            return self._send(conditions[0], {}, f"<Error><Code>{conditions[1]}</Code></Error>".encode())
        # The conditions are among the signed headers, so the request is signed again.
        request = AWSRequest(self.command, self.server.behind + self.path, conditions | self._headers("Range"), body)
        self.server.signer.add_auth(request)
        connection = http.client.HTTPConnection(urlsplit(self.server.behind).netloc)
        connection.request(self.command, self.path, body, dict(request.headers))
        response = connection.getresponse()
        kept = {name: value for name in ("ETag", "Content-Range") if (value := response.getheader(name))}
        self._send(response.status, kept, response.read())
        return connection.close()

    def do_GET(self):
        self._pass_on()

    def do_PUT(self):
        self._pass_on()

    def do_DELETE(self):
        self._pass_on()

    def _headers(self, *names):
        return {name: self.headers[name] for name in names if name in self.headers}

    def _send(self, status, headers, body):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
