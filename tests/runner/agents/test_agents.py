"""What an agent is given, how it ends, and what is kept of it."""

import json
import os
import time

import pytest

import owed
from support.endpoint import add_up, prompt_of, refused, said
from support.local import run_here
from support.project import sums
from support.servers import is_running


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_trials_run_at_once_each_in_a_fresh_folder_and_see_no_target(lab, kind):
    lab.rows = [row | {"answer": "777", "secret": "888"} for row in sums(8)]
    lab.agent(f"""
        {kind} solve(job):
            note("began")
            assert not os.listdir(job.workdir)
            (job.workdir / "mine").touch()
            while seen("began") < 8:
                time.sleep(0.01)
            return json.dumps([str(job.workdir), job.prompt, repr(job.model), repr(job).replace(str(job.workdir), "")])
    """)

    plan, summary = owed.plan(lab.save()), run_here(lab)

    assert (plan.launch, plan.needs_inference, plan.to_infer, summary.attempt.inferred) == ([], True, 8, 8)
    folders, prompts, models, jobs = zip(*(json.loads(trial.output) for trial in lab.trials()), strict=True)
    assert (len(set(folders)), prompts[1], set(models)) == (8, "What is 1+2?", {"None"})
    assert not any(map(os.path.exists, folders))
    assert not any("777" in job or "888" in job for job in jobs)
    assert owed.plan(resume=lab.run_folder).to_grade == 0


@pytest.mark.parametrize(("kind", "wait"), [("def", ""), ("async def", "await")])
def test_turns_and_tool_calls_are_kept_as_a_transcript(lab, endpoint, kind, wait):
    call = {"id": "c1", "function": {"name": "add", "arguments": '{"to": 5}'}}
    endpoint.answer = lambda request: said({"content": None, "tool_calls": [call]} if "tools" in request else "It is 1")
    lab.agent(
        f"""
        {kind} solve(job):
            first = {wait} job.model.chat(job.messages, tools=[{{"type": "function"}}], max_tokens=5)
            call, = first.tool_calls
            result = {{"role": "tool", "tool_call_id": call.id, "content": str(call.arguments["to"])}}
            return {wait} job.model.chat([*job.messages, first, result])
        """,
        endpoint.url,
    )
    assert owed.plan(lab.save()).cost.requests is None

    summary = run_here(lab, limit=1)

    first, second = endpoint.requests
    assert (first["max_tokens"], second["max_tokens"], second["temperature"]) == (5, 16, 0)
    assert second["messages"][1]["tool_calls"][0]["function"] == call["function"]
    transcript = lab.trials()[0].transcript
    assert [(each["role"], each["content"]) for each in transcript] == [
        ("user", "What is 0+1?"),
        ("assistant", ""),
        ("tool", "5"),
        ("assistant", "It is 1"),
    ]
    assert transcript[-1].keys() >= {"seconds", "prompt_tokens", "completion_tokens"}
    assert (summary.cells[0].passed, summary.cells[0].tokens.prompt) == (1, 14)
    assert (summary.attempt.usage.calls, summary.attempt.judged) == (2, 0)


def test_a_program_can_reach_the_model_by_its_url_and_key(lab, endpoint):
    lab.agent(
        """
        import urllib.error, urllib.request
        def solve(job):
            def post(key):
                body = json.dumps({"model": "any", "messages": job.messages}).encode()
                request = urllib.request.Request(f"{job.model.base_url}/chat/completions", body, {"Authorization": key})
                return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))
            try:
                post("Bearer wrong")
            except urllib.error.HTTPError as error:
                note(error.code)
            return post(f"Bearer {job.model.api_key}")["choices"][0]["message"]["content"]
        """,
        endpoint.url,
    )

    assert run_here(lab).cells[0].passed == 3
    assert (lab.take_notes(), [request["model"] for request in endpoint.requests]) == ([401] * 3, ["a"] * 3)


@pytest.mark.parametrize(("retries", "signal_number"), [(0, 9), (2, 9), (2, 15)])
def test_an_agent_killed_at_turn_40_does_not_pay_for_those_turns_again(lab, endpoint, retries, signal_number):
    lab.rows = sums(1)
    lab.agent(
        f"""
        def solve(job):
            note("began")
            for turn in range(45):
                if turn == 40 and seen("began") == 1:
                    os.kill(os.getpid(), {signal_number})
                job.model.chat(f"In {{job.workdir}}: {{turn // 2}}+1")
            return "1"
        """,
        endpoint.url,
        max_infra_retries=retries,
    )

    assert run_here(lab).complete == bool(retries)
    assert run_here(lab).cells[0].passed == 1

    assert len(endpoint.requests) == 45
    assert len(lab.trials()[0].transcript) == 90


