"""`stop_when`: a benchmark owes only the tasks that it takes to answer its question.

rule.py reads the setting. It puts the tasks in a random order, and lists the questions: one for each model, about its
own score or about its difference from another's. decisions.py answers a question from the scores of the first tasks in
that order, with the intervals of sequential.py. samples.py turns the decisions into how many tasks each model uses.

All of that is pure. The planner calls it with stored grades, and `running/early_stopping.py` with grades as they
arrive.
"""
