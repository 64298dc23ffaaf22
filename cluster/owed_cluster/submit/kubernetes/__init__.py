"""The Kubernetes backend: a job is a KubeRay RayJob, which waits in a Kueue queue.

`backend.py` implements `JobBackend` with the other files. `manifest.py` builds the RayJob from a `JobSpec` and the
sweep's `[kubernetes]` table, and `pods.py` builds its pod templates; neither contacts a cluster. `api.py` sends
requests to the API server, and is the only file that imports the client library, which is also named `kubernetes`.
`preflight.py` checks that the cluster has what a job names, and `state.py` works out what a RayJob is doing.
"""
