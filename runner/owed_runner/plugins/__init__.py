"""Users' code: what it sees, what identifies it, and where it runs."""
