"""What providers, proxies and engines really send, through the installed command.

provider-replies.jsonl is model-written, apart from the providers' own codes and messages. Each case is served by a
model of its own, for the first of its tasks.
"""

import json
import re
import time
import zlib
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from support.endpoint import Endpoint, add_up, prompt_of, refused, said
from support.project import Project

CASES = [json.loads(line) for line in Path(__file__).with_name("provider-replies.jsonl").read_text().splitlines()]
MORE = {
    "cancelled": said("The answer", finish_reason="cancelled"),
    "error beside content": (200, said("")[1] | {"error": {"message": "upstream broke"}}),
    "unknown": said("1", finish_reason="halted"),
    "accepted": said("1", finish_reason="halted"),
    "deflate": (200, zlib.compress(json.dumps(said("1")[1]).encode()), {"Content-Encoding": "deflate"}),
    "bom": (200, b"\xef\xbb\xbf" + json.dumps(said("1")[1]).encode()),
    "reasoning object": said({"content": "1", "reasoning": {"content": "Or 2?"}}),
}


def cases(right):
    found = [f"case{number}" for number, case in enumerate(CASES) if re.match(right, case["right"])]
    assert found
    return found


def reply_of(case):
    """The waits that a case asks for are cut to a second."""
    body = case["body"] if isinstance(case["body"], str) else json.dumps(case["body"]).replace('"57s"', '"1s"')
    return case["status"], body.encode(), {name: text.replace("120", "1") for name, text in case["headers"].items()}


@pytest.fixture(scope="module")
def seen(tmp_path_factory, ray_cluster):
    """For each model: the row of its first task, the statuses of the rest, and its requests for the first."""
    replies = {f"case{number}": reply_of(case) for number, case in enumerate(CASES)}
    replies |= {name.replace(" ", "_"): reply for name, reply in MORE.items()}
    requests, fitting = {name: [] for name in replies}, cases("the prompt fits")

    def answer(request):
        name = request["model"]
        if "0+1" not in prompt_of(request):
            return add_up(request)
        requests[name].append(request | {"at": time.monotonic()})
        return add_up(request) if name in fitting and request["max_tokens"] < 40_000 else replies[name]

    project = Project(tmp_path_factory.mktemp("providers") / "sweep", tasks=3)
    project.cluster = ray_cluster
    with Endpoint() as endpoint:
        endpoint.answer = answer
        for name in replies:
            project.hosted(name, endpoint.url, concurrency=1, max_infra_retries=2)
        for name in fitting:
            project.models[name]["sampling"]["max_tokens"] = 40_000
        project.models["accepted"]["accept_finish_reasons"] = ["halted"]
        cells = project.json("run", code=3)["cells"]
    rows = [row | {"cell": cell} for row in project.export() for cell in cells if cell["model"] == row["model"]]
    return {
        name: (own[0], Counter(row["status"] for row in own[1:]), requests[name])
        for name in replies
        if (own := [row for row in rows if row["model"] == name])
    }


@pytest.mark.parametrize("name", cases("failed: final"))
def test_a_known_refusal_fails_its_trial_alone_and_is_not_retried(seen, name):
    row, others, requests = seen[name]

    assert (row["status"], others, len(requests)) == ("failed", {"ok": 2}, 1)


@pytest.mark.parametrize("name", cases("rejected and still owed|never provoked"))
def test_an_unknown_refusal_stays_owed_and_says_how_to_settle_it(seen, name):
    row, others, requests = seen[name]

    assert (row["status"], others, len(requests)) == ("infra_error", {"ok": 2}, 1)
    assert "final_errors" in row["errors"][-1]


@pytest.mark.parametrize("name", [*cases("retried|.*throttled|wait retryDelay"), "cancelled", "error_beside_content"])
def test_a_reply_that_did_not_end_properly_is_retried_and_stays_owed(seen, name):
    row, others, requests = seen[name]

    assert (row["status"], others, len(requests)) == ("infra_error", {"ok": 2}, 3)


@pytest.mark.parametrize("name", cases("wait retryDelay|.*obey Retry-After"))
def test_the_wait_that_a_provider_asks_for_is_kept(seen, name):
    first, second, _ = seen[name][2]

    assert second["at"] - first["at"] >= 1


@pytest.mark.parametrize("name", cases("the model stops at once"))
def test_an_account_with_no_quota_stops_its_model_at_once(seen, name):
    row, others, requests = seen[name]

    assert (row["status"], others, len(requests)) == ("owed", {"owed": 2}, 1)


@pytest.mark.parametrize("name", cases("ok.* and truncated"))
def test_a_reply_that_ran_out_of_tokens_is_a_truncated_answer(seen, name):
    row, _, requests = seen[name]

    assert (row["status"], row["truncated"], len(requests)) == ("ok", True, 1)


def test_a_prompt_that_fits_is_asked_again_for_what_the_context_has_left(seen):
    found = [(seen[name][0]["passed"], seen[name][2][-1]["max_tokens"]) for name in cases("the prompt fits")]

    assert found == [(True, 32768 - 800), (True, 8192 - 300)]


def test_thinking_that_is_billed_outside_completion_tokens_is_counted(seen):
    tokens = [seen[name][0]["cell"]["tokens"]["completion"] for name in cases(r"\d+ completion tokens")]

    assert tokens == [96 + 2 * 3, 5005 + 2 * 3]


@pytest.mark.slow
def test_a_prompt_with_an_unknown_refusal_goes_last_and_a_reply_keeps_its_served_name(project, endpoint, ray_cluster):
    def answer(request):
        if "is 0+1" in prompt_of(request):
            return refused(403, "Not this one")
        return 200, add_up(request)[1] | {"model": "m-2027"}

    project.cluster, endpoint.answer, project.models["m"]["concurrency"] = ray_cluster, answer, 1
    project.owed("run", "eval.toml", "--limit", 3, code=3)
    endpoint.take()

    project.owed("run", "eval.toml", code=3)

    assert [prompt_of(each) for each in endpoint.requests] == [
        row["question"] for row in (*project.rows[3:], project.rows[0])
    ]
    records = pq.read_table(project.run_folder / "segments").to_pylist()
    replies = [json.loads(each["payload"]).get("reply") for each in records if each["kind"] == "answer"]
    assert [reply["served_model"] for reply in replies if reply] == ["m-2027"] * 19


def test_an_unknown_finish_reason_stays_owed_until_it_is_accepted(seen):
    row, _, requests = seen["unknown"]

    assert (row["status"], len(requests)) == ("infra_error", 2)
    assert 'accept_finish_reasons = ["halted"]' in row["errors"][-1]
    assert seen["accepted"][0]["passed"]


@pytest.mark.parametrize("name", ["deflate", "bom", "reasoning_object"])
def test_a_valid_reply_in_an_unusual_form_is_read(seen, name):
    row, _, requests = seen[name]

    assert (row["output"], row["passed"], len(requests)) == ("1", True, 1)
