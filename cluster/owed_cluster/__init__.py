"""Everything that depends on Ray, Kubernetes or Slurm.

`executor.py` implements the runner's `Executor` protocol with the Ray actors in `actors/`, which it places with
`nodes.py` and `labels.py`. A replica's actor starts and watches its inference engine with `engine/`. `connection.py`
joins a cluster by address, or has `embedded.py` start one on this machine; `embedded.py` is the only file that uses
private names of Ray's. `submit/` sends a sweep to a cluster as a job, whose driver then runs the same executor.
"""
