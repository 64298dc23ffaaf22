"""Stand-in servers, and a sweep that tests can edit."""
