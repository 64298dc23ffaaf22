"""The Ray actors, and the driver's handles on them.

`replica.py` holds the actors that call models, and `replica_handles.py` places them and speaks to them from the driver.
`grading.py` holds the actors that grade, with their pool, and `agents.py` the one that runs agents. Each is a thin
shell around code of `owed_runner`, and `executor.py`, one folder up, hands them to an attempt.
"""
