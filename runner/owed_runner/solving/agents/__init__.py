"""Running trials that are code: an agent, with the setup and teardown around it."""
