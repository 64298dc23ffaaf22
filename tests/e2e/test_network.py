"""The embedded Ray, its agents included, listens on loopback alone and contacts nothing."""

import re
import shutil

import pytest

from support.servers import require

pytestmark = pytest.mark.slow
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_a_run_binds_and_connects_to_loopback_alone(project, tmp_path):
    require(shutil.which("strace"), "strace is not installed")
    # The run lasts long enough for Ray's agents to finish starting and to make their first periodic reports.
    project.launched("local", delay=0.5, concurrency=1)
    # Nothing in the home folder or the environment switches Ray's look-ups off for it.
    (tmp_path / "home").mkdir()
    bare = ["env", "-u", "RAY_USAGE_STATS_ENABLED", "-u", "DO_NOT_TRACK", f"HOME={tmp_path / 'home'}"]
    calls = "execve,bind,connect,sendto,sendmsg,sendmmsg,listen"
    trace = ["strace", "-f", "-s", "300", "--seccomp-bpf", "-e", f"trace={calls}"]

    project.owed("run", "eval.toml", before=[*bare, *trace, "-o", tmp_path / "trace"])

    text = (tmp_path / "trace").read_text()
    assert all(agent in text for agent in ("dashboard/agent.py", "runtime_env/agent/main.py")), "the agents are traced"
    found = re.findall(r'(\w+)\(.*sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', text)
    assert {call for call, _, _ in found} >= {"bind", "connect"}
    assert {(call, port, host) for call, port, host in found if host not in LOOPBACK or port == "53"} == set()
    assert list((tmp_path / "home").iterdir()) == []
