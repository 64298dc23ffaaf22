"""Running a trial that is code: an agent, with the setup and teardown around it."""
