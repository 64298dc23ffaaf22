"""The regression gate, which compares a run with saved baselines and decides whether CI passes.

`baselines.py` reads and writes the baselines file, and says when a baseline may be replaced. `cells.py` pairs each
cell's tasks with its baseline's, and `suites.py` combines a suite's cells. `significance.py` tests the drops,
`findings.py` words them, and `decision.py` decides on the whole run. A drop is a change for the worse, so it is a rise
where lower is better. `result.py` holds the thresholds and the result, and `render.py` turns that into text and JUnit
XML. The commands that open a run and call all this are `commands/gate.py` and `commands/baseline.py`.
"""
