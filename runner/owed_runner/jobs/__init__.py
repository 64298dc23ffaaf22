"""Submitting a run to a cluster as a job, and following that job.

Nothing here knows a scheduler. `backend.py` defines `JobBackend`, the interface to one, and `owed_cluster.submit` holds
the implementations. For `owed submit`, `submit.py` plans the sweep, has `spec.py` turn the plan into a `JobSpec`, and
hands the spec to a backend. It records the job in the run's job.json, from which `follow.py` finds it again for `owed
status`, `owed logs`, `owed cancel` and `--wait`. `output.py` chooses the text that those show, and `listing.py` is
`owed jobs`.

A job's *terms* are the `JobTerms` in its `--job` flag: what the submission expects of it, such as the release of owed
and the result keys. `terms.py` runs inside the job, and checks them each time that the cluster starts or restarts it.
`packages.py` lists the packages that the graders need, and checks them both at submission and inside the job.
"""
