"""Running a Python program that nobody trusts: a program, its input and its files go in, and how it ended comes out."""

from owed_runner.processes.sandbox.resource_monitor import Limits, ProgramResult, SandboxError
from owed_runner.processes.sandbox.sandbox import Sandbox

__all__ = ["Limits", "ProgramResult", "Sandbox", "SandboxError"]
