"""`owed check-job`, which `owed submit --ray` runs on the cluster first, if the graders need packages."""


def check_job(job: str) -> None:
    """Exit 2 unless a driver that was started here with this --job would find the owed and the packages it needs."""
    from owed_cluster.submit.driver import enter_job_environment
    from owed_runner.jobs.terms import parse_terms

    enter_job_environment()
    parse_terms(job)