@pytest.mark.parametrize(
    ("statement", "status", "tries"),
    [
        ("raise ValueError('no')", "failed", 1),
        ("raise TimeoutError", "failed", 1),
        ("raise asyncio.CancelledError", "failed", 1),
        ("sys.exit(0)", "failed", 1),
        ("os._exit(3)", "failed", 1),
        ("return object()", "failed", 1),
        ("open(job.workdir / 'absent')", "failed", 1),
        ("raise owed.InfraError", "infra_error", 3),
        ("raise ConnectionResetError", "infra_error", 3),
        ("import urllib.error; raise urllib.error.URLError(ConnectionRefusedError())", "infra_error", 3),
        ("raise ValueError from ConnectionError()", "failed", 1),
        ("raise MemoryError", "infra_error", 3),
        ("raise type('Flaky', (Exception,), {})", "infra_error", 3),
    ],
)
def test_how_an_agent_ends_is_its_status(lab, statement, status, tries):
    lab.agent(f"def solve(job):\n    if '1+2' in job.prompt:\n        {statement}\n    return 1", max_infra_retries=2)
    lab.sweep["infra_exceptions"], lab.benchmark["timeout"] = ["Flaky"], 60

    run_here(lab)

    assert [(trial.status, trial.tries) for trial in lab.trials()] == [("ok", 1), (status, tries), ("ok", 1)]
    assert owed.plan(lab.save()).to_infer == (status == "infra_error")


def test_a_timeout_stops_blocking_code_and_all_its_children_and_teardown_runs(lab):
    lab.rows = sums(1)
    lab.agent("""
        import signal
        def solve(job):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            daemon = subprocess.check_output("setsid sleep 600 >/dev/null 2>&1 & echo $!", shell=True)
            note([os.getpid(), int(daemon), subprocess.Popen(["sleep", "600"]).pid])
            while True:
                pass
    """)
    lab.code("hooks.py", "def down(space):\n    note(space.workdir.is_dir())")
    lab.benchmark.update(timeout=2, teardown="hooks.py:down")

    assert run_here(lab).cells[0].counts.timeout == 1

    pids, had_folder = lab.take_notes()
    assert had_folder
    assert not any(map(is_running, pids))
    assert owed.plan(lab.save()).to_infer == 0
    lab.benchmark["timeout"] = 3
    assert owed.plan(lab.save()).to_infer == 1


def test_waiting_for_the_model_is_not_counted_and_its_own_time_is(lab, endpoint):
    lab.rows, began = sums(2), time.monotonic()

    def answer(request):
        if time.monotonic() < began + 4:
            return refused(503, "loading", retry_after=0.5)
        time.sleep(0.5 if "1+2" in prompt_of(request) else 0)
        return add_up(request)

    endpoint.answer = answer
    lab.agent("def solve(job):\n    return [job.model.chat(job.prompt).text for _ in range(6)][0]", endpoint.url)
    lab.models["a"]["max_infra_retries"], lab.benchmark["timeout"] = 20, 2

    run_here(lab)

    assert [trial.status for trial in lab.trials()] == ["ok", "timeout"]


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (refused(400, "maximum context length is 9"), "ok"),
        (refused(503, "busy"), "infra_error"),
        (refused(401, "no"), "owed"),
    ],
)
def test_an_agent_can_catch_only_the_failure_of_its_own_request(lab, endpoint, reply, status):
    endpoint.answer = lambda _: reply
    code = """
        def solve(job):
            try:
                job.model.chat("hi")
            except Exception as error:
                return repr(error)
    """

    run_here(lab.agent(code, endpoint.url, max_infra_retries=0), limit=1)

    assert lab.trials()[0].status == status
    assert status != "ok" or "CallFailed" in lab.trials()[0].output


def test_graders_read_the_transcript_and_files_so_a_new_one_runs_no_agent(lab, endpoint):
    lab.with_ledgers().agent(
        """
        def solve(job):
            note("ran")
            job.model.chat("1+1")
            (job.workdir / "ledger.txt").unlink()
            (job.workdir / "key").write_text("in the way")
            (job.workdir / "main.py").write_text("VALUE = 3")
            (job.workdir / "binary").write_bytes(b"\\xff")
            (job.workdir / "large").write_bytes(bytes(2 << 20))
            (job.workdir / "link").symlink_to(__file__)
            return "0"
        """,
        endpoint.url,
    )
    lab.benchmark["keep_files_mb"] = 1
    run_here(lab)
    lab.take_notes()
    lab.code(
        "grader.py",
        """
        def grade(trial):
            there = sorted(str(path.relative_to(trial.workdir)) for path in trial.workdir.rglob("*") if path.is_file())
            note([sorted(trial.files), list(trial.hidden), there, trial.transcript[-1]["content"]])
            return trial.files["binary"] == b"\\xff"
        """,
    )
    program = "import main; assert main.VALUE == int(open('key/total.txt').read())"
    lab.benchmark["graders"] = [{"kind": "python", "function": "grader.py:grade"}, {"kind": "code", "program": program}]
    lab.sweep["sandbox"] = "none"

    run_here(lab)

    seen = [["binary", "key", "main.py"], ["key/total.txt"], ["binary", "key/total.txt", "main.py"], "The answer is 2."]
    assert lab.take_notes() == [seen] * 3
    assert [trial.passed for trial in lab.trials()] == [False, True, False]
    assert lab.trials()[0].files["binary"] == "data:application/octet-stream;base64,/w=="


