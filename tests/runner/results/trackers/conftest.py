import os
import sys

import pytest

from support.local import run_here


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    """No test may reach the tracker, or use the login, of whoever runs it."""
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_DIR", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    yield
    if wandb := sys.modules.get("wandb"):
        wandb.teardown()  # It reads its settings once.


@pytest.fixture
def train(project):
    """Saves checkpoints of the family ckpt and runs the sweep. Each gets 9 of 10 sums right."""
    project.models.clear()
    project.launched("ckpt", model="saves/step*")
    project.rows = project.rows[:10]

    def train(*steps, **flags):
        for step in steps:
            project.write(f"saves/step{step}/model.safetensors", f"weights at {step}")
        return run_here(project, **flags)

    return train
