import pytest


@pytest.fixture(autouse=True)
def _no_step_summary(monkeypatch):
    """In GitHub's CI, the gates of these tests would write to the job's own page."""
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
