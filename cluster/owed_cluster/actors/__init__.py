"""The Ray actors, and the driver's handles on them.

`replica.py` holds the actors that call models, and `replica_handles.py` places them and speaks to them from the driver.
`downloads.py` gets a replica's weights before its GPUs. `grading.py` holds the actors that grade, with their pool, and
`agents.py` the one that runs agents. Each is a thin shell around code of `owed_runner`, is given the driver's Hugging
Face token by `hub_settings.py`, and is handed to an attempt by `executor.py`, one folder up.
"""
