"""`owed stop-driver`, which a job's head pod runs just before it is deleted."""


def stop_driver(job: str) -> None:
    """Have the driver that was started here with this --job save what it has, and wait until it ends."""
    from owed_cluster.submit import driver

    driver.stop(job)
