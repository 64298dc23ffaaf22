"""Running an untrusted Python program: the program, its input and its files go in, and a ProgramResult comes out.

sandbox.py builds the command line: bubblewrap's (bubblewrap.py), a user's wrapper, or none. The command runs
launcher.py, which writes the files and sets the limits that the kernel can enforce. resource_monitor.py enforces the
other limits from outside, and kills the program's tree at the end.
"""

from owed_runner.processes.sandbox.resource_monitor import Limits, ProgramResult, SandboxError
from owed_runner.processes.sandbox.sandbox import Sandbox

__all__ = ["Limits", "ProgramResult", "Sandbox", "SandboxError"]
