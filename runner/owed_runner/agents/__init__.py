"""Running a trial that is code: an agent, with the benchmark's setup and teardown around it.

In the driver, `scheduler.py` limits how many trials run at once, sends each to a worker, and retries those that the
infrastructure lost. There is at most one `AgentWorker` (`worker.py`) on a node. The two exchange the messages of
`protocol.py`, in batches.

In the worker, `trial.py` takes one trial through its steps, in a fresh folder (`workdir.py`). The user's functions run
in forked processes, which `plugins/` provides. An agent's calls go back to the driver, which finds or buys each reply,
and `transcript.py` keeps their record and the trial's clock. `solvers/agent.py` makes an answer of how the trial ended.
"""
