"""Weights & Biases, through its own client, online or offline.

W&B drops a row whose own step is below the last one's, so the training step is logged as a metric, and declared to be
every chart's x-axis. A run's history can't be read back at once, so its summary also lists the points that it has.
Offline there is no server to ask, and that list is kept in a file beside the offline runs.
"""

import contextlib
import itertools
import logging
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec

from owed_loaders.errors import InputError, short_reason
from owed_runner.records import digests
from owed_runner.results.output import check_writable, whole_file
from owed_runner.results.trackers.base import Points, Subject, Tracker, TrackerRun, default_environment

if TYPE_CHECKING:
    import wandb

_DEFAULTS = {"WANDB_ERROR_REPORTING": "false"}
_STEP, _KEY, _POINTS = "step", "owed_key", "owed_points"
_REQUEST_SECONDS, _UPLOAD_SECONDS = 10, 120
_Listed = dict[str, dict[int, float]]
"""Points as they are stored: by name, and then by step."""
log = logging.getLogger("owed")


@contextlib.contextmanager
def connect(default_name: str) -> Iterator[Tracker]:
    with default_environment(_DEFAULTS):
        import wandb

        try:
            settings = wandb.setup().settings
            if settings.mode == "disabled":
                raise InputError("--to wandb: W&B is disabled here. Set WANDB_MODE to online or offline.")
            if settings.sweep_id or settings.launch:
                raise InputError(
                    "--to wandb: within a W&B sweep or launch, the client would log to that job's own run. "
                    "Unset WANDB_SWEEP_ID and WANDB_LAUNCH for this command."
                )
            project = settings.project or re.sub(r"[/\\#?%:]", "_", default_name)[:128]
            yield _Offline(settings, project) if settings.mode in ("offline", "dryrun") else _Online(settings, project)
        except InputError:
            raise
        except Exception as error:  # The client's errors have no common class.
            raise InputError(
                f"--to wandb: W&B can't be used ({short_reason(error)}). Check that its server can be reached, "
                "your login and the WANDB_ variables, and export again. WANDB_MODE=offline needs no server."
            ) from None


class _Project:
    """What the two modes share: writing points to a run."""

    forbidden = re.compile(r"[^A-Za-z0-9_-]|^_")

    def __init__(self, project: str) -> None:
        self._project = project

    def _write(
        self, subject: Subject, run_id: str, earlier: Points, points: Points, resume: Literal["allow"] | None
    ) -> Path:
        """Log the points, with a row for each step, and return the folder in which the client has kept them."""
        import wandb

        # The scores were not made by this process, so nothing about it or its machine belongs in the run.
        settings = wandb.Settings(
            console="off",
            silent=True,
            disable_git=True,
            save_code=False,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
            finish_timeout=_UPLOAD_SECONDS,
            finish_timeout_raises=True,
        )
        with wandb.init(
            project=self._project,
            id=run_id,
            name=subject.name,
            config={_KEY: subject.key, "sweep": subject.sweep, "model": subject.name},
            resume=resume,
            reinit="create_new",
            settings=settings,
        ) as run:
            if subject.is_family:
                run.define_metric(_STEP)
                for name in sorted({name for _, name in points}):
                    run.define_metric(name, step_metric=_STEP)
            for step, own in itertools.groupby(sorted(points), key=lambda place: place[0]):
                run.log({name: points[step, name] for _, name in own} | ({_STEP: step} if subject.is_family else {}))
            # The summary is to show the latest checkpoint, which need not be the one that was logged last.
            every = earlier | points
            latest = {name: every[step, name] for step, name in sorted(every)}
            latest |= {_STEP: max(every)[0]} if subject.is_family else {}
            run.summary.update(latest | {_POINTS: msgspec.json.encode(_listed(every)).decode()})
            return Path(run.dir).parent


