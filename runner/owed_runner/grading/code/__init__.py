"""The `code` grader, which runs an answer against the task's tests.

grader.py builds the program and starts it in a sandbox. harness.py is what runs inside: it runs the program, and then
proves that the program got to its end, so that an answer can't pass by exiting early.
"""
