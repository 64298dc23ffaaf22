"""`owed validate`: checking a benchmark's tasks with no model.

A validation is a sweep whose cells have no model. `cells.py` makes one cell for each check of each benchmark, with a
`GivenAnswerSolver`: `setup` runs the setup alone, `gold` hands in the reference answer, and `empty` an empty reply. So
it is planned, run and resumed like any sweep. `verdicts.py` reads a verdict on each task from those cells' records,
`report.py` sums them up, and `command.py` makes the attempt.
"""
