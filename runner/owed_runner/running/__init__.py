"""The driver: carrying out a plan.

`Attempt` (`attempt.py`) starts a `CellRun` (`cell_run.py`) for each cell that is owed work. A cell run hands its trials
to the cell's solver, and gives each answer to the writer. Once an answer is committed, it goes to one `GradeQueue`
(`grading.py`) for each check, and the grades go to the writer too.

Solvers and judges get their replies from the `CallCache` (`call_cache.py`), which finds a call in the checkpoint or
buys it from the model's `ReplicaPool` (`inference/`). `budget.py` counts what that costs. `context.py` holds what all
these parts share, and `progress.py` what they have done so far.

A cell run has three helpers. `stored_replies.py` cuts or continues replies from another token limit,
`early_stopping.py` releases trials as `stop_when` needs them, and `widespread_failures.py` holds failures back until
they are known to be the model's. A signal or a budget ends the attempt through `stop.py`.

Nothing here knows Ray. Replicas, agent workers and grading run behind the `Executor` protocol of `executor.py`.
"""
