"""Runs with chosen results, and the command line inside this process."""

import contextlib
import io
import json
import re
import subprocess
import sys
from unittest import mock

from owed import cli
from support.endpoint import prompt_of, said
from support.local import LocalExecutor


def number_of(request):
    return int(re.findall(r"(\d+)\+\d+", prompt_of(request))[-1])


def wrong_on(**numbers):
    """An endpoint's `answer`: each model gets these tasks wrong, and the rest right."""
    return lambda request: said(str(2 * (n := number_of(request)) + 1 + (n in numbers.get(request["model"], ()))))


def command(project, *arguments, code=0):
    """Saves the project and runs `owed` in its folder, with the actors of `owed run` in this process too."""
    project.save()
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        contextlib.chdir(project.folder),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch.object(sys, "argv", ["owed", *map(str, arguments)]),
        mock.patch.object(cli.console, "set_up"),
        mock.patch("owed_cluster.executor.ray_executor", return_value=contextlib.closing(LocalExecutor())),
    ):
        try:
            cli.main()
        except SystemExit as ended:
            status = ended.code or 0
    done = subprocess.CompletedProcess(arguments, status, *(each.buffer.getvalue().decode() for each in (out, err)))
    assert status == code, f"exit {status}, not {code}\n{done.stdout}\n{done.stderr}"
    return done


def document(project, *arguments, code=0):
    return json.loads(command(project, *arguments, "--json", code=code).stdout)


def rerun(project, endpoint, answer, code=0):
    """As if what is behind every URL had changed."""
    endpoint.answer = answer
    for model in project.models.values():
        model["revision"] = model.get("revision", "") + "+"
    command(project, "run", "eval.toml", "--reinfer", code=code)
