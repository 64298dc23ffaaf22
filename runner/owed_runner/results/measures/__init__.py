"""What a cell's score is, and how its value, its interval and a paired test are found.

A `Measure` (base.py) is the pass rate or a grader's mean (means.py), a built-in metric of log-likelihoods
(likelihood.py), a figure of a user's metric (plugin.py), or one of lm-eval's (lm_eval.py).
 Each reads a cell through `CellData`. `headline.py` picks
the one that a benchmark's `score` names. The report, a comparison, the gate and a suite all take their numbers from
that measure, and none decides for itself what a score is.
"""
