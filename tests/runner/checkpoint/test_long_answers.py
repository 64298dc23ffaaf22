"""Long answers make neither a plan slow nor a segment large."""

import random

import owed
from owed_loaders.store.s3 import S3Store
from owed_runner.checkpoint import segments
from support.endpoint import said
from support.local import run_here


def test_a_plan_on_s3_takes_one_request_a_segment_and_no_answer(project, endpoint, s3_bucket, monkeypatch):
    project.sweep["store"] = f"s3://{s3_bucket}/runs"
    endpoint.answer = lambda _: said(random.randbytes(5000).hex())
    store = S3Store(run_here(project).run)
    stored, fetched = segments.listed(store), []

    def counted(plain):
        def read(self, name, *rest):
            data = plain(self, name, *rest)
            fetched.extend([len(data)] if name in stored else [])
            return data

        return read

    monkeypatch.setattr(S3Store, "get", counted(S3Store.get))
    monkeypatch.setattr(S3Store, "get_range", counted(S3Store.get_range))

    assert owed.plan(project.save()).to_grade == 0

    assert len(fetched) == len(stored)
    assert sum(fetched) < 4000 * len(stored) < sum(stored.values())


def test_long_answers_are_committed_in_segments_of_bounded_size(project, endpoint, monkeypatch):
    monkeypatch.setattr(segments, "_LARGE_OF_LONG", 100_000)
    endpoint.answer = lambda _: said("word " * 10_000 + "1")
    project.models["m"]["concurrency"] = 2

    assert run_here(project).cells[0].passed == 1

    assert sum(map(segments.is_full, map(str, project.run_folder.glob("segments/*")))) >= 3
