"""Running a Python program that nobody trusts: a program, its input and its files go in, and how it ended comes out."""

from owed_runner.grading.sandbox.outcome import Limits, Ran, SandboxError
from owed_runner.grading.sandbox.sandbox import Sandbox, build_sandbox

__all__ = ["Limits", "Ran", "Sandbox", "SandboxError", "build_sandbox"]
