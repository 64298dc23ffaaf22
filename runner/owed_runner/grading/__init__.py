"""From an answer to its grades."""
