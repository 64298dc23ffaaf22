"""A backend tells why a job failed from what the job printed, so its reading must match what `owed run` writes."""

import pytest

from owed_cluster.submit.common import explain_exit
from owed_cluster.submit.ray_common import parse_failure
from support.endpoint import refused


def test_an_error_of_the_command_line_is_the_reason(project):
    printed = project.owed("run", "missing.toml", code=2).stderr

    reason = explain_exit(2, [*printed.splitlines(), "a later line"])

    assert reason == f"exit code 2. {printed.strip().removeprefix('error: ')}"


def test_an_early_end_and_the_work_still_owed_are_the_reason(project, endpoint, queued, start, capsys):
    project.sweep["kubernetes"]["retries"] = 0
    endpoint.answer = lambda _: refused(401, "no such key")

    code = start(queued(project, limit=2))
    printed = capsys.readouterr()
    reason = explain_exit(code, f"{printed.out}{printed.err}a later line".splitlines())

    assert reason.startswith("exit code 3. It ended early: ")
    assert reason.endswith(" Still owed: 2 of the trials.")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("error: the store is gone.", "the store is gone."),
        ("It ended early: it was killed", "It ended early: it was killed"),
        ("Still owed: 2 of the trials. To resume: owed run eval.toml", "Still owed: 2 of the trials."),
    ],
)
def test_the_output_of_earlier_releases_is_still_read(line, reason):
    message = f"Job entrypoint command failed with exit code 3, last available logs:\n{line}\na later line\n"

    assert parse_failure(message) == (f"exit code 3. {reason}", 3)
