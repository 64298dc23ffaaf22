"""The driver: carrying out a plan.

`Attempt` (`attempt.py`) starts a `CellRun` (`cell_run.py`) for each cell that is owed work. A cell run hands its trials
to the cell's solver, and gives each answer to the writer. Once an answer is committed, it goes to one `GradeQueue`
(`grading.py`) for each check, and the grades go to the writer too.

Solvers and judges get their replies from the `CallCache` (`call_cache.py`), which finds a call in the checkpoint or
buys it from the model's `ReplicaPool` (`inference/`). `budget.py` counts what that costs. `context.py` holds what all
these parts share, and `progress.py` what they have done so far.

Nothing here knows Ray. Replicas, agent workers and grading run behind the `Executor` protocol of `executor.py`.
"""
