"""An S3 server on loopback: MinIO where it is installed, else moto."""

import contextlib
import os
import shutil
import sys
import urllib.request

from support.servers import ROOT, free_port, server, wait_until


@contextlib.contextmanager
def serve_s3(folder):
    port, key, secret = free_port(), "testkey", "s3-test-secret-value"
    url = f"http://127.0.0.1:{port}"
    minio = shutil.which("minio", path=f"{ROOT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}")
    assert minio or not os.environ.get("CI"), "CI tests against MinIO, and it is not installed"
    if minio:
        command = [minio, "server", folder, "--address", f"127.0.0.1:{port}", "--certs-dir", folder / ".certs"]
    else:
        command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", port]
    settings = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with server(command, port, **settings):
        if minio:
            wait_until(lambda: _answers(f"{url}/minio/health/cluster"), "MinIO is ready")
        yield {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_DEFAULT_REGION": "us-east-1",
        }


def _answers(url):
    with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False
