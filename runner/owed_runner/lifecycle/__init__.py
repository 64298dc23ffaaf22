"""The steps of an attempt, which `owed run`, `owed validate` and `owed tune` share.

`attempt.py` takes the steps in order: open, plan, take the lease, record the attempt, carry it out, and sum up. What
differs between the commands comes in through the two classes of `seams.py`. A `PlanSource` says what is owed, plan
after plan, and a `Reporter` writes the command's own files and gives its result. `sweep_plans.py` holds the source for
a sweep.

`opening.py` finds the sweep and the run that a user names. `recording.py` keeps the attempt's entry, `bundling.py`
stores the sweep so that the run needs no outside file, and `run_log.py` keeps the logs.
"""
