"""Submitting a run to a cluster as a job, and following that job.

Nothing here knows a scheduler. `backend.py` defines `JobBackend`, the interface to one, and `owed_cluster.submit` holds
the implementations. For `owed submit`, `submit.py` plans the sweep, has `spec.py` turn the plan into a `JobSpec`, and
hands that to a backend. It records the job in the run's job.json, from which `follow.py` finds it again for `owed
status`, `owed logs`, `owed cancel` and `--wait`. `output.py` chooses the text that those show, and `listing.py` is
`owed jobs`. `terms.py` runs where the job does, and holds each of its starts to what was submitted. `packages.py` lists
the packages that its graders need, and checks them at both ends.
"""
