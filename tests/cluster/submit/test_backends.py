"""Choosing the backend for a cluster. Opening one contacts nothing."""

import pytest

from owed_cluster.submit import BACKENDS, open_backend
from owed_runner.checkpoint.job_file import ClusterRef
from owed_runner.sweep.schema import SCHEDULERS, SweepSection


def test_every_scheduler_has_a_backend_and_a_table_in_the_sweep():
    assert set(SCHEDULERS) == BACKENDS.keys() - {"ray"}
    assert set(SCHEDULERS) <= SweepSection.model_fields.keys()


@pytest.mark.parametrize(
    ("cluster", "backend"),
    [
        (ClusterRef(namespace="evals"), "KubernetesBackend"),
        (ClusterRef(ray="http://127.0.0.1:8265"), "RayJobsBackend"),
        (ClusterRef(scheduler="slurm"), "SlurmBackend"),
    ],
)
def test_the_cluster_in_job_json_is_enough_to_choose_the_backend(cluster, backend):
    assert type(open_backend(cluster)).__name__ == backend
