"""A store that would lose answers, or that is not what was meant, is refused before anything is bought."""

import contextlib
import http.server
import shutil
import threading

import pytest
from botocore.client import BaseClient

import owed
from owed_loaders.store import open_store
from owed_loaders.store.folder import FolderStore
from owed_loaders.store.s3 import S3Store, connect
from support.local import run_here

MISTYPED = {
    "s3:/evals/runs": "so it is no S3 URL. Write s3://evals/runs.",
    "s3:evals/runs": "Write s3://evals/runs.",
    "s3//evals/runs": "Write s3://evals/runs.",
    "S3://evals/runs": "Write s3://evals/runs.",
    "s3a://evals/runs": "Write s3://evals/runs.",
    "s3://": "s3:// names no bucket.",
    "s3:///evals": "s3:///evals names no bucket.",
    "s3://my evals/runs": '"my evals" is no name for a bucket',
    "s3://localhost:9000/evals": "A server's address goes in AWS_ENDPOINT_URL.",
    "gs://evals": "can't be a gs:// URL.",
    "gs:/evals": "can't be a gs:// URL.",
    "https://localhost/evals": "An S3 server's address goes in AWS_ENDPOINT_URL.",
}


def uses_of(project, url):
    sweep = project.save()
    return [
        lambda: owed.plan(sweep, set=f'store="{url}"'),
        lambda: owed.plan(sweep, set=f'reuse_from=["{url}"]'),
        lambda: owed.plan(sweep, output_dir=url),
        lambda: owed.plan(resume=url),
        lambda: owed.report(url),
        lambda: owed.status(url),
        lambda: list(owed.tasks(url)),
    ]


def refusal(action):
    with pytest.raises(owed.OwedError) as caught:
        action()
    return str(caught.value)


@pytest.mark.parametrize(("url", "words"), MISTYPED.items(), ids=MISTYPED)
def test_a_mistyped_url_is_named_wherever_it_is_given(project, url, words):
    for use in uses_of(project, url):
        assert words in refusal(use)


def test_no_output_goes_to_a_folder_named_like_a_url(project, monkeypatch):
    monkeypatch.chdir(project.folder)

    assert "a file on this machine" in refusal(lambda: owed.report(project.save(), html="s3:/evals/r.html"))
    assert "only a path on disk" in refusal(lambda: owed.save_tasks(project.rows, "gs://evals/t.jsonl"))


def test_a_run_in_a_folder_named_like_a_url_opens_by_its_path(project, monkeypatch):
    run_here(project)
    shutil.move(project.folder / "runs", project.folder / "s3:")
    monkeypatch.chdir(project.folder)

    assert "For the folder of that name, write ./s3:/eval." in refusal(lambda: owed.report("s3:/eval"))
    assert owed.plan("eval.toml", set='store="./s3:"').to_infer == 0
    assert owed.report("./s3:/eval").run == str(project.folder / "s3:/eval")


@pytest.mark.parametrize(("prefix", "odd"), [("/x", "//"), ("a/..//x", ".."), ("./x", "."), ("a/../x", "..")])
def test_an_odd_prefix_is_refused_with_its_plain_spelling(project, s3_bucket, prefix, odd):
    words = f'"{odd}" in it, which S3 does not resolve as a path would. Take that out, to reach s3://{s3_bucket}/x'

    for use in uses_of(project, f"s3://{s3_bucket}/{prefix}"):
        assert words in refusal(use)


def test_a_run_under_an_odd_prefix_opens_where_the_server_lists_it(s3_bucket, monkeypatch):
    client = connect()
    monkeypatch.setattr(client, "list_objects_v2", lambda **_: {"Contents": [{"Key": "a//x/run.json"}]})
    monkeypatch.setattr("owed_loaders.store.s3.connect", lambda: client)

    assert open_store(f"s3://{s3_bucket}/a//x").location == f"s3://{s3_bucket}/a//x"
    assert '"//"' in refusal(lambda: open_store(f"s3://{s3_bucket}//a"))


def test_a_store_that_does_not_list_what_it_is_given_buys_nothing(project, endpoint, store, monkeypatch):
    project.sweep["store"] = store.location
    for kind in (FolderStore, S3Store):
        monkeypatch.setattr(kind, "sizes", lambda *_: {})

    for _ in range(2):
        assert "doesn't list attempts/000001.json, which was just written" in refusal(lambda: run_here(project))
    assert endpoint.requests == []


def test_only_a_refusal_of_the_credentials_blames_them(s3_bucket, monkeypatch):
    refused = {"Error": {"Code": "KeyTooLongError", "Message": "Your key is too long."}}

    def call(client, operation, _):
        raise client.exceptions.ClientError(refused, operation)

    monkeypatch.setattr(BaseClient, "_make_api_call", call)
    store = open_store(f"s3://{s3_bucket}/run")

    assert "KeyTooLongError: Your key is too long. Check the URL" in refusal(lambda: store.get("x"))
    refused["Error"]["Code"] = "InvalidAccessKeyId"
    assert "InvalidAccessKeyId. Check the credentials" in refusal(lambda: store.get("x"))


@contextlib.contextmanager
def web_server(page, headers):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            for name, value in {"Content-Length": len(page), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(page * (self.command != "HEAD"))

        do_HEAD = do_PUT = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("page", [b"", b'{"ok": true}', b"<html><p>Hello</p></html>"])
@pytest.mark.parametrize("headers", [{}, {"ETag": '"1"'}], ids=["bare", "with an ETag"])
def test_a_server_that_is_not_s3_is_named(project, s3_bucket, monkeypatch, page, headers):
    with web_server(page, headers) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        uses = [lambda: owed.plan(project.save(), output_dir="s3://evals/run")]
        if not headers:
            uses += [lambda: open_store("s3://evals").swap("x", b"", None), lambda: list(owed.tasks("s3://evals/t"))]

        for use in uses:
            assert "the server does not answer as S3 does. Check the URL and the endpoint" in refusal(use)


def test_a_new_run_keeps_out_of_the_folders_of_another(project, endpoint, store):
    project.sweep["store"] = store.location
    outer = run_here(project, limit=1).run

    for inner, name in [("", "segments"), ("/attempts/deeper", "eval")]:
        project.sweep.update(store=outer + inner, name=name)
        assert f"is inside the run {outer}, which keeps" in refusal(lambda: run_here(project))
    assert len(endpoint.requests) == 1

    for sound in (f"{outer}/runs", f"{store.location}/logs"):
        project.sweep["store"] = sound
        assert run_here(project, limit=1).attempt.inferred == 1
