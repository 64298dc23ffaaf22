"""Runs the tasks of lm-evaluation-harness, with lm-eval's own code.

lm-eval calls a benchmark a "task", and one row of it a "document". Here a document is one of owed's tasks, and each of
lm-eval's tasks in a benchmark is called a subtask.

lm-eval itself is imported only by worker/, in a subprocess that process.py starts. There it builds a `Snapshot`
(snapshot.py): every document with its requests, and all that is needed to grade them without the dataset. loading.py
takes the snapshot from a bundle, from cache.py, or from the worker. source.py makes a benchmark's tasks of it,
solvers/lm_eval.py buys their requests, and grader.py has the worker filter and score each answer, in the terms of
exchange.py and values.py. metric.py picks the figure that is the cell's score, which results/measures/lm_eval.py then
computes.
"""
