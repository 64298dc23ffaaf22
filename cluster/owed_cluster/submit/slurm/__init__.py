"""The Slurm backend: a job is a batch script, which starts Ray on its nodes and runs the sweep's bundle there.

`backend.py` implements `JobBackend` with the other files. `sizing.py` works out the nodes, GPUs and CPUs to ask for,
and `script.py` writes the script; neither contacts a cluster. `commands.py` runs Slurm's programs, and `state.py` works
out what a job is doing. Slurm soon forgets a job that has ended, so `files.py` keeps its output and its ending.
`guard.py` writes the part of the script that handles a signal or a failure while the user's `setup` runs.

Two files run inside the job, and they alone import Ray. `job.py` is what the script hands over to: it runs the driver,
and decides whether the job is requeued. `nodes.py` starts Ray on each of the job's nodes.
"""
