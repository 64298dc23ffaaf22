"""Plug-ins: users' Python functions, such as graders, extractors, metrics and agents.

api.py has the types that a plug-in is given and returns. code.py reads a function with every file that it may use
(imports.py finds them, and files.py hashes and copies them); those files are its identity in keys. A plug-in never runs
in owed's own process, and runs among a copy of only those files. There are two ways to run one, each with an owner's
side and a side in the subprocess, where loading.py imports the function:

- Graders, extractors and metrics: isolation.py sends batches of arguments to worker.py. resampling.py bootstraps a
  metric there, and returns.py reads from its source which figures it can return.
- Agents and their setup, teardown and validation: forks.py asks fork_server.py for one fork for each call. An agent
  reaches its model through model_client.py, or over HTTP through model_proxy.py.

A function that is given as an object, as from a notebook, is first written as a file by functions.py and pickling.py.
"""
