"""Putting a trial's folder together again, from the task's files and what was stored of the agent's."""

import dataclasses
from collections.abc import Mapping
from pathlib import PurePosixPath

from owed_runner.models.outcome import Trace
from owed_runner.plugins.api import Trial, TrialFolder
from owed_runner.tasks.files import EXECUTABLE
from owed_runner.tasks.rendered import Rendered


def with_files(trial: Trial, task: Rendered, trace: Trace | None, contents: Mapping[str, bytes] | None) -> Trial:
    """`contents` holds the task's files by digest, if the grader reads them."""
    trace = trace or Trace()
    given, secret = (task.files or {}, task.hidden or {}) if contents else ({}, {})
    gone, written = {*trace.deleted, *trace.left_out}, trace.prepared | trace.files
    left = {name: contents[digest] for name, digest in given.items() if contents and name not in gone} | written
    hidden = {name: contents[digest] for name, digest in secret.items() if contents}
    programs = {name for name, digest in given.items() if digest.endswith(EXECUTABLE) and name not in written}
    programs |= {*trace.executable, *(name for name, digest in secret.items() if digest.endswith(EXECUTABLE))}
    folder = TrialFolder(_clear_of(left, hidden) | hidden, programs, trace.folders)
    return dataclasses.replace(trial, transcript=trace.transcript, files=trace.files, hidden=hidden, folder=folder)


def _clear_of(files: dict[str, bytes], hidden: Mapping[str, bytes]) -> dict[str, bytes]:
    """Nothing that an agent wrote can stand in a hidden file's way."""
    folders = {str(parent) for name in hidden for parent in PurePosixPath(name).parents}
    return {
        name: data
        for name, data in files.items()
        if name not in folders and not any(str(parent) in hidden for parent in PurePosixPath(name).parents)
    }
