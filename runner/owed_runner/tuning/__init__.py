"""`owed tune`: a search for a better prompt or script, replayed over the checkpoint."""
