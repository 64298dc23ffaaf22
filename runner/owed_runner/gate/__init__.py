"""The regression gate, which compares a run with saved baselines and decides whether CI passes.

`baselines.py` reads and writes the baselines file, and says when a baseline may be replaced. `decision.py` pairs each
cell's tasks with its baseline's, has `significance.py` test the drops, and decides what blocks. `result.py` holds the
thresholds and the result, and `render.py` turns that into text and JUnit XML. The commands that open a run and call all
this are `commands/gate.py` and `commands/baseline.py`.
"""