def test_setup_prepares_the_folder_and_a_broken_teardown_changes_no_verdict(lab):
    lab.code(
        "hooks.py",
        """
        def up(space):
            note(sorted(space.task))
            if space.task["uid"] == "t2":
                raise ValueError("no such repository")
            (space.workdir / "server").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
            (space.workdir / "n").write_text(space.task["extra"])
        def down(space):
            raise OSError("stuck")
        def grade(trial):
            return trial.task["answer"]
        """,
    )
    lab.agent("""
        def solve(job):
            os.kill(int((job.workdir / "server").read_text()), 0)
            return (job.workdir / "n").read_text()
    """)
    lab.rows = [row | {"extra": "1"} for row in lab.rows]
    lab.benchmark.update(setup="hooks.py:up", teardown="hooks.py:down")

    run_here(lab)

    assert [(trial.status, trial.passed) for trial in lab.trials()] == [
        ("ok", True),
        ("ok", False),
        ("infra_error", None),
    ]
    assert all("stuck" in trial.teardown_error for trial in lab.trials())
    assert lab.take_notes()[0] == ["extra", "question", "uid"]
    lab.rows[0]["answer"], lab.rows[1]["extra"] = "9", "3"
    assert (
        vars(owed.plan(lab.save()).cells[0].outcomes).items() >= {"regraded": 1, "restarted": 1, "retried": 1}.items()
    )
    lab.code("hooks.py", "def up(space): pass\ndef down(space): pass")
    assert "setup.code changed" in owed.plan(lab.save()).refused


def test_fail_fast_stops_at_an_agent_that_raises(lab):
    lab.agent("def solve(job):\n    raise ValueError", concurrency=1)

    assert run_here(lab, fail_fast=True).attempt.inferred == 1


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"agent": "a.py:slove"}, 'no function "slove"'),
        ({"agent": "absent.py:solve"}, "absent.py can't be read"),
        ({"model": "m"}, "needs either engine"),
        ({"gpus": 1}, "an agent with no model would ignore"),
        ({"api_key_env": "NOT_SET_ANYWHERE"}, "is not set"),
    ],
)
def test_an_agent_that_cannot_run_is_refused(lab, keys, words):
    lab.agent("def solve(job): pass").models["a"].update(keys)

    with pytest.raises(owed.InputError, match=words):
        run_here(lab)
    assert not lab.run_folder.exists()


def test_what_a_trial_writes_to_its_current_folder_is_its_own(lab):
    lab.agent("""
        def solve(job):
            open("scratch", "w").write(job.prompt)
            note("wrote")
            while seen("wrote") < 3:
                time.sleep(0.01)
            return open("scratch").read()
    """)

    run_here(lab)

    assert [trial.output for trial in lab.trials()] == [row["question"] for row in lab.rows]


@pytest.mark.parametrize(
    ("statement", "words"),
    [("open('ledger.txt')", 'job.workdir / "ledger.txt"'), ("job.model.chat('1+1')", "Put await")],
)
def test_a_slip_in_an_agent_stops_it_with_the_mend(lab, endpoint, statement, words):
    lab.with_ledgers().agent(f"async def solve(job):\n    return {statement}", endpoint.url)

    summary = run_here(lab)

    assert (words in summary.attempt.stopped, summary.cells[0].scored) == (True, 0)


def test_a_grader_finds_what_setup_made_and_empty_folders(lab):
    lab.agent("def solve(job):\n    (job.workdir / 'out/empty').mkdir(parents=True)\n    return 1")
    lab.code(
        "hooks.py",
        """
        def up(space):
            (space.workdir / "database").write_bytes(bytes(2 << 20))
        def grade(trial):
            return (trial.workdir / "database").stat().st_size == 2 << 20 and (trial.workdir / "out/empty").is_dir()
        """,
    )
    lab.benchmark.update(setup="hooks.py:up", graders=[{"kind": "python", "function": "hooks.py:grade"}])

    assert run_here(lab).cells[0].passed == 3
