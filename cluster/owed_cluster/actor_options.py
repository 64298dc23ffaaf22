"""What Ray is told about the actors."""

from typing import Any

from owed_cluster.labels import STAYING

UNTRACED: dict[str, Any] = {"enable_task_events": False}
"""For its dashboard, Ray would keep each call for up to a second after it has ended, with the batch that it carried."""
WITHOUT_GPUS: dict[str, Any] = UNTRACED | {"num_cpus": 0, "scheduling_strategy": "SPREAD", "label_selector": STAYING}
"""No CPU is reserved, so that a cluster whose CPUs are all taken can't stall a run that holds its GPUs."""