class _Online(_Project):
    """A project on a server. A subject's run is found by its config."""

    def __init__(self, settings: "wandb.Settings", project: str) -> None:
        import wandb

        super().__init__(project)
        self._api = wandb.Api(timeout=_REQUEST_SECONDS)
        entity = settings.entity or self._api.default_entity
        self._path = f"{entity}/{project}"
        self.location = f"the project {self._path} at {settings.base_url}"

    def runs_of(self, subject: Subject) -> list[TrackerRun]:
        found = self._api.runs(self._path, {f"config.{_KEY}": subject.key}, order="+created_at", lazy=False)
        try:
            runs = list(found)
        except ValueError:  # There is no such project. Its first run creates it.
            return []
        return [
            TrackerRun(run.id, _points(msgspec.json.decode(run.summary_metrics.get(_POINTS, "{}"), type=_Listed)))
            for run in runs
        ]

    def log(self, subject: Subject, run: TrackerRun | None, points: Points) -> str:
        run_id = run.id if run else os.urandom(8).hex()  # The id of a deleted run can't be used again.
        self._write(subject, run_id, run.points if run else {}, points, "allow")
        return run_id

    def remove(self, subject: Subject, run: TrackerRun) -> None:
        self._api.run(f"{self._path}/{run.id}").delete()


class _OfflineRun(msgspec.Struct):
    """What has been logged to a run while offline, and the names of the folders that hold it."""

    points: _Listed = {}
    folders: list[str] = []


class _OfflineRuns(msgspec.Struct):
    """The contents of a subject's file."""

    created: int = 0
    by_id: dict[str, _OfflineRun] = {}


class _Offline(_Project):
    """A project's runs in a folder, for `wandb sync` to upload. Each export adds a folder with only its new points."""

    def __init__(self, settings: "wandb.Settings", project: str) -> None:
        super().__init__(project)
        self._folder, self._entity = Path(settings.wandb_dir), settings.entity
        self.location = f"the project {project}, offline in {self._folder}"
        check_writable(self._folder / "owed" / "runs.json")  # The client would log to a temporary folder instead.

    def runs_of(self, subject: Subject) -> list[TrackerRun]:
        return [TrackerRun(run_id, _points(run.points)) for run_id, run in self._load(subject).by_id.items()]

    def log(self, subject: Subject, run: TrackerRun | None, points: Points) -> str:
        runs, earlier = self._load(subject), run.points if run else {}
        # Another machine derives the same id, so that syncing both doesn't make two runs.
        run_id = run.id if run else digests.digest([subject.key, runs.created]).hex()[:16]
        folder = self._write(subject, run_id, earlier, points, "allow" if run else None)
        folders = runs.by_id[run_id].folders if run else []
        runs.by_id[run_id] = _OfflineRun(_listed(earlier | points), [*folders, folder.name])
        runs.created += run is None
        self._save(subject, runs)
        return run_id

    def remove(self, subject: Subject, run: TrackerRun) -> None:
        runs = self._load(subject)
        for folder in self._folder.glob(f"offline-run-*{run.id}*"):
            if folder.name in runs.by_id[run.id].folders:
                shutil.rmtree(folder)
        del runs.by_id[run.id]
        self._save(subject, runs)
        log.warning(
            "The offline run %s of %s is out of date. If you synced it, delete it in W&B.", run.id, subject.name
        )

    def _file(self, subject: Subject) -> Path:
        return self._folder / "owed" / f"{digests.digest([self._entity, self._project, subject.key]).hex()}.json"

    def _load(self, subject: Subject) -> _OfflineRuns:
        if not (file := self._file(subject)).exists():
            return _OfflineRuns()
        try:
            return msgspec.json.decode(file.read_bytes(), type=_OfflineRuns)
        except msgspec.DecodeError:
            raise InputError(f"--to wandb: {file} is damaged. Delete it, and {subject.name} is logged anew.") from None

    def _save(self, subject: Subject, runs: _OfflineRuns) -> None:
        with whole_file(self._file(subject)) as file:
            file.write(msgspec.json.encode(runs))


def _listed(points: Points) -> _Listed:
    listed: _Listed = {}
    for (step, name), value in points.items():
        listed.setdefault(name, {})[step] = value
    return listed


def _points(listed: _Listed) -> Points:
    return {(step, name): value for name, by_step in listed.items() for step, value in by_step.items()}
