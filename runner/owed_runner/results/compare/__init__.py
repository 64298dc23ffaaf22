"""Two cells' results, compared task by task.

`pairing.py` finds the tasks that both cells have scored. `difference.py` tests the difference over those pairs, with
the distributions in `results/distributions.py`. `identity.py` lists how the two cells' recipes and infrastructure
differ. `comparison.py` puts these together for `owed compare`, with the measure from `results/measures/`, and
`render.py` words the result. The gate uses the same parts to compare a run with a baseline.
"""
