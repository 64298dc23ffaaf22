"""`owed tune`: the loop of `owed_runner.tuning`, replayed over a checkpoint and carried out as cells."""
