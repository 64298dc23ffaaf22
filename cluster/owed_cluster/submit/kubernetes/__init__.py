"""The Kubernetes backend: a job is a KubeRay RayJob, which waits in a Kueue queue.

`backend.py` implements `JobBackend` with the other files. `manifest.py` builds the RayJob from a `JobSpec` and the
sweep's `[kubernetes]` table, with the GPU workers that `workers.py` chooses and the pod templates of `pods.py`; none of
them contacts a cluster. `api.py` sends requests to the API server, and is the only file that imports the client
library, which is also named `kubernetes`. Before a job is created, `preflight.py` checks that the cluster has what it
names and would take its pods, and `quota.py` that its queue is large enough. `state.py` says what a RayJob is doing.
"""
