"""What keeps this machine from grading. A plan warns of it, since the run may be made elsewhere. A run refuses."""

from collections.abc import Iterator

from owed_runner.planning.plan import Work


def preflight(work: Work) -> Iterator[str]:
    owed = {
        check: None
        for each in work.cells
        for check, ungraded in zip(each.cell.benchmark.checks, each.ungraded, strict=True)
        if ungraded.any()
    }
    return (f"{check.place}: {why}" for check in owed if (why := check.grader.preflight()))
