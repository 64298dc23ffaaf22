"""MLflow, through its own client. A subject's run is found by a tag, and its points are read from its metrics."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from owed_loaders.errors import InputError, short_reason
from owed_runner.results.trackers.base import Points, Subject, Tracker, TrackerRun, default_environment

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # The client's own settings take four minutes to give up on a server that is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}
_KEY_TAG = "owed.key"


@contextlib.contextmanager
def connect(default_name: str) -> Iterator[Tracker]:
    with default_environment(_DEFAULTS):
        import mlflow

        uri = mlflow.get_tracking_uri()
        try:
            yield MlflowTracker(mlflow.MlflowClient(), default_name, _without_password(uri))
        except InputError:
            raise
        except Exception as error:  # Besides its own, the client passes on the errors of whatever store it opens.
            raise InputError(
                f"--to mlflow: {_without_password(uri)} can't be used ({_reason(error)}). "
                "Check MLFLOW_TRACKING_URI, its server and your credentials, and export again."
            ) from None


class MlflowTracker:
    """The experiment that the environment names, or else the one with the default name. It is created if need be."""

    forbidden = re.compile(r"[^\w. -]|^\.")

    def __init__(self, client: "MlflowClient", default_name: str, uri: str) -> None:
        self._client = client
        name, given_id = os.environ.get("MLFLOW_EXPERIMENT_NAME"), os.environ.get("MLFLOW_EXPERIMENT_ID")
        if given_id and not name:
            experiment = client.get_experiment(given_id)
        else:
            name = name or default_name
            experiment = client.get_experiment_by_name(name) or client.get_experiment(client.create_experiment(name))
        self._experiment_id: str = experiment.experiment_id
        self.location = f'the experiment "{experiment.name}" at {uri}'
        if experiment.lifecycle_stage != "active":
            raise InputError(
                f"--to mlflow: {self.location} is deleted. Restore it, or name another in MLFLOW_EXPERIMENT_NAME."
            )

    def runs_of(self, subject: Subject) -> list[TrackerRun]:
        runs = self._client.search_runs(
            [self._experiment_id], f"tags.`{_KEY_TAG}` = '{subject.key}'", order_by=["attributes.start_time ASC"]
        )
        return [TrackerRun(run.info.run_id, self._points_of(run, subject)) for run in runs]

    def log(self, subject: Subject, run: TrackerRun | None, points: Points) -> str:
        from mlflow.entities import Metric

        run_id = run.id if run else self._create_run(subject)
        now = time.time_ns() // 1_000_000
        metrics = [Metric(name, value, now, step) for (step, name), value in points.items()]
        self._client.log_batch(run_id, metrics, synchronous=True)
        self._client.set_terminated(run_id)
        return run_id

    def remove(self, subject: Subject, run: TrackerRun) -> None:
        self._client.delete_run(run.id)

    def _create_run(self, subject: Subject) -> str:
        tags = {_KEY_TAG: subject.key, "owed.sweep": subject.sweep, "owed.model": subject.name}
        run_id: str = self._client.create_run(self._experiment_id, tags=tags, run_name=subject.name[:250]).info.run_id
        return run_id

    def _points_of(self, run: "Run", subject: Subject) -> Points:
        """The points logged in a run. MLflow returns each metric's last value, so only a family needs the history."""
        if not subject.is_family:
            return {(0, name): value for name, value in run.data.metrics.items()}
        histories = (self._client.get_metric_history(run.info.run_id, name) for name in run.data.metrics)
        return {(metric.step, metric.key): metric.value for history in histories for metric in history}


def _reason(error: BaseException) -> str:
    """The system's own error, such as "Connection refused", if the client has wrapped one in long ones of its own."""
    first = error
    while first.__context__:
        first = first.__context__
    return _without_password(short_reason(first if isinstance(first, OSError) else error))


def _without_password(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
