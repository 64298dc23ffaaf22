"""`owed tune`: a search for a better prompt or script, against examples that the proposer never sees.

`core/` decides what to try, and does no I/O. It learns everything through an `Evaluator`, and `replay.py` is that
evaluator: it runs the loop from its start over the checkpoint, until a step needs answers or grades that are missing.
That step becomes cells (`cells.py`), and `attempt.py` gives their work to the attempt as its next plan. So a tuning has
no state to resume but its checkpoint.

`study.py` loads and checks the `[tune]` section, and `leakage.py` keeps held-out examples from the proposer.
`folder.py` holds a tuning's own files, and `ledger.py` counts what it has paid for. `report.py` and `render.py` give
the result, and `command.py` has the command's entry points.
"""
